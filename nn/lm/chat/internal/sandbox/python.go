package sandbox

import (
	"encoding/json"
	"errors"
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

// text is Python's str.
func (r *run) text(v jinja.Value) (string, error) {
	switch err := r.spend(v); {
	case err != nil || v.IsUndefined():
		return "", err
	case v.IsString():
		return v.AsString(), nil
	}
	w := writer{comma: ", ", colon: ": "}
	w.value(v, 0)
	return w.String(), nil
}

// texts returns the first n arguments as text.
func (r *run) texts(c call, names ...string) (all []string, err error) {
	for i, name := range names {
		s, failed := r.text(c.arg(i, name))
		all, err = append(all, s), errors.Join(err, failed)
	}
	return all, err
}

func (r *run) str(c call) (jinja.Value, error) {
	s, err := r.text(c.arg(0, ""))
	return jinja.NewString(s), err
}

func (r *run) trim(c call) (jinja.Value, error) {
	s, err := r.texts(c, "", "chars")
	if s[1] != "" {
		return jinja.NewString(strings.Trim(s[0], s[1])), err
	}
	return jinja.NewString(strings.TrimFunc(s[0], func(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f })), err
}

// padding returns an indentation that is given as a text or a number of spaces.
func padding(v jinja.Value) string {
	if v.IsInt() {
		return strings.Repeat(" ", int(min(max(v.AsInt(), 0), maxDepth)))
	} else if v.IsString() {
		return v.AsString()[:min(len(v.AsString()), maxDepth)]
	}
	return ""
}

// toJSON is the filter of transformers, which unlike Jinja's own escapes no HTML and sorts no keys.
func (r *run) toJSON(c call) (jinja.Value, error) {
	indent, separators := c.arg(2, "indent"), c.arg(3, "separators")
	w := writer{json: true, ascii: c.arg(1, "ensure_ascii").IsTruthy(), sorted: c.arg(4, "sort_keys").IsTruthy(), comma: ", ", colon: ": "}
	if indent.IsInt() || indent.IsString() {
		w.lines, w.indent, w.comma = true, padding(indent), ","
	}
	if separators.IsList() {
		w.comma, w.colon = separators.AsList().Get(0).AsString(), separators.AsList().Get(1).AsString()
	}
	if err := r.spend(c.args[0]); err != nil {
		return jinja.None(), err
	}
	w.value(c.args[0], 0)
	return jinja.NewString(w.String()), r.make(w.Len())
}

func (r *run) replace(c call) (jinja.Value, error) {
	s, err := r.texts(c, "", "old", "new")
	n := strings.Count(s[0], s[1])
	if most := c.arg(3, "count"); most.IsInt() && most.AsInt() >= 0 {
		n = min(n, int(most.AsInt()))
	}
	if err := errors.Join(err, r.make(n*len(s[2]))); err != nil {
		return jinja.None(), err
	}
	return jinja.NewString(strings.Replace(s[0], s[1], s[2], n)), nil
}

func (r *run) join(c call) (jinja.Value, error) {
	var items []jinja.Value
	switch v := c.args[0]; {
	case v.IsList():
		items = v.AsList().Items
	case v.IsDict():
		items = jinja.FromGoValue(v.AsDict().Keys).AsList().Items
	default:
		return r.str(c)
	}
	separator, err := r.text(c.arg(1, "d"))
	err = errors.Join(err, r.spend(c.args[0]), r.make(len(items)*len(separator)))
	parts := make([]string, len(items))
	for i := 0; err == nil && i < len(items); i++ {
		item := items[i]
		if attribute := c.arg(2, "attribute"); attribute.IsString() && item.IsDict() {
			item = item.AsDict().Data[attribute.AsString()]
		}
		parts[i], err = r.text(item)
	}
	if err != nil {
		return jinja.None(), err
	}
	return jinja.NewString(strings.Join(parts, separator)), nil
}

func (r *run) indent(c call) (jinja.Value, error) {
	s, err := r.text(c.args[0])
	pad, lines := "    ", strings.Split(s, "\n")
	if width := c.arg(1, "width"); !width.IsUndefined() {
		pad = padding(width)
	}
	if err := errors.Join(err, r.make(len(lines)*len(pad))); err != nil {
		return jinja.None(), err
	}
	for i, line := range lines {
		if i == 0 && c.arg(2, "first").IsTruthy() || i > 0 && (line != "" || c.arg(3, "blank").IsTruthy()) {
			lines[i] = pad + line
		}
	}
	return jinja.NewString(strings.Join(lines, "\n")), nil
}

// dictMethod calls the method of a dict that its second argument names.
func dictMethod(c call) (jinja.Value, error) {
	name := c.args[1].AsString()
	if !c.args[0].IsDict() {
		return jinja.None(), fmt.Errorf("%s() is called on %.40s, which is no dict", name, c.args[0])
	}
	dict := c.args[0].AsDict()
	if key := c.arg(2, ""); name == "get" {
		if !key.IsString() {
			key = jinja.NewString(key.String())
		}
		if value, found := dict.Get(key.AsString()); found {
			return value, nil
		}
		return append(c.args[3:], jinja.None())[0], nil
	}
	items := make([]jinja.Value, dict.Len())
	for i, key := range dict.Keys {
		switch items[i] = jinja.NewString(key); name {
		case "values":
			items[i] = dict.Data[key]
		case "items":
			items[i] = jinja.NewList([]jinja.Value{items[i], dict.Data[key]})
		}
	}
	return jinja.NewList(items), nil
}

// times is the operator *.
func (r *run) times(c call) (jinja.Value, error) {
	a, b := c.args[0], c.args[1]
	if b.IsString() || b.IsList() {
		a, b = b, a
	}
	switch {
	case a.IsInt() && b.IsInt():
		return jinja.NewInt(a.AsInt() * b.AsInt()), nil
	case a.IsNumber() && b.IsNumber():
		return jinja.NewFloat(number(a) * number(b)), nil
	case !b.IsNumber() || !a.IsString() && !a.IsList():
		return jinja.None(), errors.New("* takes two numbers, or a number and a text or list")
	}
	n := int(min(max(number(b), 0), maxOutput+1))
	bytes, err := size(a, jinja.None(), 0)
	if err := errors.Join(err, r.make(n*bytes)); err != nil {
		return jinja.None(), err
	} else if a.IsList() {
		return jinja.NewList(slices.Repeat(a.AsList().Items, n)), nil
	}
	return jinja.NewString(strings.Repeat(a.AsString(), n)), nil
}

func number(v jinja.Value) float64 {
	if v.IsInt() {
		return float64(v.AsInt())
	}
	return v.AsFloat()
}

// count is the function range.
func (r *run) count(c call) (jinja.Value, error) {
	bounds, given := []float64{0, 0, 1}, c.args
	if len(given) == 1 {
		given = []jinja.Value{jinja.NewInt(0), given[0]}
	}
	for i, v := range given {
		bounds[i] = number(v)
	}
	n := math.Ceil((bounds[1] - bounds[0]) / bounds[2])
	if !(n <= maxRange) {
		return jinja.None(), fmt.Errorf("a range may have %d numbers", maxRange)
	}
	items := make([]jinja.Value, int(max(n, 0)))
	for i := range items {
		items[i] = jinja.NewInt(int64(bounds[0] + float64(i)*bounds[2]))
	}
	return jinja.NewList(items), nil
}
