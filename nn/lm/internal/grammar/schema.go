package grammar

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The limits of a schema.
const (
	MaxSchemaBytes = 1 << 20
	maxDepth       = 200
	maxWork        = 64 << 20 // bytes of JSON that are read to compile it, some many times
)

var errTooComplex = fmt.Errorf("the schema is too complex: it nests over %d deep, or expands to over %d MiB", maxDepth, maxWork>>20)

// JSON has at most one space after a comma or a colon, and no other white space, which a model could write for ever.
var (
	Space = anyOf("", " ")
	Comma = Sequence(Literal(","), Space)
	Colon = Sequence(Literal(":"), Space)
)

// A compiler turns one JSON Schema into rules.
type compiler struct {
	root        json.RawMessage
	rules       map[string]*Rule                      // by the text of a schema, which lets one refer to itself
	objects     map[string]map[string]json.RawMessage // that references have gone through, by their paths
	depth, work int
}

// FromSchema returns a rule that matches only JSON which is valid by a schema. Objects have their properties in the schema's order.
func FromSchema(text []byte) (*Rule, error) { return fromSchema(text, "true") }

// ObjectFromSchema is [FromSchema] for only the objects among the valid values.
func ObjectFromSchema(text []byte) (*Rule, error) { return fromSchema(text, `{"type":"object"}`) }

func fromSchema(text []byte, also string) (*Rule, error) {
	var compact bytes.Buffer
	if len(text) > MaxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes, and may have %d", len(text), MaxSchemaBytes)
	}
	if !utf8.Valid(text) {
		return nil, errors.New("the schema is not UTF-8")
	}
	if err := json.Compact(&compact, text); err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	c := compiler{root: compact.Bytes(), rules: map[string]*Rule{}, objects: map[string]map[string]json.RawMessage{}}
	rule, err := c.compile(both([]byte(also), c.root), "#")
	if err == nil && !productive(rule)[rule] {
		return nil, errors.New("no value that can be generated is valid by the schema")
	}
	return rule, err
}

// A placed error knows where in the schema it arose.
type placed struct{ error }

func (p placed) Unwrap() error { return p.error }

func (c *compiler) compile(text json.RawMessage, path string) (*Rule, error) {
	if text == nil {
		text = []byte("true")
	}
	if rule := c.rules[string(text)]; rule != nil {
		return rule, nil
	}
	rule := Choice()
	c.rules[string(text)] = rule
	c.depth++
	defer func() { c.depth-- }()
	k, err := c.resolve(text, 0)
	if err == nil {
		rule.parts, err = c.alternatives(k, path)
	}
	if _, known := errors.AsType[placed](err); err != nil && !known {
		err = placed{fmt.Errorf("schema at %.200q: %w", path, err)}
	}
	return rule, err
}

// resolve returns the keywords of a schema, with those of its $ref and allOf merged into them.
func (c *compiler) resolve(text json.RawMessage, hops int) (keywords, error) {
	if c.work += len(text) + 64; c.work > maxWork || c.depth+hops > maxDepth {
		return nil, errTooComplex
	}
	k, err := readKeywords(text, bytes.Equal(text, c.root))
	if err != nil {
		return nil, err
	}
	var ref string
	others, err := k.schemas("allOf")
	if err := cmp.Or(err, k.read("$ref", &ref, "a string")); err != nil {
		return nil, err
	}
	if k["$ref"] != nil {
		target, err := c.lookUp(ref)
		if err != nil {
			return nil, err
		}
		others = append(others, target)
	}
	delete(k, "$ref")
	delete(k, "allOf")
	for _, text := range others {
		other, err := c.resolve(text, hops+1)
		if err != nil {
			return nil, err
		}
		if err := k.merge(other); err != nil {
			return nil, err
		}
	}
	return k, nil
}

func (c *compiler) lookUp(ref string) (json.RawMessage, error) {
	pointer, err := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil, fmt.Errorf("the $ref %.80q is not a path within the schema, such as #/$defs/name: %w", ref, errors.ErrUnsupported)
	}
	text := c.root
	for i, step := range steps[1:] {
		path := strings.Join(steps[:i+1], "/")
		members, known := c.objects[path]
		if !known {
			var list []json.RawMessage
			if members = map[string]json.RawMessage{}; json.Unmarshal(text, &members) != nil && json.Unmarshal(text, &list) == nil {
				for j, item := range list {
					members[strconv.Itoa(j)] = item
				}
			}
			c.objects[path], c.work = members, c.work+len(text)
		}
		if text = members[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]; text == nil {
			return nil, fmt.Errorf("the $ref %.80q leads nowhere", ref)
		}
		if c.work > maxWork {
			return nil, errTooComplex
		}
	}
	return text, nil
}

