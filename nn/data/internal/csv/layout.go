package csv

import (
	"fmt"
)

// A layout is the first 200 rows of a file that are not blank, as one separator splits them.
type layout struct {
	Options
	rows    []row
	width   int // the number of fields that accounts for the most cells
	votes   int // rows of that width, unless it is 1
	columns int // the width, less any last columns that are empty
}

// findLayout tries the separators. The rarer ones win a tie, since commas may be decimal marks.
func findLayout(text string, o Options) layout {
	if o.Separator != 0 {
		return sample(text, o, o.Separator)
	}
	best := sample(text, o, '\t')
	for _, separator := range ";|, " {
		l := sample(text, o, separator)
		if l.votes > best.votes && (separator != ' ' || best.votes == 0 && !isProse(l.rows[len(l.rows)-1])) {
			best = l
		}
	}
	return best
}

func isProse(r row) bool { return len(numbers(r)) < 2 && (r.text[0] != '"' || r.filled < 2) }

func sample(text string, o Options, separator rune) layout {
	o.Separator = separator
	l, counts, most := layout{Options: o, width: 1, columns: 1}, map[int]int{}, -1
	for r := range o.split(text) {
		if len(l.rows) == 200 {
			break
		} else if r.blank() {
			continue
		}
		l.rows = append(l.rows, r)
		if n := len(r.fields); !r.badQuotes && (n > 1 || r.text[0] != '#') {
			if cells := counts[n] * n; cells > most || cells == most && l.width == 1 {
				l.width, most = n, cells
			}
			counts[n]++
		}
	}
	for _, r := range l.rows {
		if len(r.fields) == l.width && l.width > 1 {
			l.votes, l.columns = l.votes+1, max(l.columns, r.filled)
		}
	}
	return l
}

// fits reports whether r has a field for each column and nothing more.
func (l layout) fits(r row) bool {
	return !r.badQuotes && r.filled <= l.columns && l.columns <= len(r.fields) && len(r.fields) <= l.width
}

func (l layout) misfit(r row) error {
	cure := fmt.Sprintf("is a %q inside a value not quoted?", l.Separator)
	switch {
	case r.badQuotes:
		return fmt.Errorf(`line %d, column %d: a quote is never closed, or text follows the closing quote; write a quote inside a field as ""`, r.line, len(r.fields)+1)
	case r.text[0] == '#':
		cure = "if it is a comment, use data.Comment('#')"
	case len(r.fields) == l.columns+1 && l.votes == 1:
		cure += " Or does the header lack a name for the row names, as from R's write.table?"
	case len(r.fields) < l.columns:
		cure = "complete or remove it; is the file truncated?"
	}
	return fmt.Errorf("line %d, column %d: the row %.40q has %d fields and the table has %d; %s", r.line, min(len(r.fields), l.columns)+1, r.text, len(r.fields), l.columns, cure)
}
