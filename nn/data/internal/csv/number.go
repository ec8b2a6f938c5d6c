package csv

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// Word processors and spreadsheets write the minus sign, and group digits, in these ways.
	typography = strings.NewReplacer("\u2212", "-", "\u2013", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "’", " ", "'", " ")
	swapMarks  = strings.NewReplacer(",", ".", ".", ",")
	ungroup    = strings.NewReplacer(",", "", " ", "")

	// Thousands are in threes, or in India in twos above the first.
	grouped = regexp.MustCompile(`^[-+]?[1-9](\d{0,2}([, ]\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?$`)
)

// parse reads a number whose decimal mark is the given one.
func parse(text string, mark rune) (float64, bool) {
	if mark == ',' {
		text = swapMarks.Replace(text)
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		if text = typography.Replace(text); grouped.MatchString(text) {
			text = ungroup.Replace(text)
		}
		x, err = strconv.ParseFloat(text, 64)
	}
	return x, err == nil && !strings.ContainsAny(text, "xX_") // Go's own spellings
}

func isNumber(text string) bool {
	_, withPoint := parse(text, '.')
	_, withComma := parse(text, ',')
	return withPoint || withComma
}

func numbers(r row) (found []string) {
	for _, f := range r.fields {
		if isNumber(f) {
			found = append(found, f)
		}
	}
	return found
}

// evidence is the decimal mark of a column, or 0, and the line of the first number that has no other reading.
type evidence struct {
	mark rune
	line int
}

func (e *evidence) see(text string, line int) {
	if e.mark == 0 && strings.ContainsAny(text, ".,") {
		_, withPoint := parse(text, '.')
		if _, withComma := parse(text, ','); withPoint && !withComma {
			*e = evidence{'.', line}
		} else if withComma && !withPoint {
			*e = evidence{',', line}
		}
	}
}

// settle gives each column the caller's mark, else its own, else the one that the others agree on.
func settle(marks []evidence, given rune) {
	shown := cmp.Or(marks...)
	agreed := !slices.ContainsFunc(marks, func(e evidence) bool { return e.mark != 0 && e.mark != shown.mark })
	for c, e := range marks {
		if given != 0 {
			marks[c] = evidence{mark: given}
		} else if agreed {
			marks[c] = cmp.Or(e, shown)
		}
	}
}

// Number reads a field of a column as a number.
func (t *Table) Number(text string, column int) (float64, error) {
	e := t.marks[column]
	x, ok := parse(text, cmp.Or(e.mark, '.'))
	switch {
	case ok && (e.mark != 0 || !strings.ContainsAny(text, t.doubtful)):
		return x, nil
	case ok:
		other, _ := parse(text, ',')
		return 0, fmt.Errorf("%q could be %v or %v; say which is the decimal mark with data.Decimal", text, x, other)
	case !isNumber(text):
		return 0, fmt.Errorf("%.40q is not a number; correct it, or if it stands for none, use data.MissingMarks", text)
	case e.line == 0:
		return 0, fmt.Errorf("%.40q does not have the decimal mark %q of data.Decimal", text, e.mark)
	}
	return 0, fmt.Errorf("%.40q has another decimal mark than the %q on line %d; use one throughout", text, e.mark, e.line)
}
