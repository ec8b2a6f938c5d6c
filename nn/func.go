package nn

import (
	"fmt"
	"reflect"
	"runtime"
	"sync"
	"unsafe"
	"weak"

	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// A Func is a Layer without parameters. What it captures is no part of the model, so it is an error of Minimize
// if the loss has a gradient by a Var that a Func of the model reads and the model lacks. Make a struct for
// layers, or Detach the result of what is to stay as it is. In a view from [Eval], it is an error to run a Dropout
// or a BatchNorm that is training.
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

var funcType = reflect.TypeFor[Func]()

// A guard is a Func of a view in evaluation.
type guard struct{ original Func }

func (g guard) forward(x *ops.Tensor) *ops.Tensor {
	if x == nil {
		return g.original(x)
	}
	y, layer := trail.FindTraining(g.original, x)
	if layer != "" {
		panic(mistake("Func", fmt.Sprintf("an nn.Func of a model in evaluation runs a %s that is still training, since nn.Eval cannot "+
			"change what a closure holds; put the layer in an exported field of a struct, and call it from that struct's Forward", layer)))
	}
	return y
}

// guards has each live guard by a weak pointer to its closure, from which Go has no way back.
var guards sync.Map

func (f Func) guarded() Func {
	if f == nil || f.isGuarded() {
		return f
	}
	g := guard{f}
	f = g.forward
	key := weak.Make((*byte)(f.closure()))
	guards.Store(key, g)
	runtime.AddCleanup((*byte)(f.closure()), guards.Delete, any(key))
	return f
}

func (f Func) isGuarded() bool {
	return reflect.ValueOf(f).Pointer() == reflect.ValueOf(guard{}.forward).Pointer()
}

func (f Func) unguarded() Func {
	if !f.isGuarded() {
		return f
	}
	g, _ := guards.Load(weak.Make((*byte)(f.closure())))
	runtime.KeepAlive(f)
	return g.(guard).original
}

// A CaptureCheck finds the layers that a model's [Func]s hide from it. Minimize has one; a loop that finds its
// own gradients can check each loss likewise. It is for one goroutine at a time.
type CaptureCheck struct {
	funcs   map[any]string // their names, by the reader that each marks reads with
	vars    map[*ops.Var]bool
	checked uint64 // the time of the last loss that had none
}

// NewCaptureCheck returns the check for the Funcs and Vars that model has now.
func NewCaptureCheck(model any) *CaptureCheck {
	c := &CaptureCheck{funcs: map[any]string{}, vars: map[*ops.Var]bool{}}
	explore("NewCaptureCheck", model, func(p place) {
		if !p.value.CanInterface() {
			return
		}
		c.note(p.path, p.value.Interface())
		if p.value.Kind() != reflect.Struct {
			return
		}
		addressable := reflect.New(p.value.Type()).Elem()
		addressable.Set(p.value)
		for m := range members(addressable) {
			if m.hidden != "" { // An unexported field may hold a Func, and explore does not show it.
				c.note(joinNames(p.path, m.name), reflect.NewAt(m.value.Type(), m.value.Addr().UnsafePointer()).Elem().Interface())
			}
		}
	})
	return c
}

func (c *CaptureCheck) note(path string, x any) {
	switch x := x.(type) {
	case *ops.Var:
		c.vars[x] = true
	case Func:
		c.funcs[x.closure()] = path
	case Sequence: // of an unexported field
		for _, layer := range x {
			c.note(path, layer)
		}
	}
}

// Check returns an [*ops.Error] if loss has a gradient by a Var that one of the Funcs read and the model lacks.
func (c *CaptureCheck) Check(loss *ops.Tensor) error {
	if len(c.funcs) == 0 {
		return nil
	}
	var suspects []ops.Value
	var readers []string
	trail.MarkedReads(loss, c.checked, func(v *ops.Var, reader any) {
		if name, ours := c.funcs[reader]; ours && !c.vars[v] {
			suspects, readers = append(suspects, v), append(readers, name)
		}
	})
	if len(suspects) > 0 {
		for i, g := range ops.Pullback(loss, ops.OnesLike(loss), suspects...) {
			if g != nil {
				return mistake("Func", fmt.Sprintf("the model's nn.Func %q reads %v, which the model lacks, so it would be "+
					"neither trained nor saved; put its layer in a struct's exported field, or Detach its result to keep it fixed", readers[i], suspects[i]))
			}
		}
	}
	c.checked = trail.Now(loss.Device())
	return nil
}
