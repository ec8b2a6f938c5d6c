package csv

import (
	"fmt"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

// A Record is the text of one row: a line, or several if a quoted field has line breaks. Rows are
// kept as text and split when needed, which takes a fraction of the memory of their fields.
type Record = input.Line

// Spaces as a separator stands for any run of spaces and tabs.
const Spaces = ' '

// An outcome says how splitting a record went.
type outcome int

const (
	whole      outcome = iota
	openQuote          // the last field's quote is not closed
	afterQuote         // text follows the last field's closing quote
)

// split appends the fields of text, unquoted and trimmed, to fields. A quote that does not start a
// field is an ordinary character.
func split(fields []string, text string, separator rune) ([]string, outcome) {
	separators, padding := string(separator), " \t"
	switch separator {
	case Spaces:
		separators, text = padding, strings.TrimRight(text, padding)
	case '\t':
		padding = " "
	}
	for {
		text = strings.TrimLeft(text, padding)
		var field string
		quoted := strings.HasPrefix(text, `"`)
		if quoted {
			end := closingQuote(text[1:])
			if end < 0 {
				return append(fields, text), openQuote
			}
			field, text = strings.ReplaceAll(text[1:1+end], `""`, `"`), text[end+2:]
		}
		end := strings.IndexAny(text, separators)
		if end < 0 {
			end = len(text)
		}
		if !quoted {
			field = text[:end]
		} else if strings.TrimSpace(text[:end]) != "" {
			return append(fields, field), afterQuote
		}
		fields = append(fields, strings.TrimSpace(strings.TrimRight(field, "\x00")))
		if end == len(text) {
			return fields, whole
		}
		text = text[end+len(string(separator)):]
	}
}

// closingQuote returns the place of the first quote in text that is not doubled, or -1.
func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			if i+1 == len(text) || text[i+1] != '"' {
				return i
			}
			i++
		}
	}
	return -1
}

// A row is a record with its fields.
type row struct {
	Record
	fields []string
	err    error // what is wrong with its quotes
}

// filled returns the number of fields up to the last that is not empty.
func (r row) filled() int {
	n := len(r.fields)
	for n > 0 && r.fields[n-1] == "" {
		n--
	}
	return n
}

// blank reports whether the row holds nothing, or is the fence of a Markdown code block.
func (r row) blank() bool {
	return r.err == nil && r.filled() == 0 || strings.HasPrefix(r.Text, "```")
}

// maxRecordLines bounds the search for a closing quote.
const maxRecordLines = 1000

// nextRow returns the row at the start of lines, with its fields in buffer, and the lines after it.
func nextRow(lines []input.Line, separator rune, buffer []string) (row, []input.Line) {
	r, used := row{Record: lines[0]}, 1
	var how outcome
	if r.fields, how = split(buffer[:0], r.Text, separator); how == openQuote {
		// Each further line starts inside a quote, so it alone says whether the row goes on.
		texts := []string{r.Text}
		for ; how == openQuote && used < min(len(lines), maxRecordLines); used++ {
			texts = append(texts, lines[used].Text)
			r.fields, how = split(r.fields[:0], `"`+lines[used].Text, separator)
		}
		r.Text = strings.Join(texts, "\n")
		r.fields, how = split(r.fields[:0], r.Text, separator)
	}
	if how == whole {
		return r, lines[used:]
	}
	problem := "a quote is never closed; is the file truncated?"
	if how == afterQuote {
		problem = `text follows the closing quote; write a quote inside a field as ""`
	}
	r.err = fmt.Errorf("line %d, column %d: %s", r.Number, len(r.fields), problem)
	return r, lines[1:]
}
