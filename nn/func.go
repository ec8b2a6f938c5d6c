package nn

import (
	"reflect"
	"unsafe"

	"github.com/weft-ml/weft/internal/bridge"
	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// A Func is a Layer without parameters. What it captures is no part of the model, so it is an error of Minimize
// if the loss has a gradient by a Var that a Func of the model reads and the model lacks. Make a struct for
// layers, or Detach the result of what is to stay as it is.
type Func func(x *ops.Tensor) *ops.Tensor

// Forward returns f(x).
func (f Func) Forward(x *ops.Tensor) *ops.Tensor {
	if x == nil {
		return f(x)
	}
	since := trail.Now(x.Device())
	y := f(x)
	if y != nil {
		if y.Device() != x.Device() {
			since = 0 // All of y's history is f's, as none crosses devices.
		}
		trail.MarkReads(y, since, f.closure())
	}
	return y
}

// closure tells f from other Funcs, even from those of the same code, which reflect cannot.
func (f Func) closure() unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&f)) }

func init() { bridge.Funcs = funcsOf }

// funcsOf returns the names of model's Funcs by the reader that each marks reads with, and all of model's Vars.
func funcsOf(model any) (funcs map[any]string, vars map[*ops.Var]bool) {
	funcs, vars = map[any]string{}, map[*ops.Var]bool{}
	var note func(path string, x any)
	note = func(path string, x any) {
		switch x := x.(type) {
		case *ops.Var:
			vars[x] = true
		case Func:
			funcs[x.closure()] = path
		case Sequence: // of an unexported field, which explore does not enter
			for _, layer := range x {
				note(path, layer)
			}
		}
	}
	explore("Parameters", model, func(p place) {
		if !p.value.CanInterface() {
			return
		}
		if note(p.path, p.value.Interface()); p.value.Kind() != reflect.Struct {
			return
		}
		addressable := reflect.New(p.value.Type()).Elem()
		addressable.Set(p.value)
		for m := range members(addressable) {
			if m.hidden != "" {
				note(joinNames(p.path, m.name), reflect.NewAt(m.value.Type(), m.value.Addr().UnsafePointer()).Elem().Interface())
			}
		}
	})
	return funcs, vars
}
