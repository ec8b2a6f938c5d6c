package data

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/data/internal/csv"
	"github.com/weft-ml/weft/nn/internal/option"
)

// A CSVOption states something about a file that would otherwise be worked out from it.
type CSVOption func(*csv.Options)

// Separator sets the character between fields. A space stands for any run of spaces and tabs.
func Separator(r rune) CSVOption { return func(o *csv.Options) { o.Separator = r } }

// Decimal sets the decimal mark, '.' or ','. The other one may then group thousands.
func Decimal(mark rune) CSVOption { return func(o *csv.Options) { o.Decimal = mark } }

// Header says whether the table's first row names its columns.
func Header(present bool) CSVOption { return func(o *csv.Options) { o.Header = &present } }

// Totals says whether the table's last row holds totals, and so is to be left out.
func Totals(present bool) CSVOption { return func(o *csv.Options) { o.Totals = &present } }

// Comment passes over every line that starts with mark, also among the rows.
func Comment(mark rune) CSVOption { return func(o *csv.Options) { o.Comment = mark } }

// Encoding names the encoding of a file that is not UTF-8 and has no byte-order mark, as HTML
// would: "windows-1252", "shift_jis", "gbk", "utf-16le" and so on.
func Encoding(name string) CSVOption { return func(o *csv.Options) { o.Encoding = name } }

// SkipLines passes over the first n lines of the file.
func SkipLines(n int) CSVOption { return func(o *csv.Options) { o.SkipLines = n } }

// MissingMarks sets what, besides an empty field, stands for a missing value, in any letter case.
// The default is NA, N/A, #N/A, NaN, null and ?.
func MissingMarks(marks ...string) CSVOption {
	return func(o *csv.Options) {
		o.Missing = func(field string) bool {
			return field == "" || slices.ContainsFunc(marks, func(m string) bool {
				return len(m) == len(field) && strings.EqualFold(m, field)
			})
		}
	}
}

// ReadCSV reads a table from a text file, which may be gzipped.
//
// The separator is whichever of tab, semicolon, bar and comma splits the most rows alike, or else
// spaces between numbers. The header is the row with words where the table has numbers, and what
// stands above it is passed over; in a table without numbers it is the first row. A column's
// decimal mark is the one that it shows, or else the one that the other columns show. What these
// rules leave open, such as a first row that could be names or data, is an error that names the
// line and the option to give.
func ReadCSV(path string, options ...CSVOption) (*Table, error) {
	return input.ReadFile(path, func(s *input.Stream, head []byte) (*Table, error) { return readCSV(path, s, head, options) })
}

// ParseCSV is [ReadCSV] for the rest of r.
func ParseCSV(r io.Reader, options ...CSVOption) (*Table, error) {
	return input.Read(r, func(s *input.Stream, head []byte) (*Table, error) { return readCSV("", s, head, options) })
}

func readCSV(path string, s *input.Stream, head []byte, options []CSVOption) (*Table, error) {
	o := *option.Apply(csv.Options{}, append([]CSVOption{MissingMarks("NA", "N/A", "#N/A", "NaN", "null", "?")}, options...))
	if o.Decimal != 0 && o.Decimal != '.' && o.Decimal != ',' {
		return nil, fmt.Errorf("the decimal mark must be '.' or ',', not %q", o.Decimal)
	}
	if strings.ContainsAny(string([]rune{o.Separator, o.Comment}), "\"\r\n\ufffd") || o.Comment != 0 && strings.ContainsRune("\t;|, "+string(o.Separator), o.Comment) {
		return nil, fmt.Errorf("the separator cannot be %q, or the comment mark %q", o.Separator, o.Comment)
	}
	if input.Sniff(head) != input.Unknown {
		return nil, input.Mistaken(head, "a CSV file")
	}
	r, err := input.Text(s, head, input.Encoding{Name: o.Encoding, Option: "data.Encoding"})
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if n, err := io.Copy(&text, io.LimitReader(r, input.MaxStreamed+1)); err != nil {
		return nil, err
	} else if n > input.MaxStreamed {
		return nil, fmt.Errorf("the text is over the limit of %d GiB", input.MaxStreamed>>30)
	}
	file, err := csv.Parse(text.String(), o)
	if err != nil {
		return nil, err
	}
	return &Table{path: path, file: file, index: indexNames(file.Names), rows: file.Rows, missing: o.Missing}, nil
}
