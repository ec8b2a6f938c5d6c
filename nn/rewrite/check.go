package rewrite

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// Check compares the two sides of a rule on a device, for several draws of its inputs. It returns an error unless a pass finds
// the pattern, and the replacement has its values to within 10⁻⁴ of their size.
func (r Rule) Check(dev *ops.Device) error {
	const draws = 4
	for seed := range uint64(draws) {
		var err error
		if mistake := ops.Try(func() { err = r.check(r.Inputs(ops.NewRNG(dev, seed))) }); mistake != nil || err != nil {
			return fmt.Errorf("rule %q: %w", r.Name, errors.Join(mistake, err))
		}
	}
	return nil
}

func (r Rule) check(in []*ops.Tensor) error {
	if _, err := outlineOf(&r, in); err != nil {
		return err
	}
	apply := NewPass(r).Since(in[0].Device())
	pattern := r.Pattern(slices.Clone(in)...)
	replacement := apply(pattern)[0]
	if replacement == pattern {
		return errors.New("it does not apply to its own inputs")
	}
	want, err := ops.ToSlice[float64](pattern.Cast(ops.F64))
	if err != nil {
		return err
	}
	got, err := ops.ToSlice[float64](replacement.Cast(ops.F64))
	if err != nil {
		return err
	}
	typical, finite := 0.0, 0
	for _, x := range want {
		if math.Abs(x) <= math.MaxFloat64 {
			typical, finite = typical+math.Abs(x), finite+1
		}
	}
	if finite == 0 {
		return errors.New("the pattern has no finite value for its inputs")
	}
	for i, x := range want {
		near := math.Abs(got[i]-x) <= 1e-4*(math.Abs(x)+typical/float64(finite)) && !math.IsInf(x, 0)
		if !near && got[i] != x && (!math.IsNaN(x) || !math.IsNaN(got[i])) {
			return fmt.Errorf("element %d is %v by the pattern, but %v by the replacement", i, x, got[i])
		}
	}
	return nil
}
