// Package export turns a function of tensors into an ONNX graph. Weft's graphs have no symbolic sizes, so it works from
// several traces of the function:
//
//	probe    traces it at different sizes of the axes that are to vary
//	flatten  turns a trace into nodes, with the formulas of composite operations filled in
//	align    merges the traces into one graph, in which each number is a series with an entry for each trace
//	sizes    finds how each series follows from the shapes of tensors, and has the ONNX graph compute that
//	emit     writes each node as ONNX's operators
package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// Opset is that of the files.
const Opset = 20

// A Function is what is exported.
type Function struct {
	Device  *ops.Device
	Inputs  []wire.Port // with an example of each size, and a name for those that vary
	Outputs []string
	Forward func(in ...*ops.Tensor) []*ops.Tensor
	Names   map[*lazy.Var]string
}

// Model returns the ONNX model of f, and the contents of its tensors.
func (f *Function) Model() (m *wire.Model, contents wire.Contents, err error) {
	defer func() {
		if r := recover(); r != nil {
			failed, ok := r.(failure)
			if err = failed.error; !ok {
				panic(r)
			}
		}
	}()
	e := newEmitter(f)
	e.graph(align(f.probe()))
	return &wire.Model{IRVersion: 9, Producer: "weft", Opsets: map[string]int{"": Opset}, Graph: e.main}, e.contents, nil
}

// A failure is the panic by which an export is given up.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func unsupported(what string) { panic(failure{operator.Unsupported(what)}) }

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

// probe traces the function for the example and, if any axes vary, for other sizes of those. A size that the function
// refuses is passed over.
func (f *Function) probe() []*flat {
	base := map[string]int{}
	for _, p := range f.Inputs {
		for _, d := range p.Shape {
			if d.Name != "" {
				base[d.Name] = max(d.Size, 2) // Size 1 broadcasts, and so is not like the others.
			}
		}
	}
	first, err := f.at(base)
	if mistake, ok := errors.AsType[*ops.Error](err); ok && mistake.Op == "Scan" {
		fail("%w; if this is a layer in training mode, export nn.Eval of the model", err)
	} else if err != nil {
		fail("%w", err)
	}
	traces, valid := []*flat{first}, map[string][]int{}
	const least, mixtures = 3, 8
	names := slices.Sorted(maps.Keys(base))
	for _, name := range names {
		n := base[name]
		valid[name] = []int{n}
		for _, size := range []int{n + 1, n + 2, n + 3, n + 5, n + 8, 2 * n, 2*n + 7, 3 * n, 4 * n, n - 1, n - 2, n - 3, n / 2, n / 4} {
			if size < 2 || slices.Contains(valid[name], size) || size < n && len(valid[name]) > 2*least {
				continue
			}
			sizes := maps.Clone(base)
			sizes[name] = size
			if t, refusal := f.at(sizes); refusal == nil {
				traces, valid[name] = append(traces, t), append(valid[name], size)
			} else {
				err = refusal
			}
		}
		if len(valid[name]) < least {
			fail("the axis %q cannot vary, as the function takes only the sizes %v: %w", name, valid[name], err)
		}
	}
	rng := rand.New(rand.NewPCG(1, 1))
	for range mixtures * min(len(names)/2, 1) {
		sizes := map[string]int{}
		for _, name := range names {
			sizes[name] = valid[name][rng.IntN(len(valid[name]))]
		}
		if t, err := f.at(sizes); err == nil {
			traces = append(traces, t)
		}
	}
	return traces
}
