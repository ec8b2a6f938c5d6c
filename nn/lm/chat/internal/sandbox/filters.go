package sandbox

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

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
