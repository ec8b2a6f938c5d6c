// Package csv finds the table in a delimited text file as people and spreadsheets write them: the
// separator, the titles above it, the header and the decimal mark. Where a file can be read in two
// ways it returns an error that matches one of the Err values.
package csv

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

// These mark the errors that an option would cure.
var (
	ErrSeparator = errors.New("say what the separator is")
	ErrHeader    = errors.New("say whether there is a header")
	ErrDecimal   = errors.New("say which is the decimal mark")
)

// Header says whether the table's first row names its columns.
type Header int

// The values of a Header.
const (
	Guess Header = iota
	Present
	Absent
)

// Options hold what the caller knows of a file. A zero value is worked out from the file.
type Options struct {
	Separator, Decimal rune
	Header             Header
	SkipLines          int
	Missing            func(field string) bool // required
}

// A Table is rows that all have a field for each column.
type Table struct {
	Names []string // a column without a name has its number, from 1
	Rows  []Record

	separator rune
	spellings []spelling // by column
	marks     []marks    // by column
}

// Fields appends the fields of r to buffer.
func (t *Table) Fields(buffer []string, r Record) []string {
	fields, _ := split(buffer, r.Text, t.separator)
	return fields
}

// Read reads a table from s, whose first bytes are head.
func Read(s *input.Stream, head []byte, o Options) (*Table, error) {
	var lines []input.Line
	for line, err := range input.Lines(s, head, "a CSV file") {
		if err != nil {
			return nil, err
		}
		// Excel's way to state the separator.
		if rest, ok := strings.CutPrefix(strings.Trim(line.Text, `"`), "sep="); ok && line.Number == 1 && len(rest) == 1 {
			if o.Separator == 0 {
				o.Separator = rune(rest[0])
			}
		} else if line.Number > o.SkipLines {
			lines = append(lines, line)
		}
	}
	uncommentHeader(lines)

	var found sample
	if o.Separator != 0 {
		found = takeSample(lines, o.Separator)
	} else {
		found = bestSample(lines)
	}
	if len(found.rows) == 0 {
		return nil, errors.New("the file has no rows")
	}
	start, named, err := found.findTable(o)
	if err != nil {
		return nil, err
	}
	first := found.rows[start]
	if !found.fits(first) {
		return nil, found.misfit(first)
	}
	lines = lines[slices.IndexFunc(lines, func(l input.Line) bool { return l.Number == first.Number }):]

	t := &Table{Names: make([]string, found.filled), separator: found.separator, spellings: make([]spelling, found.filled)}
	for c := range t.Names {
		if t.Names[c] = strconv.Itoa(c + 1); named && first.fields[c] != "" {
			t.Names[c] = first.fields[c]
		}
	}
	if named {
		_, lines = nextRow(lines, t.separator, nil)
	}
	if err := t.readRows(lines, found); err != nil {
		return nil, err
	}
	t.settleMarks(o.Decimal)
	return t, nil
}

// uncommentHeader takes the mark off a comment right above a table of numbers that has a word for
// each column, which is how numpy.savetxt writes a header.
func uncommentHeader(lines []input.Line) {
	data := slices.IndexFunc(lines, func(l input.Line) bool { return !strings.HasPrefix(l.Text, "# ") })
	if data < 1 {
		return
	}
	s := bestSample(lines[data:])
	if len(s.rows) == 0 || countNumbers(s.rows[0].fields) < s.filled {
		return
	}
	header, _ := nextRow([]input.Line{{Text: lines[data-1].Text[2:]}}, s.separator, nil)
	for i := range data {
		lines[i].Text = ""
	}
	if s.fits(header) && countNumbers(header.fields) == 0 {
		lines[data-1].Text = header.Text
	}
}

func (t *Table) readRows(lines []input.Line, layout sample) error {
	t.Rows = make([]Record, 0, len(lines))
	for r := (row{}); len(lines) > 0; {
		r, lines = nextRow(lines, t.separator, r.fields)
		fits := layout.fits(r) && len(r.fields) <= layout.width
		switch {
		case r.Text == `""` && len(t.Names) == 1: // a missing value, where a bare line would be a gap
		case r.blank(), !fits && strings.HasPrefix(r.Text, "#"):
			continue
		case !fits:
			return layout.misfit(r)
		}
		for c := range t.spellings {
			t.spellings[c].see(r.fields[c], r.Number)
		}
		t.Rows = append(t.Rows, r.Record)
	}
	if len(t.Rows) == 0 {
		return errors.New("the table has a header and no rows")
	}
	return nil
}
