package nn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// Clone returns a copy of model with Vars of its own, tied as the model's are. It takes [On] to move
// the copy to another device, [WithDType] to convert its floats, and [WithoutPrevious].
//
// The copy draws from the model's random generators, or on another device from copies of them. Exported
// fields that hold a tensor or a device move with it.
func Clone[M any](model M, options ...Option) (M, error) {
	s := configure("Clone", "On WithDType WithoutPrevious", settings{}, options)
	convert := func(t *ops.Tensor) *ops.Tensor {
		if t = t.To(cmp.Or(s.device, t.Device())); t.DType().IsFloat() {
			return t.Cast(cmp.Or(s.dtype, t.DType()))
		}
		return t
	}
	var err error
	clone := rewrite("Clone", model, func(old any) any {
		switch old := old.(type) {
		case *ops.Var:
			dtype := old.DType()
			if dtype.IsFloat() {
				dtype = cmp.Or(s.dtype, dtype)
			}
			v := old.Clone(cmp.Or(s.device, old.Device()), dtype, s.varOptions...)
			err = cmp.Or(err, v.Err())
			return v
		case *ops.Tensor:
			return convert(old)
		case *ops.Device:
			return cmp.Or(s.device, old)
		}
		rng := old.(*ops.RNG)
		if s.device == nil || s.device == rng.Device() {
			return rng
		}
		moved := ops.NewRNG(s.device, 0)
		moved.SetState(rng.State())
		return moved
	}, varType, tensorType, deviceType, rngType)
	if err != nil {
		var none M
		return none, err
	}
	for _, p := range Parameters(clone) {
		p.Var.SetName(p.Name)
	}
	return clone, nil
}

// Copy sets the parameters and buffers of dst to those of src, which has the same names and shapes.
func Copy(dst, src any) error { return blend("Copy", dst, src, 1) }

// Blend moves each parameter of dst the given fraction of the way to that of src, and copies the
// buffers. It is the soft update of a target network. F16 and BF16 parameters of dst get an F32 master copy, so
// that moves too small for their type add up.
func Blend(dst, src any, fraction float64) error {
	option.Require("Blend", fraction >= 0 && fraction <= 1, "the fraction %v is not in [0, 1]", fraction)
	return blend("Blend", dst, src, fraction)
}

func blend(op string, dst, src any, fraction float64) error {
	targets, sources := varsOf(op, dst), map[string]*ops.Var{}
	for _, p := range varsOf(op, src) {
		sources[p.path] = p.variable()
	}
	problems := &StateError{}
	from := make([]*ops.Var, len(targets))
	for i, p := range targets {
		to := p.variable()
		switch from[i] = sources[p.path]; {
		case from[i] == nil:
			problems.Missing = append(problems.Missing, p.path)
		case !slices.Equal(from[i].Shape(), to.Shape()):
			problems.Mismatched = append(problems.Mismatched, fmt.Sprintf("%s is %v instead of %v", p.path, from[i].Shape(), to.Shape()))
		}
		delete(sources, p.path)
	}
	if problems.Unexpected = slices.Sorted(maps.Keys(sources)); problems.found() {
		return problems
	}

	var moved, copied []ops.Assignment
	done := map[*ops.Var]bool{}
	for i, p := range targets {
		to := p.variable()
		if done[to] {
			continue
		}
		done[to] = true
		value := from[i].Tensor().To(to.Device())
		if wide := to.DType().Compute(); fraction != 1 && !p.buffer && wide.IsFloat() {
			old := master.Read(to)
			moved = master.Write(moved, to, old.Add(value.Cast(wide).Sub(old).Mul(fraction)))
		} else {
			copied = append(copied, ops.Assignment{Var: to, Value: value.Cast(to.DType())})
		}
	}
	return assign(append(moved, master.Replace(copied)...))
}
