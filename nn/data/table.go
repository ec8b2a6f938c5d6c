package data

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/data/internal/csv"
)

// A Table is the rows of a CSV file. It never changes: methods return new tables.
//
// A column is found by its name, or failing that by its name without regard to case, spaces and
// punctuation. One with no name goes by its number, from "1". Giving no columns means all.
type Table struct {
	path    string
	file    *csv.Table
	index   map[string][]int // the columns, by lettersOf their names
	rows    []csv.Record
	missing func(string) bool
	fills   map[int]float64 // by column
}

// Len returns the number of rows.
func (t *Table) Len() int { return len(t.rows) }

// Columns returns the names of the columns.
func (t *Table) Columns() []string { return slices.Clone(t.file.Names) }

// DropMissing returns the table without the rows that lack a value in one of the columns.
func (t *Table) DropMissing(columns ...string) (*Table, error) {
	indices, err := t.find(columns)
	if err != nil {
		return nil, err
	}
	kept := *t
	var fields []string
	kept.rows = slices.DeleteFunc(slices.Clone(t.rows), func(r csv.Record) bool {
		fields = slices.AppendSeq(fields[:0], strings.SplitSeq(r.Text, csv.Joint))
		return slices.ContainsFunc(indices, func(c int) bool {
			_, filled := t.fills[c]
			return !filled && t.missing(fields[c])
		})
	})
	if len(kept.rows) > 0 {
		return &kept, nil
	}
	if len(columns) == 0 {
		columns = t.file.Names
	}
	return nil, input.Named(t.path, fmt.Errorf("every row lacks a value in one of %q", columns))
}

// FillMissing returns a table for which [Table.Numbers] gives value, which may be NaN, where one
// of the columns lacks a value.
func (t *Table) FillMissing(value float64, columns ...string) (*Table, error) {
	indices, err := t.find(columns)
	if err != nil {
		return nil, err
	}
	filled := *t
	filled.fills = map[int]float64{}
	maps.Copy(filled.fills, t.fills)
	for _, c := range indices {
		filled.fills[c] = value
	}
	return &filled, nil
}

var errMissing = errors.New("the value is missing; use DropMissing or FillMissing")

// Numbers returns the columns as an F32 array of shape [rows, columns]. A value that is missing
// or not a number is an error that names its line and column.
func (t *Table) Numbers(columns ...string) (array.Array, error) {
	indices, err := t.find(columns)
	if err != nil {
		return array.Array{}, err
	}
	values := make([]float32, 0, len(t.rows)*len(indices))
	err = t.each(indices, func(field string, c int) error {
		x, err := t.number(field, c)
		if err == nil && math.Abs(x) > math.MaxFloat32 && !math.IsInf(x, 0) {
			return fmt.Errorf("%s is too large for f32", field)
		}
		values = append(values, float32(x))
		return err
	})
	if err != nil {
		return array.Array{}, err
	}
	return array.FromSlice(values, len(t.rows), len(indices)), nil
}

func (t *Table) number(field string, column int) (float64, error) {
	if !t.missing(field) {
		return t.file.Number(field, column)
	}
	if x, ok := t.fills[column]; ok {
		return x, nil
	}
	return 0, errMissing
}

// Strings returns the text of a column, with "" where a value is missing.
func (t *Table) Strings(column string) ([]string, error) {
	indices, err := t.find([]string{column})
	if err != nil {
		return nil, err
	}
	values := make([]string, 0, len(t.rows))
	err = t.each(indices, func(field string, _ int) error {
		if t.missing(field) {
			field = ""
		}
		values = append(values, field)
		return nil
	})
	return values, err
}

