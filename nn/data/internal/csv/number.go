package csv

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// marks is a set of the characters that could be the decimal mark.
type marks uint8

const (
	point marks = 1 << iota
	comma
	either = point | comma
)

var (
	// Word processors and spreadsheets write the minus sign, and group digits, in these ways.
	typography = strings.NewReplacer("\u2212", "-", "\u2013", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "’", "'")

	// Thousands are in threes, or in India in twos above the first.
	grouped = map[marks]*regexp.Regexp{
		point: regexp.MustCompile(`^[-+]?[1-9](\d{0,2}([, ']\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?$`),
		comma: regexp.MustCompile(`^[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?$`),
	}
	ungroup = map[marks]*strings.Replacer{
		point: strings.NewReplacer(",", "", " ", "", "'", ""),
		comma: strings.NewReplacer(".", "", " ", "", "'", "", ",", "."),
	}
)

// parse reads a number whose decimal mark is the given one. One that is too large for a float64
// is not a number.
func parse(text string, mark marks) (float64, bool) {
	if text == "" || strings.ContainsAny(text, "xX_") { // Go's own spellings
		return 0, false
	}
	foreign := ","
	if mark == comma {
		foreign = "."
	}
	if !strings.Contains(text, foreign) {
		if x, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64); err == nil {
			return x, true
		}
	}
	if plain := typography.Replace(text); plain != text {
		return parse(plain, mark)
	}
	if !grouped[mark].MatchString(text) {
		return 0, false
	}
	x, err := strconv.ParseFloat(ungroup[mark].Replace(text), 64)
	return x, err == nil
}

// readings returns the decimal marks with which text is a number.
func readings(text string) marks {
	var m marks
	for _, mark := range [...]marks{point, comma} {
		if _, ok := parse(text, mark); ok {
			m |= mark
		}
	}
	return m
}

// A spelling is the evidence for the decimal mark in a column: the first line on which a number
// can be read only with a point, and only with a comma.
type spelling struct{ pointLine, commaLine int }

func (s *spelling) see(text string, line int) {
	hasPoint, hasComma := strings.Contains(text, "."), strings.Contains(text, ",")
	if (!hasPoint || s.pointLine > 0) && (!hasComma || s.commaLine > 0) {
		return // nothing to learn
	}
	switch m := readings(text); {
	case m == point && s.pointLine == 0:
		s.pointLine = line
	case m == comma && s.commaLine == 0:
		s.commaLine = line
	}
}

func (s spelling) marks() marks {
	var m marks
	if s.pointLine > 0 {
		m |= point
	}
	if s.commaLine > 0 {
		m |= comma
	}
	return m
}

// settleMarks chooses each column's decimal mark: the one that the caller gave, else the one that
// the column shows, else the one that the rest of the table shows.
func (t *Table) settleMarks(given rune) {
	var shown marks
	for _, s := range t.spellings {
		shown |= s.marks()
	}
	t.marks = make([]marks, len(t.spellings))
	for i, s := range t.spellings {
		switch {
		case given == '.':
			t.marks[i] = point
		case given == ',':
			t.marks[i] = comma
		case s.marks() != 0:
			t.marks[i] = s.marks()
		case shown != 0:
			t.marks[i] = shown
		}
	}
}

// Number reads a field of a column as a number.
func (t *Table) Number(text string, column int) (float64, error) {
	mark := t.marks[column]
	if mark == point || mark == comma {
		if x, ok := parse(text, mark); ok {
			return x, nil
		}
		if readings(text) != 0 {
			return 0, fmt.Errorf("%.40q has the wrong decimal mark for its column", text)
		}
		return 0, fmt.Errorf("%.40q is not a number", text)
	}
	withPoint, okPoint := parse(text, point)
	if okPoint && !strings.ContainsAny(text, ".,") {
		return withPoint, nil
	}
	withComma, okComma := parse(text, comma)
	switch s := t.spellings[column]; {
	case !okPoint && !okComma:
		return 0, fmt.Errorf("%.40q is not a number", text)
	case s.marks() == either:
		return 0, fmt.Errorf("the column has a decimal point on line %d and a decimal comma on line %d", s.pointLine, s.commaLine)
	case !strings.Contains(text, ",") && t.separator != ';' && mark == 0:
		return withPoint, nil // semicolons are a sign of a country that writes 1.234 for 1234
	}
	return 0, fmt.Errorf("%q could be %v or %v: %w", text, withPoint, withComma, ErrDecimal)
}
