// Package csv finds the table in delimited text, by the rules in the comment of data.ReadCSV. What
// they leave open is an error that names an option of package data.
package csv

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Options hold what the caller knows of a file. A zero value is worked out from the file.
type Options struct {
	Encoding                    string
	Separator, Decimal, Comment rune
	Header, Totals              *bool
	SkipLines                   int
	Missing                     func(field string) bool // required
}

// A Table is rows that all have a field for each column.
type Table struct {
	Names []string // a column without a name has its number, from 1
	Rows  []Record

	marks    []evidence // by column
	doubtful string     // the characters that may group thousands in a column that has no mark
}

// A Record is a row's fields with Joint between them, which takes a fraction of the memory of a slice.
type Record struct {
	Line int
	Text string
}

// Joint is a byte that UTF-8 never has.
const Joint = "\xff"

var (
	excelSeparator = regexp.MustCompile(`^"?sep=([\t -!#-~])"?\n`)
	totals         = regexp.MustCompile(`(?i)^\W*((grand )?totals?|sum):?\x{fffd}\W*\d`) // Joint matches as U+FFFD.
)

// Parse reads a table from UTF-8 text whose lines end in LF.
func Parse(text string, o Options) (*Table, error) {
	comment, skipped := "", 0
	for line := range strings.Lines(text) {
		if stated := excelSeparator.FindStringSubmatch(line); stated != nil {
			o.Separator = cmp.Or(o.Separator, rune(stated[1][0]))
		} else if skipped >= o.SkipLines && strings.HasPrefix(line, "# ") {
			comment = line[2:]
		} else if skipped >= o.SkipLines && line != "\n" {
			break
		}
		text, skipped = text[len(line):], skipped+1
	}
	text = strings.Repeat("\n", skipped) + text // keeps the numbers of the lines
	l := findLayout(text, o)
	names, start, err := l.findHeader(comment)
	if err != nil {
		return nil, err
	}
	t := &Table{Names: make([]string, l.columns), marks: make([]evidence, l.columns), doubtful: ","}
	for c := range t.Names {
		if t.Names[c] = strconv.Itoa(c + 1); names != nil && names[c] != "" {
			t.Names[c] = names[c]
		}
	}
	for r := range l.split(text) {
		if r.line < start || r.blank() && (l.columns > 1 || r.text != `""`) {
			continue
		} else if !l.fits(r) {
			return nil, l.misfit(r)
		}
		for c := range t.marks {
			t.marks[c].see(r.fields[c], r.line)
		}
		t.Rows = append(t.Rows, Record{r.line, strings.Join(r.fields[:l.columns], Joint)})
	}
	if last := len(t.Rows) - 1; last > 0 && o.Totals == nil && totals.MatchString(t.Rows[last].Text) {
		return nil, fmt.Errorf("line %d, column 1: the last row could be totals or data; say which with data.Totals", t.Rows[last].Line)
	} else if last >= 0 && o.Totals != nil && *o.Totals {
		t.Rows = t.Rows[:last]
	}
	if len(t.Rows) == 0 {
		return nil, errors.New("the table has a header and no rows; if that is its one row, use data.Header(false)")
	}
	if l.Separator == ';' || slices.ContainsFunc(t.marks, func(e evidence) bool { return e.mark == ',' }) {
		t.doubtful = ".," // These are signs of a country that writes 1.234 for 1234.
	}
	settle(t.marks, o.Decimal)
	return t, nil
}

type row struct {
	line      int
	text      string
	fields    []string
	filled    int // fields up to the last that is not empty
	badQuotes bool
}

// blank is also true of the fence of a Markdown code block.
func (r row) blank() bool { return r.filled == 0 && !r.badQuotes || strings.HasPrefix(r.text, "```") }

func (o Options) split(text string) iter.Seq[row] {
	reader := func(text string, lazy bool) *csv.Reader {
		r := csv.NewReader(strings.NewReader(text))
		r.Comma, r.Comment, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = o.Separator, o.Comment, -1, lazy, o.Separator != '\t'
		return r
	}
	if o.Separator == ' ' {
		text = strings.ReplaceAll(text, "\t", " ")
	}
	return func(yield func(row) bool) {
		for all := reader(text, false); ; {
			from := all.InputOffset()
			fields, err := all.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			r := row{text: strings.Trim(text[from:all.InputOffset()], "\n"), fields: fields}
			if e, ok := errors.AsType[*csv.ParseError](err); !ok {
				r.line, _ = all.FieldPos(0)
			} else if r.line, r.badQuotes = e.StartLine, errors.Is(err, csv.ErrQuote); !r.badQuotes {
				r.fields, _ = reader(r.text, true).Read() // as in 5" nail; for all rows, this would hide an open quote
			}
			for i, f := range r.fields {
				if r.fields[i] = strings.TrimFunc(f, isPadding); r.fields[i] != "" {
					r.filled = i + 1
				}
			}
			if o.Separator == ' ' {
				r.fields = r.fields[:r.filled]
			}
			if !yield(r) {
				return
			}
		}
	}
}

// isPadding includes what fixed-width exports, DOS and files joined by cat leave.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == 0 || r == 0x1a || r == '\ufeff' }
