package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// farthest is the greatest size that is tried for an axis, unless the caller gives another.
const farthest = 1 << 17

// at returns the graph for the given sizes of the axes that vary.
func (f *Function) at(sizes map[string]int) (*flat, error) {
	var in, out []*ops.Tensor
	for _, p := range f.Inputs {
		shape := make([]int, len(p.Shape))
		for i, d := range p.Shape {
			shape[i] = cmp.Or(sizes[d.Name], d.Size)
		}
		in = append(in, trace.Placeholder(f.Device, operator.Carrier(p.Type), shape))
	}
	if err := ops.Try(func() { out = f.Forward(slices.Clone(in)...) }); err != nil {
		return nil, err
	}
	if len(out) != len(f.Outputs) || slices.Contains(out, nil) {
		fail("the function must give a tensor for each of the outputs %q", f.Outputs)
	}
	return flatten(sizes, in, out), nil
}

// attempt is at for sizes that the user never gave, which a function may refuse by any panic, as by slicing a table that is too short.
func (f *Function) attempt(sizes map[string]int) (t *flat, err error) {
	defer func() {
		r := recover()
		if _, own := r.(failure); own {
			panic(r)
		} else if r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	return f.at(sizes)
}

// A prober collects the traces of a function.
type prober struct {
	*Function
	base   map[string]int
	traces []*flat // the first is that of base
	small  []*flat // at less than base, where an axis within the graph may have shrunk to 1 and so have other operations
}

// probe returns the aligned traces of the function for the example and, if any axes vary, for other sizes of those. A size that the
// function refuses is passed over.
func (f *Function) probe() *flat {
	p := &prober{Function: f, base: map[string]int{}}
	for _, in := range f.Inputs {
		for _, d := range in.Shape {
			if d.Name != "" {
				p.base[d.Name] = max(d.Size, 2) // Size 1 broadcasts, and so is not like the others.
			}
		}
	}
	if len(p.base) > 0 {
		defer trace.Generalise(f.Device)()
	}
	first, err := f.at(p.base)
	if mistake, ok := errors.AsType[*ops.Error](err); ok && mistake.Op == "Scan" {
		fail("%w; if this is a layer in training mode, export nn.Eval of the model", err)
	} else if err != nil {
		fail("%w", err)
	}
	p.traces = []*flat{first}
	names, valid := slices.Sorted(maps.Keys(p.base)), map[string][]int{}
	for _, name := range names {
		valid[name] = p.vary(name)
	}
	const mixtures = 8
	rng := rand.New(rand.NewPCG(1, 1))
	for range mixtures * min(len(names)/2, 1) {
		sizes := map[string]int{}
		for _, name := range names {
			sizes[name] = valid[name][rng.IntN(len(valid[name]))]
		}
		if t, err := f.attempt(sizes); err == nil {
			p.traces = append(p.traces, t)
		}
	}
	return align(p.traces, p.small)
}

// vary traces other sizes of one axis, and returns those near the example's that the function takes.
func (p *prober) vary(name string) (near []int) {
	n, most := p.base[name], cmp.Or(p.Greatest[name], max(farthest, 4*p.base[name]))
	taken := map[int]bool{n: true}
	var refusal error
	var unlike bool // whether a trace has much more in it than the first, so that align will refuse it and larger sizes would only take long
	try := func(size int) bool {
		if _, tried := taken[size]; tried || size < 1 || size > most || unlike {
			return taken[size]
		}
		sizes := maps.Clone(p.base)
		sizes[name] = size
		t, err := p.attempt(sizes)
		switch taken[size] = err == nil; {
		case err != nil:
			refusal = err
		case size < n && len(near) > 2 || size == 1:
			p.small = append(p.small, t)
		default:
			p.traces, unlike = append(p.traces, t), t.count > 2*p.traces[0].count+8 || t.data > 2*p.traces[0].data
		}
		return taken[size]
	}

	// A run of sizes shows where a quotient steps. It goes downwards if the function takes no more.
	for step := range greatestDivisor + 1 {
		if try(n + step) {
			near = append(near, n+step)
		}
	}
	for step := range greatestDivisor + 1 - len(near) {
		if try(n-1-step) && len(near) < 3 {
			near = append(near, n-1-step)
		}
	}
	for size := n / 2; size > 0; size = min(size-1, max(size/2, 4)) {
		try(size)
	}
	// Large sizes show where the function cuts an axis short or changes course. They are multiples of the example, as it may want.
	low, high := 1, 2
	for ; try(high * n); low, high = high, 2*high {
		try(high*n + 7)
	}
	for high-low > 1 {
		if middle := (low + high) / 2; try(middle * n) {
			low = middle
		} else {
			high = middle
		}
	}
	maps.DeleteFunc(taken, func(size int, ok bool) bool { return !ok || size == 1 })
	if len(taken) < 3 && !unlike {
		fail("the axis %q cannot vary, as the function takes only the sizes %v: %w", name, slices.Sorted(maps.Keys(taken)), cmp.Or(refusal, errors.New("no greater one is allowed")))
	}
	return near
}
