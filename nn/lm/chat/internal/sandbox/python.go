package sandbox

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// FromJSON returns the value that Python's json.loads would, whose objects keep the order of their keys.
func FromJSON(text []byte) (jinja.Value, error) {
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return jinja.None(), err
	}
	d := json.NewDecoder(strings.NewReader(string(text)))
	d.UseNumber()
	return decode(d), nil
}

// decode takes valid JSON.
func decode(d *json.Decoder) jinja.Value {
	v := jinja.NewDict()
	switch first, _ := d.Token(); first {
	case json.Delim('['):
		for v = jinja.NewList(nil); d.More(); {
			v.AsList().Append(decode(d))
		}
	case json.Delim('{'):
		for d.More() {
			key := decode(d)
			v.AsDict().Set(key.AsString(), decode(d))
		}
	default:
		return jinja.FromGoValue(first)
	}
	_, _ = d.Token()
	return v
}

// ToJSON returns what Python's json.dumps would without ensure_ascii.
func ToJSON(v jinja.Value) string {
	w := writer{json: true, comma: ", ", colon: ": "}
	w.value(v, 0)
	return w.String()
}

// A writer spells values as Python's repr or json.dumps does.
type writer struct {
	strings.Builder
	json, ascii, sorted  bool
	comma, colon, indent string
	lines                bool
}

func (w *writer) value(v jinja.Value, depth int) {
	switch {
	case v.IsString():
		w.quote(v.AsString())
	case v.IsFloat():
		w.WriteString(float(v.AsFloat()))
	case v.IsList():
		w.items("[]", v.AsList().Len(), depth, func(i int) { w.value(v.AsList().Get(i), depth+1) })
	case v.IsDict():
		keys := v.AsDict().Keys
		if w.sorted {
			keys = slices.Sorted(maps.Keys(v.AsDict().Data))
		}
		w.items("{}", len(keys), depth, func(i int) {
			w.quote(keys[i])
			w.WriteString(w.colon)
			w.value(v.AsDict().Data[keys[i]], depth+1)
		})
	case w.json && v.IsBool():
		fmt.Fprint(w, v.AsBool())
	case w.json && !v.IsInt():
		w.WriteString("null")
	default:
		w.WriteString(v.String())
	}
}

func (w *writer) items(brackets string, n, depth int, item func(int)) {
	newLine := func(depth int) {
		if w.lines && n > 0 {
			w.WriteString("\n" + strings.Repeat(w.indent, depth))
		}
	}
	w.WriteByte(brackets[0])
	for i := 0; i < n && w.Len() <= maxOutput; i++ {
		if i > 0 {
			w.WriteString(w.comma)
		}
		newLine(depth + 1)
		item(i)
	}
	newLine(depth)
	w.WriteByte(brackets[1])
}

func (w *writer) quote(s string) {
	mark := '"'
	if !w.json && (!strings.Contains(s, "'") || strings.Contains(s, `"`)) {
		mark = '\''
	}
	w.WriteRune(mark)
	for _, r := range s {
		switch short := strings.IndexRune("\n\r\t\b\f", r); {
		case r == mark || r == '\\':
			w.WriteString(`\` + string(r))
		case short >= 0 && (w.json || short < 3):
			w.WriteString(`\` + "nrtbf"[short:short+1])
		case w.json && (r < ' ' || w.ascii && r > '~' && r != Mark):
			for _, half := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, half)
			}
		case w.json || unicode.IsPrint(r) || r == Mark:
			w.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(w, `\x%02x`, r)
		default:
			w.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	w.WriteRune(mark)
}

// Mark is a noncharacter that is never escaped, so that a caller may label text with it.
const Mark = '\ufdd0'

func float(x float64) string {
	if a := math.Abs(x); a != 0 && (a < 1e-4 || a >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	} else if x == math.Trunc(x) {
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}
