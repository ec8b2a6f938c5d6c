package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// keywords are a schema's, with their values as they were written. Those that only describe are left out.
type keywords map[string]json.RawMessage

var (
	enforced = strings.Fields(`type enum const $ref anyOf oneOf allOf properties required additionalProperties items prefixItems
		minItems maxItems minLength maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum`)
	annotations = strings.Fields(`$schema $comment $defs definitions title description default examples example deprecated
		readOnly writeOnly discriminator contentMediaType contentEncoding`)

	// vacuous has the value with which a keyword asks for nothing.
	vacuous = map[string]string{
		"uniqueItems": "false", "minProperties": "0", "nullable": "false", "items": "true",
		"propertyNames": `{"type":"string"}`,
	}
	allTypes = []string{"object", "array", "string", "number", "integer", "boolean", "null"}
)

// readKeywords takes compact JSON.
func readKeywords(text json.RawMessage, root bool) (keywords, error) {
	k := keywords{}
	switch {
	case string(text) == "true":
		return k, nil
	case string(text) == "false":
		return keywords{"enum": []byte("[]")}, nil
	case text[0] != '{' || json.Unmarshal(text, &k) != nil:
		return nil, fmt.Errorf("a schema is an object, true or false, not %.40s", text)
	}
	for _, name := range slices.Sorted(maps.Keys(k)) {
		switch {
		case slices.Contains(annotations, name), strings.HasPrefix(name, "x-"), name == "$id" && root, string(k[name]) == vacuous[name]:
			delete(k, name)
		case !slices.Contains(enforced, name):
			return nil, fmt.Errorf("the keyword %.40q cannot be enforced: %w", name, errors.ErrUnsupported)
		}
	}
	return k, nil
}

// read stores a keyword's value, if it has one.
func (k keywords) read(name string, value any, wanted string) error {
	if text := k[name]; text != nil && (string(text) == "null" || json.Unmarshal(text, value) != nil) {
		return fmt.Errorf("%s is %.40s, and must be %s", name, text, wanted)
	}
	return nil
}

func (k keywords) schemas(name string) (list []json.RawMessage, err error) {
	err = k.read(name, &list, "a list of schemas")
	return list, err
}

// counts returns the values of a pair such as minItems and maxItems.
func (k keywords) counts(of string) (least, most int, err error) {
	pair := [2]float64{0, Unbounded}
	for i, name := range []string{"min" + of, "max" + of} {
		if k.read(name, &pair[i], "") != nil || k[name] != nil && (pair[i] < 0 || pair[i] != float64(int64(pair[i]))) {
			return 0, 0, fmt.Errorf("%s is %.40s, and must be a whole number of 0 or more", name, k[name])
		}
	}
	return int(min(pair[0], longest)), int(min(pair[1], longest)), nil
}

// bounds returns those of a keyword such as minimum, and of its exclusive twin.
func (k keywords) bounds(inclusive, exclusive string) (all []bound, err error) {
	for _, name := range []string{inclusive, exclusive} {
		if k[name] == nil {
			continue
		}
		x, err := strconv.ParseFloat(string(k[name]), 64)
		if err != nil || len(k[name]) > 64 {
			return nil, fmt.Errorf("%s is %.40s, and must be a number", name, k[name])
		}
		value := new(big.Rat)
		if x != 0 { // whose exponent is of any size
			value.SetString(string(k[name]))
		}
		all = append(all, bound{value, name == exclusive})
	}
	return all, nil
}

// implied has the keywords that show which type is meant, in a schema that names none.
var implied = map[string][]string{
	"object": {"properties", "required", "additionalProperties"}, "array": {"items", "prefixItems", "minItems", "maxItems"},
	"string": {"minLength", "maxLength", "pattern", "format"}, "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"},
}

// types returns those that the keyword names, in which number brings integer with it, or all if it is absent.
func (k keywords) types() ([]string, error) {
	names := allTypes
	if text := k["type"]; text != nil {
		if text[0] != '[' {
			text = fmt.Appendf(nil, "[%s]", text)
		}
		if names = nil; json.Unmarshal(text, &names) != nil || slices.ContainsFunc(names, func(t string) bool { return !slices.Contains(allTypes, t) }) {
			return nil, fmt.Errorf("type is %.40s, and must be some of %q", k["type"], allTypes)
		}
	}
	return slices.DeleteFunc(slices.Clone(allTypes), func(t string) bool {
		return !slices.Contains(names, t) && (t != "integer" || !slices.Contains(names, "number"))
	}), nil
}