func (c *compiler) alternatives(k keywords, path string) (rules []*Rule, err error) {
	switch {
	case k["anyOf"] != nil:
		return c.branches(k, "anyOf", path)
	case k["oneOf"] != nil:
		return c.branches(k, "oneOf", path)
	case k["enum"] != nil || k["const"] != nil:
		return c.constants(k, path)
	}
	types, err := k.types()
	meant := slices.DeleteFunc(slices.Clone(types), func(t string) bool {
		return !slices.ContainsFunc(implied[t], func(name string) bool { return k[name] != nil })
	})
	if k["type"] == nil && len(meant) > 0 {
		types = meant
	}
	for _, t := range types {
		var rule *Rule
		switch t {
		case "object":
			rule, err = c.object(k, path)
		case "array":
			rule, err = c.array(k, path)
		case "string":
			rule, err = k.text()
		case "number", "integer":
			rule, err = k.number(t == "integer")
		case "boolean":
			rule = anyOf("true", "false")
		case "null":
			rule = Literal("null")
		}
		if err != nil {
			break
		}
		rules = append(rules, rule)
	}
	return rules, err
}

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

func (k keywords) number(whole bool) (*Rule, error) {
	lower, errLower := k.bounds("minimum", "exclusiveMinimum")
	upper, errUpper := k.bounds("maximum", "exclusiveMaximum")
	switch err := cmp.Or(errLower, errUpper); {
	case err != nil:
		return nil, err
	case lower != nil || upper != nil:
		return bounded(lower, upper, whole), nil
	case whole:
		return anyInteger, nil
	}
	return anyNumber, nil
}

func (k keywords) text() (*Rule, error) {
	var expression, format string
	least, most, err := k.counts("Length")
	switch err := cmp.Or(err, k.read("pattern", &expression, "a string"), k.read("format", &format, "a string")); {
	case err != nil:
		return nil, err
	case format != "" && formats[format] == "":
		return nil, fmt.Errorf("the format %.40q cannot be enforced, as %q can: %w", format, slices.Sorted(maps.Keys(formats)), errors.ErrUnsupported)
	case format != "" && expression != "":
		return nil, fmt.Errorf("a format and a pattern cannot be enforced together: %w", errors.ErrUnsupported)
	case format != "":
		expression = "^(" + formats[format] + ")$"
	case expression == "":
		return Sequence(quote, Repeat(anyCharacter, least, most), quote), nil
	}
	rule, err := matching(expression, least, most)
	if err != nil {
		return nil, fmt.Errorf("the pattern %.60q: %w: %w", expression, err, errors.ErrUnsupported)
	}
	return Sequence(quote, rule, quote), nil
}

func (c *compiler) array(k keywords, path string) (*Rule, error) {
	least, most, err := k.counts("Items")
	prefix, errPrefix := k.schemas("prefixItems")
	if err := cmp.Or(err, errPrefix); err != nil {
		return nil, err
	}
	item, err := c.compile(k["items"], path+"/items")
	if err != nil {
		return nil, err
	}
	if most != Unbounded && most < least {
		return Choice(), nil
	}
	fixed := max(len(prefix), 1) // The first item has no comma before it.
	if most != Unbounded {
		fixed = min(fixed, most)
		most -= fixed
	}
	rest := Repeat(Sequence(Comma, item), max(least-fixed, 0), most)
	for i := fixed - 1; i >= 0; i-- {
		own := item
		if i < len(prefix) {
			if own, err = c.compile(prefix[i], fmt.Sprintf("%s/prefixItems/%d", path, i)); err != nil {
				return nil, err
			}
		}
		if rest = Sequence(own, rest); i > 0 {
			rest = Sequence(Comma, rest)
		}
		if i >= least {
			rest = optional(rest)
		}
	}
	return Sequence(Literal("["), rest, Literal("]")), nil
}

// object has only the properties that the schema names, unless it names none.
func (c *compiler) object(k keywords, path string) (*Rule, error) {
	var names []string
	members, err := k.properties()
	if err := cmp.Or(err, k.read("required", &names, "a list of names")); err != nil {
		return nil, err
	}
	other, err := c.compile(k["additionalProperties"], path+"/additionalProperties")
	if err != nil {
		return nil, err
	}
	required, named := map[string]bool{}, map[string]bool{}
	for _, m := range members {
		named[m.name] = true
	}
	for _, name := range names {
		if !named[name] && !required[name] {
			members = append(members, member{name, k["additionalProperties"]})
		}
		required[name] = true
	}
	if len(members) == 0 && (k["properties"] == nil || k["additionalProperties"] != nil) {
		pair := Sequence(anyString, Colon, other)
		return Sequence(Literal("{"), optional(Sequence(pair, Repeat(Sequence(Comma, pair), 0, Unbounded))), Literal("}")), nil
	}
	// These are the members from some one on: if none came before, and if one did.
	first, later := empty, empty
	for _, m := range slices.Backward(members) {
		value, err := c.compile(m.value, path+"/properties/"+m.name)
		if err != nil {
			return nil, err
		}
		with := Sequence(Literal(string(marshal(m.name))), Colon, value, later)
		if required[m.name] {
			first, later = with, Sequence(Comma, with)
		} else {
			first, later = Choice(with, first), Choice(Sequence(Comma, with), later)
		}
	}
	return Sequence(Literal("{"), first, Literal("}")), nil
}
