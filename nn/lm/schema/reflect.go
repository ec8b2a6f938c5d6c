package schema

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// For returns the schema of the JSON that encoding/json stores in a T.
//
// A struct's fields come in their order, and are required unless their json tag has omitempty or omitzero. A pointer may be null,
// and an integer stays within its type. These tags set the keywords of their names, and those for values apply to the elements of a slice:
//
//	Mood  string   `json:"mood" enum:"happy,sad" description:"of the writer"`
//	Stars int      `json:"stars" minimum:"1" maximum:"5"`
//	Tags  []string `json:"tags" maxItems:"3" pattern:"^[a-z]+$"`
//
// The others are minItems, minLength, maxLength, format, exclusiveMinimum and exclusiveMaximum.
func For[T any]() (*Schema, error) {
	d := describer{names: map[reflect.Type]string{}}
	root, err := d.describe(reflect.TypeFor[T](), "")
	if err != nil {
		return nil, fmt.Errorf("the schema of %v: %w", reflect.TypeFor[T](), err)
	}
	if d.definitions != nil {
		root = append(root, entry{"$defs", d.definitions})
	}
	text, err := json.Marshal(root)
	if err != nil {
		return nil, fmt.Errorf("the tags of %v: %w", reflect.TypeFor[T](), err)
	}
	return Parse(text)
}

// An object is one of JSON whose keys keep their order. Of two with one key, the later counts.
type object []entry

type entry struct {
	key   string
	value any
}

