package kerneltest

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// difference describes the first way in which got, all of memory, departs from the reference's. A
// result may be that in any of wanted.
func (f *Fixture) difference(got []byte, wanted ...[]byte) error {
	got = bytes.Clone(got)
	unread := -1
	if k, ok := spec.Inner(f.Kernel).(*backend.Fused); ok && !k.Keep {
		unread = spec.HeadResult(k)
	}
	for i, a := range f.arrays {
		if a.Written && i != unread {
			if err := f.compareArray(i, got, wanted); err != nil {
				return fmt.Errorf("operand %d (%v): %w", i, a.Operand, err)
			}
		}
	}
	for i, a := range f.arrays { // with the results set aside, all else must be the same
		if a.Written {
			got, want, size := f.span(got, i), f.span(f.want, i), a.DType.Size()
			for _, at := range a.Distinct().Elements() {
				copy(got[at*size:][:size], want[at*size:])
			}
		}
	}
	if bytes.Equal(got, f.want) {
		return nil
	}
	at := 0
	for got[at] == f.want[at] {
		at++
	}
	return fmt.Errorf("a stray write to byte %d, with spans at %v", at, f.offsets)
}

func (f *Fixture) compareArray(operand int, got []byte, wanted [][]byte) error {
	a := f.arrays[operand].Distinct()
	t := a.DType
	load := func(memory []byte, at int) uint64 { return scalar.Load(t, f.span(memory, operand)[at*t.Size():]) }
	var bound func(i int, want float64) float64
	if t.IsFloat() {
		bound = f.tolerance(operand, f.span(wanted[0], operand))
	}
	var first string
	wrong := 0
	for i, at := range a.Elements() {
		g := load(got, at)
		if slices.ContainsFunc(wanted, func(want []byte) bool {
			w := load(want, at)
			if g == w || !t.IsFloat() {
				return g == w
			}
			x, y := scalar.ToFloat(t, g), scalar.ToFloat(t, w)
			return x == y || math.IsNaN(x) && math.IsNaN(y) || !math.IsInf(y, 0) && math.Abs(x-y) <= bound(i, y)
		}) {
			continue
		}
		if wrong++; wrong == 1 {
			w := load(wanted[0], at)
			first = fmt.Sprintf("%v is %v (%#x), want %v (%#x)", nest.Unravel(i, a.Shape), scalar.ToFloat(t, g), g, scalar.ToFloat(t, w), w)
		}
	}
	if wrong > 0 {
		return fmt.Errorf("%d of %d elements are wrong: %s", wrong, a.Len(), first)
	}
	return nil
}

// tolerance returns the error allowed in element i of an operand, given the reference's value for it.
func (f *Fixture) tolerance(operand int, want []byte) func(i int, v float64) float64 {
	a := f.arrays[operand].Distinct()
	switch k := spec.Extend(spec.Unwrap(f.Kernel)); {
	case f.Exact:
		return func(int, float64) float64 { return 0 }
	case f.ULPs != 0:
		return func(_ int, v float64) float64 { return f.ULPs * scalar.ULP(a.DType, v) }
	case k != nil && k.DOut.Present():
		if f.gradientBounds == nil {
			f.gradientBounds = f.gradientErrors(k)
		}
		errs := f.gradientBounds[operand-len(f.arrays)+len(f.gradientBounds)]
		return func(i int, v float64) float64 { return scalar.ULP(a.DType, v) + errs[i] }
	}
	// A sum can cancel, so its error goes by the size of its terms, for which the results' mean size
	// stands in. Too few results may all have cancelled.
	typical, count := 0.0, 0.0
	for _, v := range a.Floats(want) {
		if v = math.Abs(v); v < 1e30 {
			typical, count = typical+v, count+1
		}
	}
	if typical /= max(count, 1); count < 16 || typical < 1e-6 {
		typical = max(typical, 1)
	}
	terms, rounded := roundings(spec.Unwrap(f.Kernel))
	relative := scalar.Precision(a.DType.Compute()).Epsilon*(8+4*math.Sqrt(float64(terms))) + 2*scalar.Precision(rounded).Epsilon
	bound := func(_ int, v float64) float64 { return scalar.ULP(a.DType, v) + relative*(math.Abs(v)+typical) }
	if k, ok := f.Kernel.(*backend.Linear); ok && k.Round {
		errs := f.roundingErrors(k)
		return func(i int, v float64) float64 { return bound(i, math.Abs(v)+errs[i]) + errs[i] }
	}
	return bound
}

// roundings returns the number of terms in a kernel's longest sum, and the type to which a backend
// is free to round values on the way, or not to, if there is one.
func roundings(kernel backend.Kernel) (terms int, rounded backend.DType) {
	switch k := kernel.(type) {
	case *backend.Loop:
		return min(spec.Terms(k), 4096), 0 // the contract keeps the error of longer ones from growing
	case *backend.Fused:
		return 4 * spec.Terms(k.Head), k.Tail.Args[0].DType
	case *backend.ColumnSums:
		terms, rounded = roundings(k.Kernel)
		return max(terms, min(spec.Terms(k), 4096)), rounded
	case *backend.Linear:
		if k.Banded && k.X.DType != backend.F32 && k.X.DType != k.W.DType {
			rounded = k.X.DType
		}
		return k.In, rounded
	case *backend.Attention:
		return 4 * (k.Keys + k.Dim), k.Q.DType
	case *backend.ExtendedAttention:
		return roundings(&k.Attention)
	default:
		return spec.Terms(k), 0
	}
}