// A member is a key of an object, with its value.
type member struct {
	name  string
	value json.RawMessage
}

// properties returns them in the order in which they were written.
func (k keywords) properties() (all []member, err error) {
	var values map[string]json.RawMessage
	if err := k.read("properties", &values, "an object"); err != nil || values == nil {
		return nil, err
	}
	d := json.NewDecoder(bytes.NewReader(k["properties"]))
	_, _ = d.Token() // It has just been parsed.
	for d.More() {
		name, _ := d.Token()
		_ = d.Decode(new(json.RawMessage))
		if value := values[name.(string)]; value != nil {
			all = append(all, member{name.(string), value})
			delete(values, name.(string))
		}
	}
	return all, nil
}

func marshal(value any) json.RawMessage {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	_ = e.Encode(value) // It is made of what was parsed.
	return bytes.TrimSpace(text.Bytes())
}

func both(a, b json.RawMessage) json.RawMessage { return fmt.Appendf(nil, `{"allOf":[%s,%s]}`, a, b) }

// merge adds the keywords of other to k, which then has the values that both had.
func (k keywords) merge(other keywords) error {
	if err := k.mergeProperties(other); err != nil {
		return err
	}
	if string(k["prefixItems"]) != string(other["prefixItems"]) && (k["items"] != nil && other["prefixItems"] != nil || other["items"] != nil && k["prefixItems"] != nil) {
		return fmt.Errorf("items and prefixItems of different schemas cannot be enforced together: %w", errors.ErrUnsupported)
	}
	for _, name := range slices.Sorted(maps.Keys(other)) {
		a, b := k[name], other[name]
		x, errA := strconv.ParseFloat(string(a), 64)
		y, errB := strconv.ParseFloat(string(b), 64)
		limit := strings.ToLower(strings.TrimPrefix(name, "exclusive"))[:3]
		switch {
		case name == "properties":
		case a == nil || bytes.Equal(a, b):
			k[name] = b
		case (limit == "min" || limit == "max") && errA == nil && errB == nil:
			if y > x == (limit == "min") {
				k[name] = b
			}
		case name == "items" || name == "additionalProperties":
			k[name] = both(a, b)
		case name == "type":
			own, errA := k.types()
			others, errB := other.types()
			if err := errors.Join(errA, errB); err != nil {
				return err
			}
			k[name] = marshal(slices.DeleteFunc(own, func(t string) bool { return !slices.Contains(others, t) }))
		case name == "required" || name == "enum":
			var own, others []json.RawMessage
			if err := errors.Join(k.read(name, &own, "a list"), other.read(name, &others, "a list")); err != nil {
				return err
			}
			if k[name] = marshal(append(own, others...)); name == "enum" {
				k[name] = marshal(slices.DeleteFunc(own, func(v json.RawMessage) bool { return !contains(others, v) }))
			}
		default:
			return fmt.Errorf("two values of %s cannot be enforced together: %w", name, errors.ErrUnsupported)
		}
	}
	return nil
}

func contains(values []json.RawMessage, v json.RawMessage) bool {
	return slices.ContainsFunc(values, func(other json.RawMessage) bool { return bytes.Equal(other, v) })
}

// mergeProperties holds each property to both schemas. One that does not name it has its additionalProperties for it.
func (k keywords) mergeProperties(other keywords) error {
	own, errA := k.properties()
	others, errB := other.properties()
	if err := errors.Join(errA, errB); err != nil || own == nil && others == nil {
		return err
	}
	pairs, names := map[string][2]json.RawMessage{}, []string(nil)
	for side, members := range [][]member{own, others} {
		for _, m := range members {
			pair, known := pairs[m.name]
			if !known {
				pair, names = [2]json.RawMessage{k["additionalProperties"], other["additionalProperties"]}, append(names, m.name)
			}
			pair[side] = m.value
			pairs[m.name] = pair
		}
	}
	var members [][]byte
	for _, name := range names {
		value := slices.Concat(pairs[name][0], pairs[name][1])
		if pair := pairs[name]; pair[0] != nil && pair[1] != nil {
			value = both(pair[0], pair[1])
		}
		members = append(members, fmt.Appendf(nil, "%s:%s", marshal(name), value))
	}
	k["properties"] = fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
	return nil
}