func (o object) MarshalJSON() ([]byte, error) {
	var members []string
	for i, e := range o {
		key, _ := json.Marshal(e.key) // A string cannot fail.
		value, err := json.Marshal(e.value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.key, err)
		}
		if !slices.ContainsFunc(o[i+1:], func(later entry) bool { return later.key == e.key }) {
			members = append(members, fmt.Sprintf("%s:%s", key, value))
		}
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

type describer struct {
	within      []reflect.Type          // the named types that are being described
	names       map[reflect.Type]string // of those that contain themselves
	definitions object
}

func (d *describer) describe(t reflect.Type, tag reflect.StructTag) (o object, err error) {
	if slices.Contains(d.within, t) && d.names[t] == "" {
		d.names[t] = fmt.Sprint("type", len(d.names))
	} else if d.names[t] == "" {
		if t.Name() != "" {
			d.within = append(d.within, t)
			defer func() { d.within = d.within[:len(d.within)-1] }()
		}
		if o, err = d.contents(t, tag); d.names[t] == "" {
			return o, err
		}
		d.definitions = append(d.definitions, entry{d.names[t], o})
	}
	return object{{"$ref", "#/$defs/" + d.names[t]}}, err
}

func (d *describer) contents(t reflect.Type, tag reflect.StructTag) (object, error) {
	typed := func(name string, more ...entry) (object, error) {
		return slices.Concat(object{{"type", name}}, more, valueKeywords(tag, name == "string")), nil
	}
	switch kind, pointer := t.Kind(), reflect.PointerTo(t); {
	case t == reflect.TypeFor[time.Time]():
		return typed("string", entry{"format", "date-time"})
	case t == reflect.TypeFor[json.Number]() || kind == reflect.Float64:
		return typed("number")
	case kind == reflect.Interface && t.NumMethod() == 0, pointer.Implements(reflect.TypeFor[json.Unmarshaler]()):
		return valueKeywords(tag, true), nil
	case kind == reflect.String || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return typed("string")
	case kind == reflect.Bool:
		return typed("boolean")
	case kind == reflect.Float32: // Without an exponent it cannot overflow.
		return typed("number", entry{"minimum", -1e15}, entry{"maximum", 1e15})
	case kind == reflect.Int64 || kind == reflect.Int && t.Bits() == 64:
		return typed("integer")
	case reflect.Zero(t).CanInt():
		return typed("integer", entry{"minimum", int64(-1) << (t.Bits() - 1)}, entry{"maximum", int64(1)<<(t.Bits()-1) - 1})
	case reflect.Zero(t).CanUint():
		return typed("integer", entry{"minimum", 0}, entry{"maximum", ^uint64(0) >> (64 - t.Bits())})
	case kind == reflect.Pointer:
		o, err := d.describe(t.Elem(), tag)
		return object{{"anyOf", []object{o, {{"type", "null"}}}}}, err
	case kind == reflect.Slice || kind == reflect.Array:
		items, err := d.describe(t.Elem(), tag)
		o := append(object{{"type", "array"}, {"items", items}}, numbers(tag, "minItems", "maxItems")...)
		if kind == reflect.Array {
			o = append(o, entry{"minItems", t.Len()}, entry{"maxItems", t.Len()})
		}
		return o, err
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		values, err := d.describe(t.Elem(), tag)
		return object{{"type", "object"}, {"additionalProperties", values}}, err
	case kind == reflect.Struct:
		properties, required, err := d.fields(t, nil)
		return object{{"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}}, err
	}
	return nil, fmt.Errorf("JSON has no %v: %w", t, errors.ErrUnsupported)
}

func numbers(tag reflect.StructTag, keys ...string) (o object) {
	for _, key := range keys {
		if value, ok := tag.Lookup(key); ok {
			o = append(o, entry{key, json.Number(value)})
		}
	}
	return o
}

func valueKeywords(tag reflect.StructTag, text bool) object {
	o := numbers(tag, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength")
	for _, key := range []string{"pattern", "format"} {
		if value, ok := tag.Lookup(key); ok {
			o = append(o, entry{key, value})
		}
	}
	if list, ok := tag.Lookup("enum"); ok {
		var values []any
		for value := range strings.SplitSeq(list, ",") {
			if value = strings.TrimSpace(value); text {
				values = append(values, value)
			} else {
				values = append(values, json.RawMessage(value))
			}
		}
		o = append(o, entry{"enum", values})
	}
	return o
}

// fields returns the properties of a struct, with those of the structs that it embeds unless its own hide them.
func (d *describer) fields(t reflect.Type, outer []reflect.Type) (properties object, required []string, err error) {
	required, own := []string{}, map[string]bool{}
	has := func(name string) func(entry) bool { return func(e entry) bool { return e.key == name } }
	for f := range t.Fields() {
		name, flags, _ := strings.Cut(f.Tag.Get("json"), ",")
		options, inner := strings.Split(flags, ","), f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case f.Tag.Get("json") == "-" || !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
		case slices.Contains(options, "string"):
			return nil, nil, fmt.Errorf("the field %s has the option string: %w", f.Name, errors.ErrUnsupported)
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			if slices.Contains(outer, inner) {
				continue
			}
			more, needed, err := d.fields(inner, append(outer, t))
			if err != nil {
				return nil, nil, err
			}
			for _, e := range more {
				if !own[e.key] && slices.ContainsFunc(properties, has(e.key)) {
					return nil, nil, fmt.Errorf("two embedded structs have a field %q", e.key)
				} else if own[e.key] {
					continue
				}
				if properties = append(properties, e); slices.Contains(needed, e.key) {
					required = append(required, e.key)
				}
			}
		default:
			o, err := d.describe(f.Type, f.Tag)
			if err != nil {
				return nil, nil, fmt.Errorf("the field %s: %w", f.Name, err)
			}
			if description, ok := f.Tag.Lookup("description"); ok {
				o = append(o, entry{"description", description})
			}
			if name == "" {
				name = f.Name
			}
			own[name], properties = true, append(properties, entry{name, o})
			required = slices.DeleteFunc(required, func(other string) bool { return other == name })
			if !slices.Contains(options, "omitempty") && !slices.Contains(options, "omitzero") {
				required = append(required, name)
			}
		}
	}
	return properties, required, nil
}
