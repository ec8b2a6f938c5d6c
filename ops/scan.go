package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/lazy"
)

// A ScanOption configures [Scan].
type ScanOption func(*scanOptions)

type scanOptions struct {
	axis, length     int
	counted, reverse bool
}

// ScanAxis sets the axis of the inputs that a [Scan] runs along, and that of the outputs. The default is 0.
func ScanAxis(axis int) ScanOption { return func(o *scanOptions) { o.axis = axis } }

// ScanReverse has a [Scan] run from the last position to the first. Each output stays at the position of its input.
func ScanReverse() ScanOption { return func(o *scanOptions) { o.reverse = true } }

// ScanLength gives the number of steps of a [Scan], which one without inputs needs.
func ScanLength(steps int) ScanOption {
	return func(o *scanOptions) { o.length, o.counted = steps, true }
}

// Scan runs a loop along an axis, as jax.lax.scan does. It computes what this would, for each of xs and ys:
//
//	for t := range length {
//		carry, ys[t] = body(carry, xs[t])
//	}
//	return carry, ys
//
// The body returns carries of the shapes and types that it was given. Any of the three lists may be empty.
//
// Scan calls body once, on tensors that stand for every step, and its kernels are compiled once whatever the
// length. So those tensors have no value to read, and do not outlast the call. The body may use other tensors and
// read Vars, and gradients flow to those too. What it draws from an [RNG], such as a dropout's mask, is new at
// each step. It may not write a Var.
//
// Work that does not depend on the step is done once, before the loop, and so is a [Tensor.Linear] of an input.
// A weight's gradient over all steps is one matmul.
func Scan(body func(carry, x []*Tensor) (next, y []*Tensor), carry, xs []*Tensor, options ...ScanOption) (last, ys []*Tensor) {
	var o scanOptions
	for _, set := range options {
		set(&o)
	}
	d, xs := o.check(body != nil, carry, xs)
	t := d.newTracer(d.evaluator().Now(), o.length, o.reverse)
	var now, x, next, y []*Tensor
	for _, first := range carry {
		now = append(now, t.carry(first))
	}
	for _, all := range xs {
		x = append(x, t.element(all))
	}
	d.evaluator().Tracing(func() { next, y = body(now, x) })
	checkTurn(d, carry, next, y)

	axes := make([]int, len(y))
	for i, out := range y {
		axes[i] = out.axisOf("Scan", o.axis, len(out.shape)+1)
		checkShape("Scan", slices.Insert(out.Shape(), 0, o.length))
	}
	if o.length == 0 {
		for i, out := range y {
			ys = append(ys, d.constant(out.dtype, 0, slices.Insert(out.Shape(), axes[i], 0)...))
		}
		return slices.Clone(carry), ys
	}
	l := t.finish(t.carryHalves(next, y), y)
	for i := range carry {
		last = append(last, l.last(i))
	}
	for i, out := range y {
		ys = append(ys, l.stacked(out.node()).moveAxis(0, axes[i]))
	}
	return last, ys
}

// check finds the length and the device of a Scan, and returns its inputs with the scanned axis first.
func (o *scanOptions) check(hasBody bool, carry, xs []*Tensor) (*Device, []*Tensor) {
	all := slices.Concat(carry, xs)
	if !hasBody || len(all) == 0 {
		panic(mistake("Scan").because("it needs a body, and a carry or an input"))
	}
	for _, t := range all {
		required("Scan", all[0]).dev.owns("Scan", required("Scan", t))
	}
	moved := make([]*Tensor, len(xs))
	for i, x := range xs {
		if moved[i] = x.moveAxis(x.axis("Scan", o.axis), 0); !o.counted {
			o.length, o.counted = moved[i].shape[0], true
		}
		if n := moved[i].shape[0]; n != o.length {
			panic(mistake("Scan", xs...).because("input %d has %d steps on axis %d, not %d", i, n, o.axis, o.length))
		}
	}
	if !o.counted || o.length < 0 {
		panic(mistake("Scan", carry...).because("with no inputs it needs a ScanLength of 0 or more"))
	}
	checkShape("Scan", []int{o.length})
	return all[0].dev, moved
}

// checkTurn checks what the body of a Scan returned.
func checkTurn(d *Device, carry, next, y []*Tensor) {
	if len(next) != len(carry) {
		panic(mistake("Scan", carry...).because("the body returned %d carries for %d", len(next), len(carry)))
	}
	for _, t := range slices.Concat(next, y) {
		if t == nil {
			panic(mistake("Scan").because("the body returned a nil tensor"))
		}
		d.owns("Scan", t)
	}
	for i, t := range next {
		if t.dtype != carry[i].dtype || !slices.Equal(t.shape, carry[i].shape) {
			panic(mistake("Scan", carry[i], t).because("the body changed the shape or the type of carry %d", i))
		}
	}
}

// formal returns a tensor for the body of a Scan to be traced on.
func (d *Device) formal(dtype DType, shape []int) *Tensor {
	return d.source(lazy.Op{Name: "Scan", Role: lazy.Formal, DType: dtype, Shape: shape})
}