// Classes returns a column as an I64 array of indices into classes, which are its distinct values,
// sorted, numbers by value. Two that differ only in case or a final full stop are taken for a
// slip, and are an error.
//
// If known classes are given, as for a test set, those are used, and any other value is an error.
// The labels carry their names, so a loader and train.Fit refuse sets that number them differently.
func (t *Table) Classes(column string, known ...string) (labels array.Array, classes []string, err error) {
	indices, err := t.find([]string{column})
	if err != nil {
		return array.Array{}, nil, err
	}
	values := make([]string, 0, len(t.rows))
	ids, byOutline := map[string]int{}, map[string]string{}
	for id, class := range known {
		ids[t.class(class, indices[0])] = id
	}
	err = t.each(indices, func(field string, c int) error {
		if t.missing(field) {
			return errors.New("the class is missing; use DropMissing")
		}
		class := t.class(field, c)
		values = append(values, class)
		if _, seen := ids[class]; seen {
			return nil
		}
		if len(known) > 0 {
			return fmt.Errorf("%q is not one of the classes %q", field, known)
		}
		outline := strings.ToLower(strings.TrimSuffix(norm.NFKC.String(class), "."))
		if other, ok := byOutline[outline]; ok && len(outline) > 1 {
			return fmt.Errorf("%q looks like the class %q; correct it, or pass all the classes", class, other)
		}
		ids[class], byOutline[outline] = 0, class
		return nil
	})
	if err != nil {
		return array.Array{}, nil, err
	}
	if classes = slices.Clone(known); len(known) == 0 {
		classes = slices.SortedFunc(maps.Keys(ids), compareClasses)
		for id, class := range classes {
			ids[class] = id
		}
	}
	numbered := make([]int, len(values))
	for i, class := range values {
		numbered[i] = ids[class]
	}
	labels = array.FromSlice(numbered)
	for _, class := range classes {
		labels.Classes = append(labels.Classes, t.class(class, indices[0]))
	}
	return labels, classes, nil
}

// class returns the one spelling of a class: 1.0 is 1, and accents are composed.
func (t *Table) class(field string, column int) string {
	if x, err := t.file.Number(field, column); err == nil && strings.ContainsAny(field, ".,") {
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return norm.NFC.String(field)
}

// compareClasses puts numbers, by value, before words.
func compareClasses(a, b string) int {
	value := func(s string) float64 {
		if x, err := strconv.ParseFloat(s, 64); err == nil {
			return x
		}
		return math.Inf(1)
	}
	return cmp.Or(cmp.Compare(value(a), value(b)), strings.Compare(a, b))
}

// each visits the fields of the columns row by row, and gives an error its place.
func (t *Table) each(columns []int, visit func(field string, column int) error) error {
	var fields []string
	for _, r := range t.rows {
		fields = slices.AppendSeq(fields[:0], strings.SplitSeq(r.Text, csv.Joint))
		for _, c := range columns {
			if err := visit(fields[c], c); err != nil {
				place := strconv.Itoa(c + 1)
				if name := t.file.Names[c]; name != place {
					place += fmt.Sprintf(" (%q)", name)
				}
				return input.Named(t.path, fmt.Errorf("line %d, column %s: %w", r.Line, place, err))
			}
		}
	}
	return nil
}

func indexNames(names []string) map[string][]int {
	index := map[string][]int{}
	for c, name := range names {
		index[lettersOf(name)] = append(index[lettersOf(name)], c)
	}
	return index
}

func (t *Table) find(columns []string) ([]int, error) {
	var found []int
	if len(columns) == 0 {
		for c := range t.file.Names {
			found = append(found, c)
		}
	}
	for _, name := range columns {
		alike := t.index[lettersOf(name)]
		matches := slices.DeleteFunc(slices.Clone(alike), func(c int) bool { return t.file.Names[c] != name })
		if len(matches) == 0 && lettersOf(name) != "" {
			matches = alike
		}
		switch len(matches) {
		case 0:
			return nil, input.Named(t.path, fmt.Errorf("no column is named %q; there are %.40q, so if the names are on a later line, use data.SkipLines", name, t.file.Names[:min(len(t.file.Names), 50)]))
		case 1:
			found = append(found, matches[0])
		default:
			return nil, input.Named(t.path, fmt.Errorf("columns %d and %d are both named %q", matches[0]+1, matches[1]+1, name))
		}
	}
	return found, nil
}

// lettersOf returns the letters and digits of a name in lower case.
func lettersOf(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, norm.NFKC.String(name))
}
