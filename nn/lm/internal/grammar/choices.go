package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// branches compiles an anyOf or a oneOf, each branch together with the keywords beside it.
func (c *compiler) branches(k keywords, name, path string) ([]*Rule, error) {
	list, err := k.schemas(name)
	delete(k, name)
	rules := make([]*Rule, len(list))
	for i := 0; err == nil && i < len(list); i++ {
		if len(k) > 0 {
			list[i] = both(marshal(k), list[i])
		}
		rules[i], err = c.compile(list[i], fmt.Sprintf("%s/%s/%d", path, name, i))
		for j := 0; err == nil && name == "oneOf" && j < i; j++ {
			if !c.disjoint(list[i], list[j], 0) {
				err = fmt.Errorf("oneOf cannot be enforced, since a value might match branches %d and %d; use anyOf: %w", j, i, errors.ErrUnsupported)
			}
		}
	}
	return rules, err
}

// values returns those of enum and const, in one spelling, or nil if there is neither.
func (k keywords) values() (all []json.RawMessage, err error) {
	err = k.read("enum", &all, "a list")
	respell := func(text json.RawMessage) json.RawMessage {
		if s := ""; text[0] == '"' && json.Unmarshal(text, &s) == nil {
			return marshal(s)
		}
		return text
	}
	for i := range all {
		all[i] = respell(all[i])
	}
	if only := k["const"]; only != nil {
		if k["enum"] != nil && !contains(all, respell(only)) {
			return []json.RawMessage{}, err
		}
		all = []json.RawMessage{respell(only)}
	}
	return all, err
}

// disjoint reports whether two schemas differ in their types, their constants, or those of a required property.
func (c *compiler) disjoint(first, second json.RawMessage, depth int) bool {
	a, errA := c.resolve(first, 0)
	b, errB := c.resolve(second, 0)
	if errA != nil || errB != nil || depth > 2 {
		return false
	}
	typesA, _ := a.types()
	typesB, _ := b.types()
	shared := slices.DeleteFunc(typesA, func(t string) bool { return !slices.Contains(typesB, t) })
	valuesA, _ := a.values()
	valuesB, _ := b.values()
	decoded := func(text json.RawMessage) (v any) { _ = json.Unmarshal(text, &v); return v }
	same := func(x json.RawMessage) bool {
		c.work += 64 * len(valuesB)
		return c.work > maxWork || slices.ContainsFunc(valuesB, func(y json.RawMessage) bool { return bytes.Equal(marshal(decoded(x)), marshal(decoded(y))) })
	}
	if len(shared) == 0 || valuesA != nil && valuesB != nil && !slices.ContainsFunc(valuesA, same) {
		return true
	}
	var required, also []string
	var ofA, ofB map[string]json.RawMessage
	if errors.Join(a.read("required", &required, ""), b.read("required", &also, ""), a.read("properties", &ofA, ""), b.read("properties", &ofB, "")) != nil {
		return false
	}
	return slices.Equal(shared, []string{"object"}) && slices.ContainsFunc(append(required, also...), func(name string) bool {
		x, y := or(ofA[name], a["additionalProperties"]), or(ofB[name], b["additionalProperties"])
		return string(x) == "false" || string(y) == "false" || x != nil && y != nil && c.disjoint(x, y, depth+1)
	})
}

func or(a, b json.RawMessage) json.RawMessage {
	if a != nil {
		return a
	}
	return b
}

// constants returns the values of an enum or a const that the other keywords allow.
func (c *compiler) constants(k keywords, path string) (rules []*Rule, err error) {
	values, err := k.values()
	if err != nil {
		return nil, err
	}
	rest := maps.Clone(k)
	delete(rest, "enum")
	delete(rest, "const")
	others, err := c.compile(marshal(rest), path)
	m := NewMatcher(others)
	start := m.now
	for _, value := range values {
		allowed, decided := rest.allows(value)
		if m.now = start; allowed || !decided && m.Take(value) && m.Complete() {
			rules = append(rules, Literal(string(value)))
		}
	}
	return rules, err
}

// allows judges a number, or any value by its type alone. A rule would refuse valid ones that it spells otherwise, as it does 1e-05.
func (k keywords) allows(value json.RawMessage) (allowed, decided bool) {
	types, _ := k.types() // Compiling k reports its errors.
	if kind := map[byte]string{'{': "object", '[': "array", '"': "string", 't': "boolean", 'f': "boolean", 'n': "null"}[value[0]]; kind != "" {
		decided = !slices.ContainsFunc(implied[kind], func(name string) bool { return k[name] != nil })
		return decided && slices.Contains(types, kind), decided
	}
	x, err := keywords{"const": value}.bounds("const", "")
	if err != nil {
		return false, false
	}
	lower, _ := k.bounds("minimum", "exclusiveMinimum")
	upper, _ := k.bounds("maximum", "exclusiveMaximum")
	beyond := func(side int) func(bound) bool {
		return func(b bound) bool {
			order := x[0].value.Cmp(b.value)
			return order == side || order == 0 && b.exclusive
		}
	}
	typed := slices.Contains(types, "number") || slices.Contains(types, "integer") && x[0].value.IsInt()
	return typed && !slices.ContainsFunc(lower, beyond(-1)) && !slices.ContainsFunc(upper, beyond(1)), true
}
