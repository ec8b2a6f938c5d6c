package program

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/ops"
)

// A Run is one run of a program.
type Run struct {
	Context   context.Context
	Dev       *ops.Device
	Generator *ops.RNG

	// Constant returns the value of one that the device holds.
	Constant func(*Constant) *operator.Value

	// Rewrite is applied to whatever is about to be evaluated or returned.
	Rewrite func(...*ops.Tensor) []*ops.Tensor

	// Memo keeps the values whose origin is at least Kept. It may be nil.
	Memo *Memo
	Kept operator.Origin

	// Irregular is set if the graph that was built depends on random numbers, or on data that the device computed.
	Irregular bool

	program *Program
	values  []*operator.Value
	node    *node // that is being called
}

// A Memo has the values that are the same in each run, for one version of the weights. Runs may share one.
type Memo struct {
	outputs []atomic.Pointer[[]*operator.Value] // by node
	derived sync.Map                            // by derivation
}

type derivation struct {
	node *node
	name string
}

// NewMemo returns one that is empty.
func (p *Program) NewMemo() *Memo {
	return &Memo{outputs: make([]atomic.Pointer[[]*operator.Value], len(p.nodes))}
}

// Run builds the outputs from the inputs, of which those with a default may be nil. Tensors among them are on the device.
func (p *Program) Run(r *Run, inputs []*operator.Value) (outputs []*operator.Value, err error) {
	r.program, r.values = p, make([]*operator.Value, len(p.slots))
	for i, v := range inputs {
		if v != nil && p.Inputs[i].HasDefault { // What was found to be constant is not.
			r.Memo, r.Irregular = nil, true
		}
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = r.explain(cause)
		}
	}()
	for _, v := range r.Run(p.main, inputs) {
		outputs = append(outputs, r.onDevice(v))
	}
	r.rewrite(outputs)
	return outputs, nil
}

// explain returns the error that a kernel panicked with. The lists in a file can be at odds in more ways than kernels
// check, so an index out of range there is the model's fault too.
func (r *Run) explain(cause any) error {
	err, ok := cause.(error)
	if !ok {
		panic(cause)
	}
	if r.node == nil || r.Context.Err() != nil && errors.Is(err, r.Context.Err()) {
		return err
	}
	if _, ok := errors.AsType[runtime.Error](err); ok {
		err = fmt.Errorf("the inputs and attributes do not go together (%w)", err)
	}
	n := r.node.source
	name := n.Name
	if name == "" && len(n.Outputs) > 0 {
		name = n.Outputs[0]
	}
	in := make([]*operator.Value, len(r.node.in))
	for i, at := range r.node.in {
		if at != absent {
			in[i] = r.values[at]
		}
	}
	return fmt.Errorf("node %q, %s of %v: %w", name, opName(n), in, err)
}

// onDevice returns a copy of v that is there.
func (r *Run) onDevice(v *operator.Value) *operator.Value {
	if v.IsTensor() {
		return operator.Of(v.Type, v.Tensor(r.Dev))
	}
	copied := *v
	copied.Items = slices.Clone(v.Items)
	for i, item := range v.Items {
		copied.Items[i] = r.onDevice(item)
	}
	return &copied
}

// rewrite applies the rules to the tensors among values that depend on the inputs, and returns those.
func (r *Run) rewrite(values []*operator.Value) []*ops.Tensor {
	var holders []*operator.Value
	var tensors []*ops.Tensor
	var collect func(values []*operator.Value)
	collect = func(values []*operator.Value) {
		for _, v := range values {
			switch {
			case v == nil || v.Origin != operator.FromInputs || v.OnHost():
			case v.OnDevice != nil:
				holders, tensors = append(holders, v), append(tensors, v.OnDevice)
			default:
				collect(v.Items)
			}
		}
	}
	collect(values)
	tensors = r.Rewrite(tensors...)
	for i, v := range holders {
		v.OnDevice = tensors[i]
	}
	return tensors
}

// Device implements [operator.Env].
func (r *Run) Device() *ops.Device { return r.Dev }

// RNG implements [operator.Env].
func (r *Run) RNG() *ops.RNG {
	r.Irregular = true
	return r.Generator
}

