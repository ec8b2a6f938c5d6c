package operator

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// Control flow runs on the host: each turn of a loop adds its operations to the graph, and a condition that
// the device computes is waited for.
var control = table{
	"If": {"s", -1, func(a *Attributes) Kernel {
		yes, _, _ := a.graph("then_branch")
		no, _, _ := a.graph("else_branch")
		return func(c *Call) {
			if c.int(0) != 0 {
				c.put(c.Run(yes, nil)...)
			} else {
				c.put(c.Run(no, nil)...)
			}
		}
	}, Volatile},
	"Loop":        {"|sso*", -1, loop, Volatile},
	"Scan":        {"|x*", -1, scan, Volatile},
	"SequenceMap": {"o*", -1, sequenceMap, Volatile},
}

func loop(a *Attributes) Kernel {
	body, inputs, outputs := a.graph("body")
	carries := inputs - 2
	a.check(body == nil || carries >= 0 && outputs > carries, "the body has %d inputs and %d outputs", inputs, outputs)
	return func(c *Call) {
		turns, goesOn := c.int(0, math.MaxInt), c.int(1, 1) != 0
		state, scanned := c.In[min(2, len(c.In)):], make([][]*Value, outputs-1-carries)
		for i := 0; i < turns && goesOn; i++ {
			out := c.Run(body, append([]*Value{fromInts(wire.I64, nil, i), truth(true)}, state...))
			if c.has(1) || !c.has(0) {
				goesOn = single(1, c.read(out[0]).data) != 0
			}
			state = out[1 : 1+carries]
			for j := range scanned {
				scanned[j] = append(scanned[j], out[1+carries+j])
			}
		}
		c.put(state...)
		for j, parts := range scanned {
			c.put(c.stacked(body, 1+carries+j, 0, parts))
		}
	}
}

// stacked joins what each turn gave for an output of a body. With no turns, it has the shape that the body declares.
func (c *Call) stacked(body Graph, output, axis int, parts []*Value) *Value {
	if len(parts) > 0 {
		return stack(c.Device(), axis, parts)
	}
	_, outputs := body.Ports()
	var shape []int
	for _, d := range outputs[output].Shape {
		shape = append(shape, max(d.Size, 0))
	}
	t := cmp.Or(outputs[output].Type, wire.F32)
	return Of(t, ops.Zeros(c.Device(), Carrier(t), slices.Insert(shape, axisOf(axis, len(shape)+1), 0)...))
}

func scan(a *Attributes) Kernel {
	body, inputs, outputs := a.graph("body")
	n := a.count("num_scan_inputs")
	carries := inputs - n
	if carries < 0 || outputs < carries {
		a.check(body == nil, "the body has %d inputs and %d outputs", inputs, outputs)
		return nil
	}
	list := func(name string, n int) []int {
		given := a.ints(name, make([]int, max(n, 0))...)
		a.check(len(given) == n, "%s has %d entries, and takes %d", name, len(given), n)
		return given
	}
	directions := "scan_input_directions"
	if a.Opset < 9 {
		directions = "directions"
	}
	inAxes, inReversed := list("scan_input_axes", n), list(directions, n)
	outAxes, outReversed := list("scan_output_axes", outputs-carries), list("scan_output_directions", outputs-carries)
	run := func(c *Call, in []*Value) []*Value {
		state, sequences, scanned := counts("the list of inputs", in, inputs)[:carries], in[carries:], make([][]*Value, outputs-carries)
		axis := func(j int) int { return axisOf(inAxes[j], len(sequences[j].Shape())) }
		turns := sequences[0].Shape()[axis(0)]
		for i := range turns {
			args := slices.Clone(state)
			for j, s := range sequences {
				if s.Shape()[axis(j)] != turns {
					fail("the sequences differ in length")
				}
				at := i
				if inReversed[j] != 0 {
					at = turns - 1 - i
				}
				args = append(args, s.entry(axis(j), at))
			}
			out := c.Run(body, args)
			state = out[:carries:carries]
			for j := range scanned {
				scanned[j] = append(scanned[j], out[carries+j])
			}
		}
		results := slices.Clone(state)
		for j, parts := range scanned {
			if outReversed[j] != 0 {
				slices.Reverse(parts)
			}
			results = append(results, c.stacked(body, carries+j, outAxes[j], parts))
		}
		return results
	}
	if a.Opset < 9 {
		return batchedScan(run, outputs)
	}
	return func(c *Call) { c.put(run(c, c.In)...) }
}

// batchedScan is the Scan of opset 8, whose inputs have a batch in front.
func batchedScan(run func(*Call, []*Value) []*Value, outputs int) Kernel {
	return func(c *Call) {
		if c.has(0) {
			panic(Unsupported("sequence_lens"))
		}
		results := make([][]*Value, outputs)
		for i := range c.In[1].Shape()[0] {
			var in []*Value
			for _, v := range c.In[1:] {
				in = append(in, c.gather(v, 0, fromInts(wire.I64, nil, i)))
			}
			for j, v := range run(c, in) {
				results[j] = append(results[j], v)
			}
		}
		for _, parts := range results {
			c.put(stack(c.Device(), 0, parts))
		}
	}
}

func sequenceMap(a *Attributes) Kernel {
	body, _, outputs := a.graph("body")
	return func(c *Call) {
		n := len(c.items(0))
		for range outputs {
			c.put(Sequence(0, nil))
		}
		for i := range n {
			args := slices.Clone(c.In)
			for j, v := range args {
				if v.Items != nil {
					args[j] = counts("a sequence", v.Items, n)[i]
				}
			}
			for j, v := range c.Run(body, args) {
				c.Out[j].Type, c.Out[j].Items = v.Type, append(c.Out[j].Items, v)
			}
		}
	}
}
