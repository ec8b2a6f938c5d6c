package nn

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/weft-ml/weft/ops"
)

var (
	varType       = reflect.TypeFor[*ops.Var]()
	tensorType    = reflect.TypeFor[*ops.Tensor]()
	deviceType    = reflect.TypeFor[*ops.Device]()
	rngType       = reflect.TypeFor[*ops.RNG]()
	parameterType = reflect.TypeFor[Parameter]()
	modeType      = reflect.TypeFor[Mode]()
	statefulType  = reflect.TypeFor[Stateful]()
)

// A member is one of the values in a struct, slice, array or map.
type member struct {
	value  reflect.Value
	name   string // in a state dict; empty if it is inline
	buffer bool
	hidden string        // the Go name of the field, if it is unexported
	key    reflect.Value // in a map
}

// members lists what v holds directly, less the fields that a tag leaves out.
func members(v reflect.Value) iter.Seq[member] {
	return func(yield func(member) bool) {
		switch v.Kind() {
		case reflect.Struct:
			for i := range v.NumField() {
				if m, ok := field(v, i); ok && !yield(m) {
					return
				}
			}
		case reflect.Slice, reflect.Array:
			for i := range v.Len() {
				if !yield(member{value: v.Index(i), name: strconv.Itoa(i)}) {
					return
				}
			}
		case reflect.Map:
			var all []member
			for key, value := range v.Seq2() {
				all = append(all, member{value: value, name: fmt.Sprint(key), key: key})
			}
			slices.SortFunc(all, func(a, b member) int { return cmp.Compare(a.name, b.name) })
			slices.Values(all)(yield)
		}
	}
}

func field(v reflect.Value, i int) (m member, ok bool) {
	f := v.Type().Field(i)
	tag := f.Tag.Get("weft")
	if tag == "-" {
		return m, false
	}
	name, flag, _ := strings.Cut(tag, ",")
	if flag != "" && flag != "buffer" && flag != "inline" {
		panic(mistake("nn", fmt.Sprintf("the tag of %v.%s has %q, which is neither buffer nor inline", v.Type(), f.Name, flag)))
	}
	m = member{value: v.Field(i), name: name, buffer: flag == "buffer"}
	if name == "" && flag != "inline" && (!f.Anonymous || f.Type == varType) {
		m.name = snakeCase(f.Name)
	}
	if !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
		m.hidden = v.Type().String() + "." + f.Name
	}
	return m, true
}

// snakeCase turns LMHead into lm_head, and FC1 into fc1.
func snakeCase(name string) string {
	var b strings.Builder
	letters := []rune(name)
	for i, r := range letters {
		if i > 0 && unicode.IsUpper(r) && letters[i-1] != '_' &&
			(unicode.IsLower(letters[i-1]) || i+1 < len(letters) && unicode.IsLower(letters[i+1])) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}

func joinNames(outer, inner string) string {
	if outer == "" || inner == "" {
		return outer + inner
	}
	return outer + "." + inner
}

// opaque reports whether there is nothing to find within a value of type t.
func opaque(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return t.Elem().PkgPath() == varType.Elem().PkgPath()
	case reflect.Slice, reflect.Array, reflect.Map:
		// A container that has no name cannot contain itself.
		e := t.Elem()
		return e.Kind() < reflect.Array || e.Kind() == reflect.String || e.Name() == "" && e.Kind() != reflect.Pointer && opaque(e)
	}
	return t.Kind() != reflect.Struct && t.Kind() != reflect.Interface
}

// An identity tells apart the pointers, maps and slices through which a model may refer to itself.
type identity struct {
	kind    reflect.Type
	address uintptr
	length  int
}

func identify(v reflect.Value) (id identity, ok bool) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Map:
		return identity{v.Type(), v.Pointer(), 0}, true
	case reflect.Slice:
		return identity{v.Type(), v.Pointer(), v.Len()}, true
	}
	return id, false
}

// A place is a value within a model.
type place struct {
	member
	path  string
	owner string // the path of what holds it
	depth int
	loose bool // whether only maps and slices lead to it, and so no layer
}

// explore calls visit for each value within model, outermost first, but does not look inside a
// [Stateful]. What the model holds twice is visited under both names, as in PyTorch.
func explore(op string, model any, visit func(place)) {
	within, listed := map[identity]bool{}, map[string]bool{}
	var enter func(p place)
	enter = func(p place) {
		v := p.value
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return
		}
		if id, ok := identify(v); ok {
			if within[id] {
				return
			}
			within[id] = true
			defer delete(within, id)
		}
		if p.hidden == "" && v.Kind() != reflect.Interface {
			visit(p)
		}
		switch {
		case p.hidden != "":
			if holds(v, within, varType, modeType) {
				panic(mistake(op, "the field "+p.hidden+" is unexported, so the layers in it cannot be reached; "+
					"export it, or tag it `weft:\"-\"` if it is no part of the model"))
			}
		case opaque(v.Type()) || v.Kind() != reflect.Interface && v.Type().Implements(statefulType):
		case v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface:
			p.value = v.Elem()
			enter(p)
		case v.Type() == parameterType && v.CanInterface(): // A list of them is a model too, with the names that they bring.
			parameter, position := v.Interface().(Parameter), p.path
			for _, name := range append([]string{parameter.Name}, parameter.Aliases...) {
				if p.path = joinNames(p.owner, name); listed[p.path] { // The lists of several models were joined.
					p.path = joinNames(position, name)
				}
				p.value, listed[p.path] = reflect.ValueOf(parameter.Var), true
				enter(p)
			}
		default:
			for m := range members(v) {
				m.buffer = m.buffer || p.buffer
				enter(place{m, joinNames(p.path, m.name), p.path, p.depth + min(len(m.name), 1), p.loose && v.Kind() != reflect.Struct})
			}
		}
	}
	enter(place{member: member{value: reflect.ValueOf(model)}, loose: true})
}

// holds reports whether a value of one of the types can be reached from v without passing through
// any of avoid.
func holds(v reflect.Value, avoid map[identity]bool, types ...reflect.Type) bool {
	seen := map[identity]bool{}
	var search func(v reflect.Value, first bool) bool
	search = func(v reflect.Value, first bool) bool {
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return false
		}
		if slices.Contains(types, v.Type()) {
			return true
		}
		id, ok := identify(v)
		if opaque(v.Type()) || ok && (seen[id] || avoid[id] && !first) {
			return false
		}
		seen[id] = true
		if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
			return search(v.Elem(), false)
		}
		for m := range members(v) {
			if (m.hidden == "" || m.value.Type() != funcType) && search(m.value, false) { // No view can replace a hidden Func.
				return true
			}
		}
		return false
	}
	return search(v, true)
}