// Settle implements [operator.Env]. All else that later nodes need is evaluated too, or they would compute again what it shares with v.
func (r *Run) Settle(v *operator.Value) {
	if v.OnHost() || v.Origin != operator.FromInputs {
		return
	}
	r.Irregular = true
	if err := ops.Eval(r.rewrite(append([]*operator.Value{v}, r.values...))...); err != nil {
		panic(err)
	}
}

// Run implements [operator.Env].
func (r *Run) Run(subgraph operator.Graph, inputs []*operator.Value) []*operator.Value {
	g, caller := subgraph.(*graph), r.node
	if len(inputs) != len(g.inputs) {
		panic(fmt.Errorf("its subgraph is given %d inputs, and takes %d", len(inputs), len(g.inputs)))
	}
	if err := r.Context.Err(); err != nil {
		panic(err)
	}
	for i, v := range inputs {
		r.values[g.inputs[i]] = from(operator.FromInputs, v.Bare())
	}
	call := &operator.Call{Env: r}
	for _, n := range g.nodes {
		r.node = n
		for i, v := range r.outputs(n, call) {
			r.values[n.out[i]] = v
		}
		for _, at := range n.last {
			r.values[at] = nil
		}
	}
	r.node = caller
	outputs := make([]*operator.Value, len(g.outputs))
	for i, at := range g.outputs {
		if outputs[i] = r.value(at).Bare(); outputs[i] == nil {
			panic(fmt.Errorf("the output %q has no value", g.source.Outputs[i].Name))
		}
	}
	return outputs
}

// from returns v with an origin. Other runs may share v, so it is not changed.
func from(origin operator.Origin, v *operator.Value) *operator.Value {
	if v == nil || v.Origin == origin {
		return v
	}
	copied := *v
	copied.Origin = origin
	return &copied
}

func (r *Run) value(at slot) *operator.Value {
	if at == absent {
		return nil
	}
	if s := &r.program.slots[at]; r.values[at] == nil && s.constant > 0 {
		c := r.program.Constants[s.constant-1]
		if r.values[at] = c.OnHost; c.OnHost == nil {
			r.values[at] = from(s.origin, r.Constant(c))
		}
	}
	return r.values[at]
}

// outputs returns those of a node, which are good until the next use of call.
func (r *Run) outputs(n *node, call *operator.Call) []*operator.Value {
	keeps := r.Memo != nil && n.origin >= r.Kept
	if keeps {
		if known := r.Memo.outputs[n.id].Load(); known != nil {
			return *known
		}
	}
	call.In, call.Out, call.Wanted = call.In[:0], call.Out[:0], n.wanted
	for i, at := range n.in {
		v := r.value(at)
		if call.In = append(call.In, v); v != nil && !v.IsTensor() && n.op.Role(i) != operator.Opaque {
			panic(fmt.Errorf("input %d is not a tensor", i))
		}
	}
	n.kernel(call)
	out, onHost := append(call.Out, make([]*operator.Value, max(len(n.out)-len(call.Out), 0))...)[:len(n.out)], true
	for i, v := range out {
		if out[i] = from(n.origin, v); v == nil && n.wanted[i] {
			panic(fmt.Errorf("it has no output %d", i))
		}
		onHost = onHost && (v == nil || v.OnHost() && v.OnDevice == nil)
	}
	if keeps && (onHost || n.stored) {
		kept := slices.Clone(out)
		for i, v := range kept {
			if v != nil && v.OnDevice != nil {
				kept[i] = from(n.origin, operator.Of(v.Type, operator.Evaluated(v.OnDevice)))
			}
		}
		r.Memo.outputs[n.id].Store(&kept)
		return kept
	}
	return out
}

// Derived implements [operator.Env].
func (r *Run) Derived(name string, f func() any, from ...*operator.Value) any {
	if r.Memo == nil || slices.ContainsFunc(from, func(v *operator.Value) bool { return v != nil && v.Origin < r.Kept }) {
		return nil
	}
	key := derivation{r.node, name}
	known, ok := r.Memo.derived.Load(key)
	if !ok {
		known, _ = r.Memo.derived.LoadOrStore(key, f())
	}
	return known
}
