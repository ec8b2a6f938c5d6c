package nn

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// Watch returns a view of model in which each result of the named layer's Forward goes through f, as with PyTorch's
// register_forward_hook. It may keep the tensor, to read it or to take a gradient by it, and returns that or another in its place.
//
// The name is as in a state dict, such as "blocks.0.norm". It is that of anything in a [Sequence] or another field of
// type [Layer], or of a [Linear], [Embedding], [Conv], [LayerNorm], [RMSNorm], [GroupNorm] or [BatchNorm]. Go cannot
// intercept a call of any other type, so then Watch panics: name the last of those layers within it.
func Watch[M any](model M, name string, f func(y *ops.Tensor) *ops.Tensor) M {
	explore("Watch", model, func(place) {}) // It refuses what cannot be reached.
	view, found := watch(reflect.ValueOf(&model).Elem(), name, f)
	if !found || f == nil {
		panic(mistake("Watch", fmt.Sprintf("it needs a function, and %q to name a field of type nn.Layer or a layer with weights from package nn", name)))
	}
	return view.Interface().(M)
}

// A hook is the functions that watch a layer, or nil. It is a pointer so that layers can be compared.
type hook struct {
	earlier *hook
	f       func(*ops.Tensor) *ops.Tensor
}

func (h *hook) apply(y *ops.Tensor) *ops.Tensor {
	if h == nil {
		return y
	}
	return h.f(h.earlier.apply(y))
}

// watched is a layer of any type with a hook.
type watched struct {
	Layer Layer `weft:",inline"`
	hook  *hook
}

func (w *watched) Forward(x *ops.Tensor) *ops.Tensor { return w.hook.apply(w.Layer.Forward(x)) }

// hookOf returns the field for a hook in a pointer to a layer, or nil.
func hookOf(layer any) **hook {
	switch l := layer.(type) {
	case *Linear:
		return &l.hook
	case *Embedding:
		return &l.hook
	case *Conv:
		return &l.hook
	case *LayerNorm:
		return &l.hook
	case *RMSNorm:
		return &l.hook
	case *GroupNorm:
		return &l.hook
	case *BatchNorm:
		return &l.hook
	case *watched:
		return &l.hook
	}
	return nil
}

// watch returns a copy of v whose layer at path has f as a hook, if there is one. What is not on the way there is shared.
func watch(v reflect.Value, path string, f func(*ops.Tensor) *ops.Tensor) (_ reflect.Value, found bool) {
	if opaque(v.Type()) || v.IsZero() && v.Kind() != reflect.Struct {
		return v, false
	}
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		inner, found := watch(v.Elem(), path, f)
		switch {
		case found && v.Kind() == reflect.Pointer:
			return inner.Addr(), true
		case found:
			c.Set(inner)
		case path == "" && v.Type() == reflect.TypeFor[Layer]():
			c.Set(reflect.ValueOf(&watched{v.Interface().(Layer), &hook{f: f}}))
		default:
			return v, false
		}
		return c, true
	case reflect.Slice:
		c.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
	case reflect.Map:
		c.Set(reflect.MakeMap(v.Type()))
		for key, value := range v.Seq2() {
			c.SetMapIndex(key, value)
		}
	}
	return c, watchWithin(c, path, f)
}

// watchWithin is watch for a struct or a container that is a copy already, which it changes.
func watchWithin(v reflect.Value, path string, f func(*ops.Tensor) *ops.Tensor) bool {
	if path == "" {
		h := hookOf(v.Addr().Interface())
		if h != nil {
			*h = &hook{*h, f}
		}
		return h != nil
	}
	for m := range members(v) {
		rest, named := strings.CutPrefix(path+".", m.name+".")
		if rest = strings.TrimSuffix(rest, "."); m.hidden != "" || !named && m.name != "" {
			continue
		}
		if !m.value.CanInterface() { // An embedded struct of an unexported type can be set only field by field.
			if rest != "" && watchWithin(m.value, rest, f) {
				return true
			}
			continue
		}
		switch inner, found := watch(m.value, rest, f); {
		case !found:
			continue
		case m.key.IsValid():
			v.SetMapIndex(m.key, inner)
		default:
			m.value.Set(inner)
		}
		return true
	}
	return false
}
