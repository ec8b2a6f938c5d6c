package csv

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// findHeader returns the names of the columns, or nil, and the line from which rows are data.
func (l layout) findHeader(comment string) (names []string, start int, err error) {
	if len(l.rows) == 0 {
		return nil, 0, errors.New("the file has no rows, apart from any comments")
	}
	isTitle := func(r row) bool { return l.columns > 1 && r.filled == 1 && !r.badQuotes && numbers(r) == nil }
	rows := slices.DeleteFunc(slices.Clone(l.rows), func(r row) bool { return !l.fits(r) })
	for len(rows) > 0 && isTitle(rows[0]) {
		rows = rows[1:]
	}
	if len(rows) == 0 {
		return nil, 0, l.misfit(l.rows[0])
	}
	mayBeNamed := l.Header == nil || *l.Header
	header := l.wordsAboveNumbers(rows)
	proven := header >= 0 && mayBeNamed
	if proven {
		rows = rows[header:]
	}
	first := rows[0]
	// Above such a header, all but rows of numbers are notes. Without one, more than a title may be a part of the table.
	for _, r := range l.rows[:slices.IndexFunc(l.rows, func(r row) bool { return r.line == first.line })] {
		switch n := len(r.fields); {
		case proven && (r.filled < 2 || len(numbers(r)) < r.filled):
		case n == l.columns-1 && !proven && !r.badQuotes && (n > 1 || r.text[0] != '#' && (l.Separator == ',' || l.Separator == ' ')):
			return nil, 0, fmt.Errorf("line %d, column %d: the row has %d fields and the table has %d; if it is a header without the column of row names, as from R's "+
				"write.table, add a name for that; or use data.SkipLines if it is a title, or data.Separator if that is not %q", r.line, n+1, n, n+1, l.Separator)
		case !isTitle(r):
			return nil, 0, fmt.Errorf("%w (pass over titles with data.SkipLines)", l.misfit(r))
		}
	}
	named := numbers(first) == nil
	commented := slices.Collect(l.split(comment)) // as numpy.savetxt writes a header
	hasComment := len(commented) == 1 && l.fits(commented[0]) && numbers(commented[0]) == nil
	isMark := func(field string) bool { return field != "" && l.Missing(field) }
	switch {
	case proven:
	case hasComment && !named && mayBeNamed:
		return commented[0].fields, first.line, nil
	case l.Header != nil:
		named = *l.Header
	case named && (hasComment || above(rows, same) || slices.ContainsFunc(first.fields, isMark)), !named && l.couldBeNames(rows):
		return nil, 0, fmt.Errorf("line %d, column 1: %.40q could be names or data; say which with data.Header, or pass over it with data.SkipLines", first.line, first.text)
	}
	if named {
		return first.fields, first.line + 1, nil
	}
	return nil, first.line, nil
}

// wordsAboveNumbers returns the index of the first row that reaches the last column, if it has no numbers and
// there are some below its words, and otherwise -1.
func (l layout) wordsAboveNumbers(rows []row) int {
	isHeader := func(rows []row) bool { return len(rows) > 1 && numbers(rows[0]) == nil && above(rows, l.wordAndNumber) }
	i := slices.IndexFunc(rows, func(r row) bool { return r.filled == l.columns && !strings.HasPrefix(r.text, "# ") })
	if i < 0 {
		return -1
	}
	if next := rows[i+1 : min(i+3, len(rows))]; isHeader(next) && !slices.ContainsFunc(next[0].fields[:l.columns], l.Missing) &&
		(repeats(rows[i].fields[:l.columns]) || next[0].line > rows[i].line+1 && next[1].line == next[0].line+1) {
		return i + 1 // past the names of groups of columns, or a wide title and a gap
	} else if isHeader(rows[i:]) {
		return i
	}
	return -1
}

// above reports whether a field of the first row and one further down its column are such a pair.
func above(rows []row, pair func(top, below string) bool) bool {
	for _, r := range rows[1:] {
		for c, top := range rows[0].fields[:rows[0].filled] {
			if pair(top, r.fields[c]) {
				return true
			}
		}
	}
	return false
}

func same(top, below string) bool { return top != "" && top == below }

func (o Options) wordAndNumber(top, below string) bool {
	return !o.Missing(top) && !isNumber(top) && !o.Missing(below) && isNumber(below)
}

// couldBeNames reports whether the first row may be a header although it has numbers.
func (l layout) couldBeNames(rows []row) bool {
	top := wholeNumbers(rows[0])
	switch {
	case above(rows, l.wordAndNumber), isAxis(rows):
		return true
	case top == nil || repeats(numbers(rows[0])):
		return false
	case len(top) > 1 && top[0] == 0 && top[1] == 1, 1800 <= top[0] && top[0] <= 2100: // pandas' names, and years
		return true
	}
	return slices.ContainsFunc(rows, func(r row) bool {
		whole := wholeNumbers(r)
		unlike := len(whole) < r.filled || !slices.IsSorted(whole)
		return whole == nil && numbers(r) != nil || slices.IsSorted(top) && unlike && !above(rows, same)
	})
}

// isAxis reports whether the numbers of the first row rise or fall throughout, as wavelengths, times and depths do, and either
// in even steps that no other row has, or so that most are outliers in their columns.
func isAxis(rows []row) bool {
	values := func(r row) (all []float64) {
		for c, field := range r.fields[:rows[0].filled] {
			if isNumber(rows[0].fields[c]) {
				x, ok := parse(field, '.')
				if !ok {
					x, _ = parse(field, ',')
				}
				all = append(all, x)
			}
		}
		return all
	}
	steps := func(x []float64) (steady, even bool) {
		steady, even = true, len(x) > 3
		for i := 2; i < len(x); i++ {
			ratio := (x[i] - x[i-1]) / (x[1] - x[0])
			steady, even = steady && ratio > 0, even && math.Abs(ratio-1) < 0.01
		}
		return steady, even
	}
	top := values(rows[0])
	steady, even := steps(top)
	if !steady || len(top) < 3 || len(rows) < 3 {
		return false
	}
	least, most := values(rows[1]), values(rows[1])
	for _, r := range rows[1:] {
		x := values(r)
		_, also := steps(x)
		even = even && !also
		for c := range x {
			least[c], most[c] = min(least[c], x[c]), max(most[c], x[c])
		}
	}
	outliers := 0
	for c, x := range top {
		if spread := most[c] - least[c]; x < least[c]-10*spread || x > most[c]+10*spread {
			outliers++
		}
	}
	return even || 2*outliers > len(top)
}

// wholeNumbers returns the numbers of r, unless one is not written as an integer.
func wholeNumbers(r row) (whole []int) {
	for _, text := range numbers(r) {
		n, err := strconv.Atoi(text)
		if err != nil {
			return nil
		}
		whole = append(whole, n)
	}
	return whole
}

func repeats(fields []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(fields)))) < len(fields)
}
