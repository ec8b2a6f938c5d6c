package ops

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"weak"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A HostOp is an operation that a Go function computes, for [Host].
type HostOp struct {
	Name string // for errors

	// Results is the shape rule. For each result it returns a tensor of that type and shape, such as an input or
	// [Zeros], which is never evaluated. Without it there is one result, like the first input.
	Results func(in []*Tensor) []*Tensor

	// Run computes the results from copies of the inputs, which it may change. It returns arrays of the
	// results' shapes, which are cast to their types. It is called during an evaluation, so it must not use the
	// device. It may be called more than once, on any goroutine, and must give the same results each time.
	Run func(in []array.Array) ([]array.Array, error)

	// Gradient is given the gradient g by out[result], and returns that result's share of the gradient of each
	// input, or nil for none. If it builds them from g, in and out, they have the right gradients themselves.
	// Without it, a gradient through the operation is an error.
	Gradient func(result int, g *Tensor, in, out []*Tensor) []*Tensor
}

// Host returns the results of op. They are as lazy as any tensor: op.Run is a step of the plan that needs them,
// and another function compiles no other plan. If it returns an error or panics, that is the error of the evaluation,
// which then writes no Var.
//
// On a GPU the step waits for its inputs and copies them to the host and back. [Stats] counts it as a fallback.
func Host(op HostOp, inputs ...Value) []*Tensor {
	if op.Name == "" || op.Run == nil || len(inputs) == 0 {
		panic(mistake("Host").because("an operation needs a Name, a Run and an input"))
	}
	in, c := make([]*Tensor, len(inputs)), &hostCall{name: op.Name, run: op.Run, site: callsite.Here()}
	for i, x := range inputs {
		in[i] = required(op.Name, x)
		c.in = append(c.in, in[i].outline())
	}
	like := in[:1]
	if op.Results != nil {
		like = op.Results(slices.Clone(in))
	}
	attr := []int{graph.Host, int(I64), 1} // The first result is the status word.
	for _, y := range like {
		c.out, attr = append(c.out, required(op.Name, y).outline()), append(attr, int(y.dtype), y.Numel())
	}
	d := in[0].dev
	number := d.operand(op.Name, I64, d.hosts.add(c))
	all := node(lazy.Op{Name: op.Name, Kind: graph.Kernel, DType: I64, Attr: attr, Note: c}, nil, append(slices.Clip(in), number)...)
	status, out := all.field(0, I64, nil), make([]*Tensor, len(like))
	for i, y := range like {
		out[i] = all.field(1+i, y.dtype, []int{y.Numel()}).reshape(y.shape).as(op.Name, lazy.Checked, nil, status)
		if !y.dtype.IsFloat() {
			continue
		}
		out[i] = WithGradient(op.Name, out[i], func(g *Tensor) []*Tensor {
			if op.Gradient == nil {
				panic(mistake(op.Name, in...).because("the operation has no gradient; Detach its result"))
			}
			return op.Gradient(i, g, slices.Clone(in), slices.Clone(out))
		}, in...)
	}
	return slices.Clone(out)
}

// outline returns an array of t's type and shape that has no data.
func (t *Tensor) outline() array.Array {
	return array.Array{DType: array.DType(t.dtype), Shape: t.shape}
}

// A hostCall is one call of Host. Its node keeps it alive.
type hostCall struct {
	name    string
	site    *callsite.Site
	run     func([]array.Array) ([]array.Array, error)
	in, out []array.Array // outlines
}

func (c *hostCall) compute(in, out [][]byte) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	arrays := slices.Clone(c.in)
	for i := range arrays {
		arrays[i].Shape, arrays[i].Data = slices.Clone(arrays[i].Shape), in[i]
	}
	results, err := c.run(arrays)
	if err != nil {
		return err
	}
	if len(results) != len(out) {
		return fmt.Errorf("the function gave %d results instead of %d", len(results), len(out))
	}
	for i, a := range results {
		if a, err = a.Widen(); err != nil {
			return fmt.Errorf("result %d: %w", i, err)
		}
		if a.Check() != nil || !slices.Equal(a.Shape, c.out[i].Shape) {
			return fmt.Errorf("result %d is %v in %d bytes, and not of shape %v", i, a, len(a.Data), c.out[i].Shape)
		}
		convertAll(c.out[i].DType.Tensor(), out[i], a.DType.Tensor(), a.Data)
	}
	return nil
}

// The status word of a device's nth failed call is lastHostWord - n. So an evaluation reports the first of its calls to fail,
// unless an index was out of range, and not a NaN that came of it.
const (
	hostShift    = originShift - 1
	lastHostWord = 1<<originShift - 1
	keptFailures = 1024
)

// hostCalls lets plans find calls by number, which is an argument, and status words their errors.
type hostCalls struct {
	mu            sync.Mutex
	calls         map[int]weak.Pointer[hostCall]
	failures      map[int]error // the latest
	added, failed int
}

func (h *hostCalls) add(c *hostCall) (number int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.added++; h.calls == nil {
		h.calls, h.failures = map[int]weak.Pointer[hostCall]{}, map[int]error{}
	}
	h.calls[h.added] = weak.Make(c)
	runtime.AddCleanup(c, h.remove, h.added)
	return h.added
}

func (h *hostCalls) remove(number int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.calls, number)
}

// run makes the call whose number is the last of in, and writes its status word to the first of out.
func (h *hostCalls) run(in, out [][]byte) {
	h.mu.Lock()
	c := h.calls[int(binary.LittleEndian.Uint64(in[len(in)-1]))].Value()
	h.mu.Unlock()
	err := c.compute(in, out[1:])
	if err == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failed++
	h.failures[h.failed] = fmt.Errorf("%v%s: %w", c.site.Line(), c.name, err)
	delete(h.failures, h.failed-keptFailures)
	binary.LittleEndian.PutUint64(out[0], uint64(lastHostWord-h.failed))
}

func (h *hostCalls) explain(word int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.failures[lastHostWord-word]; err != nil {
		return err
	}
	return errors.New("an operation on the host failed, and too many have failed since to say which")
}
