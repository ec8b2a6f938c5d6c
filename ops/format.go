package ops

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// These are NumPy's default options for printing.
const (
	printThreshold = 1000 // elements, above which the middle of each long axis is left out
	printEdge      = 3    // entries that are then shown at each end
	printWidth     = 75
	printPrecision = 8
)

// String evaluates t and returns it as NumPy prints an array, or else the error.
func (t *Tensor) String() string { return t.text("") }

// Format implements [fmt.Formatter]. A verb for numbers, such as %.3f or %d, applies to each element, and
// any other to the result of [Tensor.String].
func (t *Tensor) Format(f fmt.State, verb rune) {
	if format := fmt.FormatString(f, verb); strings.ContainsRune("bdeEfFgGoOxX", verb) {
		fmt.Fprint(f, t.text(format))
	} else if verb == 'v' && f.Flag('#') {
		fmt.Fprint(f, t.String())
	} else {
		fmt.Fprintf(f, format, t.String())
	}
}

// text prints each element by a format of package fmt or, if that is empty, as NumPy would.
func (t *Tensor) text(format string) string {
	shown, err := t, Eval(t)
	if t.Numel() > printThreshold {
		for axis, n := range t.shape {
			if n > 2*printEdge {
				shown = Concat(axis, shown.Narrow(axis, 0, printEdge), shown.Narrow(axis, -printEdge, printEdge))
			}
		}
	}
	var data []byte
	if err == nil {
		data, err = ToBytes(shown)
	}
	switch {
	case err != nil:
		return fmt.Sprintf("%v%v(error: %v)", t.dtype, t.shape, err)
	case len(data) == 0:
		return "[]"
	case len(t.shape) == 0:
		return formatElement(format, t.dtype, scalar.Load(t.dtype, data))
	}
	p := printer{shape: t.shape, shown: shown.shape, words: formatAligned(format, t.dtype, data)}
	p.axis(0)
	return p.out.String()
}

// A printer lays out the words for the elements that are shown of an array.
type printer struct {
	shape, shown []int
	words        []string
	out          strings.Builder
}

func (p *printer) axis(axis int) {
	rank, indent := len(p.shape), strings.Repeat(" ", axis+1)
	column := len(indent)
	// put starts an entry, and adds the word if it is one.
	put := func(i int, word string) {
		switch {
		case i == 0:
		case axis < rank-1:
			p.out.WriteString(strings.Repeat("\n", rank-1-axis) + indent)
		case column+1+len(word) > printWidth-rank:
			line := strings.TrimRight(p.out.String(), " ")
			p.out.Reset()
			p.out.WriteString(line + "\n" + indent)
			column = len(indent)
		default:
			p.out.WriteByte(' ')
			column++
		}
		p.out.WriteString(word)
		column += len(word)
	}
	p.out.WriteByte('[')
	for i := range p.shown[axis] {
		if i == printEdge && p.shown[axis] < p.shape[axis] {
			put(i, "...")
		}
		if axis < rank-1 {
			put(i, "")
			p.axis(axis + 1)
		} else {
			put(i, p.words[0])
			p.words = p.words[1:]
		}
	}
	p.out.WriteByte(']')
}

// formatElement returns the text of an element by itself.
func formatElement(format string, dtype DType, bits uint64) string {
	x := scalar.ToFloat(dtype, bits)
	switch size := math.Abs(x); {
	case format != "" && !dtype.IsFloat() && !strings.ContainsAny(format, "eEfFgG"):
		return fmt.Sprintf(format, scalar.ToInt(dtype, bits))
	case format != "" && dtype.IsFloat() && dtype != F64:
		return fmt.Sprintf(format, float32(x))
	case format != "":
		return fmt.Sprintf(format, x)
	case dtype == Bool:
		return [...]string{"False", "True"}[bits]
	case dtype.IsInt():
		return strconv.FormatInt(scalar.ToInt(dtype, bits), 10)
	case math.IsNaN(x):
		return "nan"
	case math.IsInf(x, 0):
		return strings.TrimPrefix(strings.ToLower(fmt.Sprint(x)), "+")
	case size >= 1e16 || dtype != F64 && size >= positionalLimit(dtype) || size != 0 && size < 1e-4:
		return strconv.FormatFloat(shortest(dtype, x), 'e', -1, 64)
	}
	text := strconv.FormatFloat(shortest(dtype, x), 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// positionalLimit returns the magnitude from which floats are printed with an exponent.
func positionalLimit(dtype DType) float64 {
	return math.Pow10(min(int(-math.Log10(scalar.Precision(dtype).Epsilon)), printPrecision))
}

// shortest returns the decimal with the fewest digits that rounds to x in dtype.
func shortest(dtype DType, x float64) float64 {
	for digits := 0; ; digits++ {
		y, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', digits, 64), 64)
		if scalar.FromFloat(dtype, y) == scalar.FromFloat(dtype, x) {
			return y
		}
	}
}

// formatAligned returns a word for each element, all of one width.
func formatAligned(format string, dtype DType, data []byte) []string {
	var words []string
	var values []float64
	for ; len(data) > 0; data = data[dtype.Size():] {
		bits := scalar.Load(dtype, data)
		words, values = append(words, formatElement(format, dtype, bits)), append(values, scalar.ToFloat(dtype, bits))
	}
	if format == "" && dtype.IsFloat() {
		alignPoints(dtype, values, words)
	}
	width := 0
	if format == "" && dtype == Bool {
		width = len("False")
	}
	for _, word := range words {
		width = max(width, len(word))
	}
	for i, word := range words {
		words[i] = fmt.Sprintf("%*s", width, word)
	}
	return words
}

// alignPoints rewrites the words of the finite values in one notation, and with one width after the point.
func alignPoints(dtype DType, values []float64, words []string) {
	var finite []int
	least, most := math.Inf(1), 0.0
	for i, x := range values {
		if size := math.Abs(x); size < math.Inf(1) {
			if finite = append(finite, i); size != 0 {
				least, most = min(least, size), max(most, size)
			}
		}
	}
	notation := byte('f')
	rounded := func(x float64) float64 { return scalar.ToFloat(dtype, scalar.FromFloat(dtype, x)) }
	if most >= positionalLimit(dtype) || least < rounded(1e-4) || rounded(most/least) > 1000 {
		notation = 'e'
	}
	// split returns the parts of a number around its point and its e.
	split := func(x float64, precision int) (whole, fraction, exponent string) {
		mantissa, exponent, _ := strings.Cut(strconv.FormatFloat(x, notation, precision, 64), "e")
		whole, fraction, _ = strings.Cut(mantissa, ".")
		return whole, fraction, exponent
	}
	parts := func(x float64) (whole, fraction, exponent string) {
		if whole, fraction, exponent = split(shortest(dtype, x), -1); len(fraction) > printPrecision {
			whole, fraction, exponent = split(x, printPrecision)
		}
		return whole, strings.TrimRight(fraction, "0"), exponent
	}
	precision, exponentWidth := 0, 0
	for _, i := range finite {
		_, fraction, exponent := parts(values[i])
		precision, exponentWidth = max(precision, len(fraction)), max(exponentWidth, len(exponent))
	}
	for _, i := range finite {
		whole, fraction, exponent := parts(values[i])
		if notation == 'e' {
			if len(fraction) < precision {
				whole, fraction, exponent = split(values[i], precision)
			}
			exponent = "e" + exponent[:1] + strings.Repeat("0", exponentWidth-len(exponent)) + exponent[1:]
		}
		words[i] = fmt.Sprintf("%s.%-*s%s", whole, precision, fraction, exponent)
	}
}
