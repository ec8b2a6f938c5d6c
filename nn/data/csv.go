package data

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/data/internal/csv"
)

// A CSVOption states something about a file that would otherwise be worked out from it.
type CSVOption func(*csv.Options)

// Separator sets the character between fields. A space stands for any run of spaces and tabs.
func Separator(r rune) CSVOption { return func(o *csv.Options) { o.Separator = r } }

// Decimal sets the decimal mark, '.' or ','. The other one may then group thousands.
func Decimal(mark rune) CSVOption { return func(o *csv.Options) { o.Decimal = mark } }

// Header says whether the table's first row names its columns.
func Header(present bool) CSVOption {
	return func(o *csv.Options) {
		if o.Header = csv.Absent; present {
			o.Header = csv.Present
		}
	}
}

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

// ReadCSV reads a table from a text file, which may be gzipped. The encoding, the separator, the
// decimal mark, any titles above the table and whether it has a header are worked out from the
// file. Where that can be read in two ways, the error names the place and the option to give.
func ReadCSV(path string, options ...CSVOption) (*Table, error) {
	t, err := input.ReadFile(path, func(s *input.Stream, head []byte) (*Table, error) { return readCSV(s, head, options) })
	if err != nil {
		return nil, err
	}
	t.path = path
	return t, nil
}

// ParseCSV is [ReadCSV] for the rest of r.
func ParseCSV(r io.Reader, options ...CSVOption) (*Table, error) {
	s, head, err := input.Unpack(r)
	if err != nil {
		return nil, err
	}
	return readCSV(s, head, options)
}

func readCSV(s *input.Stream, head []byte, options []CSVOption) (*Table, error) {
	var o csv.Options
	MissingMarks("NA", "N/A", "#N/A", "NaN", "null", "?")(&o)
	for _, option := range options {
		option(&o)
	}
	if o.Decimal != 0 && o.Decimal != '.' && o.Decimal != ',' {
		return nil, fmt.Errorf("the decimal mark must be '.' or ',', not %q", o.Decimal)
	}
	if o.Separator < 0 || o.Separator > '~' || strings.ContainsRune("\"\r\n", o.Separator) {
		return nil, fmt.Errorf("%q cannot be the separator", o.Separator)
	}
	file, err := csv.Read(s, head, o)
	if err != nil {
		return nil, withOption(err)
	}
	return &Table{file: file, index: indexNames(file.Names), rows: file.Rows, missing: o.Missing}, nil
}

// withOption adds the name of the option that cures an ambiguity.
func withOption(err error) error {
	for cause, option := range map[error]string{csv.ErrSeparator: "Separator", csv.ErrHeader: "Header", csv.ErrDecimal: "Decimal"} {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w with data.%s", err, option)
		}
	}
	return err
}
