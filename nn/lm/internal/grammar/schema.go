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
