package csv

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

// sampleLines is how many lines, not counting blank ones, the layout is worked out from.
const sampleLines = 200

// A sample is the first rows of a file as one separator splits them, without the blank ones.
type sample struct {
	separator rune
	rows      []row
	width     int // the usual number of fields
	filled    int // that number without columns at the end that are always empty
	votes     int // rows of that width
}

func takeSample(lines []input.Line, separator rune) sample {
	s := sample{separator: separator, width: 1}
	counts := map[int]int{}
	for len(lines) > 0 && len(s.rows) < sampleLines {
		var r row
		if r, lines = nextRow(lines, separator, nil); r.blank() {
			continue
		}
		s.rows = append(s.rows, r)
		if n := len(r.fields); r.err == nil {
			counts[n]++
		}
	}
	// Notes above a short table may outnumber its rows, but have fewer fields.
	for _, r := range s.rows {
		if n := len(r.fields); n > 1 && counts[n] > 0 &&
			(s.votes == 0 || counts[n] > 1 && (s.votes == 1 || counts[n]*n > s.votes*s.width)) {
			s.width, s.votes = n, counts[n]
		}
	}
	// A separator that few rows have is only punctuation.
	if first := slices.IndexFunc(s.rows, func(r row) bool { return len(r.fields) == s.width }); 2*s.votes < len(s.rows)-first {
		s.width, s.votes = 1, 0
	}
	s.filled = 1
	for _, r := range s.rows {
		if len(r.fields) == s.width {
			s.filled = max(s.filled, r.filled())
		}
	}
	return s
}

// bestSample tries the separators. The rarer ones win a tie, since commas may be decimal marks.
func bestSample(lines []input.Line) sample {
	best := takeSample(lines, '\t')
	for _, separator := range ";|," {
		if s := takeSample(lines, separator); s.votes > best.votes {
			best = s
		}
	}
	if best.votes == 0 {
		// Spaces also separate words, so they count only between numbers.
		if s := takeSample(lines, Spaces); s.votes > 0 && countNumbers(s.rows[len(s.rows)-1].fields) > 1 {
			return s
		}
	}
	return best
}

func countNumbers(fields []string) (n int) {
	for _, f := range fields {
		if readings(f) != 0 {
			n++
		}
	}
	return n
}

// fits reports whether r has a field for each column and nothing more.
func (s sample) fits(r row) bool {
	return r.err == nil && r.filled() <= s.filled && s.filled <= len(r.fields)
}

// A tally counts the fields that are not missing.
type tally struct{ numbers, words int }

func (t *tally) add(field string, missing func(string) bool) {
	switch {
	case missing(field):
	case readings(field) != 0:
		t.numbers++
	default:
		t.words++
	}
}

// numericColumns returns the columns in which the later rows mostly have numbers.
func (s sample) numericColumns(missing func(string) bool) []int {
	rows := slices.DeleteFunc(slices.Clone(s.rows), func(r row) bool { return !s.fits(r) })
	var columns []int
	for c := range s.filled {
		var seen tally
		for _, r := range rows[len(rows)/2:] {
			seen.add(r.fields[c], missing)
		}
		if seen.numbers > 0 && seen.numbers >= seen.words {
			columns = append(columns, c)
		}
	}
	return columns
}

// findHeader returns the index of the row that names the columns, or -1. That row comes before
// the first row of numbers and has words where the table has numbers. Of several such, it is the
// one with most names, which passes over titles, groups and units. In a table without numbers any
// row has as many, so it is the first that reaches the last column.
func (s sample) findHeader(numeric []int, missing func(string) bool) int {
	header, most := -1, 0
	for i, r := range s.rows {
		if !s.fits(r) {
			continue
		}
		if len(numeric) == 0 && r.filled() == s.filled {
			return i
		}
		var seen tally
		for _, c := range numeric {
			seen.add(r.fields[c], missing)
		}
		if seen.numbers > 0 && seen.numbers == len(numeric) {
			break
		}
		names := map[string]bool{"": true}
		for _, f := range r.fields {
			names[f] = true
		}
		afterGap := i > 0 && r.Number > s.rows[i-1].Number+1 && len(numeric) > 0
		if (seen.numbers == 0 && seen.words > 0 || len(numeric) == 0) && (len(names) > most || len(names) == most && afterGap) {
			header, most = i, len(names)
		}
	}
	return header
}

// findTable returns the index of the table's first row, and whether that is a header. The rows
// before it are titles and notes.
func (s sample) findTable(o Options) (start int, named bool, err error) {
	numeric := s.numericColumns(o.Missing)
	start = s.findHeader(numeric, o.Missing)
	named = start >= 0
	if !named || o.Header == Absent {
		start = max(slices.IndexFunc(s.rows, func(r row) bool { return s.fits(r) && !isTitle(r, s.filled) }), 0)
	}
	for _, r := range s.rows[:start] {
		// Numbers are data, and without a header below them several words may be one.
		if n := countNumbers(r.fields); n > 0 && n == r.filled() || !named && r.filled() > 1 && r.Text[0] != '#' {
			return 0, false, s.misfit(r)
		}
	}
	if o.Header != Guess {
		return start, o.Header == Present, nil
	}
	if !named {
		err = s.checkHeaderless(start, numeric, o)
	}
	return start, named, err
}

// isTitle reports whether r is a lone text in a row of several columns.
func isTitle(r row, columns int) bool {
	return columns > 1 && r.filled() == 1 && readings(r.fields[0]) == 0
}

func (s sample) misfit(r row) error {
	if r.err != nil {
		return r.err
	}
	cause := "is the file truncated?"
	if len(r.fields) > s.filled {
		cause = fmt.Sprintf("is a %q inside a value not quoted?", s.separator)
	}
	return fmt.Errorf("line %d, column %d: the row has %d fields and the table has %d; %s",
		r.Number, min(len(r.fields), s.filled)+1, len(r.fields), s.filled, cause)
}

var decimalComma = regexp.MustCompile(`^[-+]?\d+,\d+$`)

// checkHeaderless returns an error if a table that seems to have no header may have one after all.
func (s sample) checkHeaderless(start int, numeric []int, o Options) error {
	first, rest := s.rows[start], s.rows[start+1:]
	if o.Separator == 0 && s.separator == ',' && start > 0 && s.rows[start-1].Text[0] != '#' &&
		!slices.ContainsFunc(s.rows[start:], func(r row) bool { return !decimalComma.MatchString(r.Text) }) {
		return fmt.Errorf("line %d, column 1: %q could be two columns or one number: %w", first.Number, first.Text, ErrSeparator)
	}
	// pandas names columns 0, 1, 2, and a table by year 2001, 2002, 2003.
	if len(numeric) < 3 || len(rest) == 0 || !s.fits(first) || !s.fits(rest[0]) {
		return nil
	}
	from, _ := strconv.Atoi(first.fields[numeric[0]])
	fractions := false
	for i, c := range numeric {
		if first.fields[c] != strconv.Itoa(from+i) {
			return nil
		}
		fractions = fractions || strings.ContainsAny(rest[0].fields[c], ".,")
	}
	if from == 0 && fractions || 1800 <= from && from <= 2100 {
		return fmt.Errorf("line %d, column %d: the row counts up from %d, so it could be names or data: %w", first.Number, numeric[0]+1, from, ErrHeader)
	}
	return nil
}
