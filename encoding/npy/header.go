package npy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
)

// A header is the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
type header struct {
	dtype              array.DType
	bigEndian, fortran bool
	shape              []int
}

var dtypes = map[string]array.DType{
	"f2": array.F16, "f4": array.F32, "f8": array.F64,
	"i1": array.I8, "i2": array.I16, "i4": array.I32, "i8": array.I64,
	"u1": array.U8, "u2": array.U16, "u4": array.U32, "u8": array.U64,
	"b1": array.Bool,
}

var otherKinds = map[byte]string{
	'U': "strings", 'S': "byte strings", 'c': "complex numbers", 'f': "long doubles",
	'M': "dates", 'm': "durations", 'V': "raw bytes", '[': "records",
}

// entry matches one key and its value: a string, a Boolean, a tuple or the start of a list.
var entry = regexp.MustCompile(`^\s*u?['"](\w+)['"]\s*:\s*(?:u?['"]([^'"]*)['"]|(True|False|\([^()]*\)|\[))\s*(,|\}\s*$)?`)

var errPickle = errors.New("it holds Python objects as a pickle, which can run code and is never read; save a numeric array")

func parseHeader(text string) (header, error) {
	corrupt := func(why string) (header, error) {
		return header{}, fmt.Errorf("corrupt header: %s in %.120q", why, strings.TrimSpace(text))
	}
	rest, ok := strings.CutPrefix(strings.TrimSpace(text), "{")
	if !ok {
		return corrupt("no dictionary")
	}
	values := map[string]string{}
	for rest != "" && strings.TrimSpace(rest) != "}" {
		m := entry.FindStringSubmatch(rest)
		if m != nil && m[1] == "descr" && m[3] == "[" {
			return header{}, unsupported("[…]")
		}
		if m == nil || m[4] == "" {
			return corrupt("bad syntax")
		}
		if _, seen := values[m[1]]; seen {
			return corrupt("a repeated key")
		}
		values[m[1]], rest = m[2]+m[3], rest[len(m[0]):]
	}

	descr, order := values["descr"], values["fortran_order"]
	if len(values) != 3 || descr == "" || order != "True" && order != "False" {
		return corrupt("wrong keys")
	}
	if !tuple.MatchString(values["shape"]) {
		return corrupt("a bad shape")
	}
	h := header{bigEndian: descr[0] == '>', fortran: order == "True", shape: []int{}}
	for _, digits := range integer.FindAllString(values["shape"], -1) {
		n, err := strconv.Atoi(digits)
		if err != nil {
			return corrupt("a bad shape")
		}
		h.shape = append(h.shape, n)
	}
	switch code := strings.Replace(strings.TrimLeft(descr, "<>|="), "?", "b1", 1); {
	case strings.HasPrefix(code, "O"):
		return header{}, errPickle
	case dtypes[code] != 0:
		h.dtype = dtypes[code]
	case code != "" && otherKinds[code[0]] != "":
		return header{}, unsupported(code)
	default:
		return corrupt("an unknown type")
	}
	return h, nil
}

func unsupported(code string) error {
	return fmt.Errorf("%w: reading an array of %s (%.20q)", errors.ErrUnsupported, otherKinds[code[0]], code)
}

// A shape is a tuple of integers, which Python 2 may have spelled 2L.
var (
	tuple   = regexp.MustCompile(`^\(\s*([-+]?\d+L?\s*(,\s*|\)$))*\)?$`)
	integer = regexp.MustCompile(`-?\d+`)
)

// formatHeader returns the header of a, or false if NumPy lacks its type.
func formatHeader(a array.Array) (string, bool) {
	order := "<"
	if a.DType.Size() == 1 {
		order = "|"
	}
	shape := strings.ReplaceAll(strings.Trim(fmt.Sprint(a.Shape), "[]"), " ", ", ")
	if len(a.Shape) == 1 {
		shape += ","
	}
	for code, dtype := range dtypes {
		if dtype == a.DType {
			return fmt.Sprintf("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }", order, code, shape), true
		}
	}
	return "", false
}
