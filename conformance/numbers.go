package conformance

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// The reference runs the same formulas as any backend, so it cannot tell if one of them loses digits at
// a large offset, overflows on the way, makes a NaN of -Inf, or rounds to a half type too soon. The
// properties here hold such cases to known values, or to the same program in F64, where they are easy.

// A hardCase is a small program that is run in each of some types.
type hardCase struct {
	name  string
	types []ops.DType
	run   func(s source) []*ops.Tensor

	want []float64 // the elements of all results in turn; or nil, for those of the program in F64

	// roundings is how often the terms of a result may be rounded to its type. Without any, a result in
	// F16 or BF16 must be the nearest that there is.
	roundings float64
}

// A source makes the inputs of a hardCase, which have the same values on the target and in F64.
type source struct {
	*rand.Rand
	dev   *ops.Device
	dtype ops.DType // whose values the inputs have
	exact bool      // whether they are handed over in F64
}

func numberProperties() (all []property) {
	for _, c := range hardCases {
		p := property{name: "numbers/" + c.name, cases: float64(2 * len(c.types)), try: c.try}
		if c.want != nil {
			p.limit = len(c.types)
		}
		all = append(all, p)
	}
	for _, c := range flawedDistributions {
		all = append(all, property{name: "numbers/" + c.name, cases: 1, limit: 1, try: func(b *bench, _ trial) error {
			_, err := ops.ToBytes(c.draw(source{dev: b.target.Device, dtype: ops.F32}, ops.NewRNG(b.target.Device, 1)))
			if !errors.Is(err, ops.ErrDistribution) {
				return fmt.Errorf("the error is %q, want an ErrDistribution", fmt.Sprint(err))
			}
			return nil
		}})
	}
	return all
}

func (c hardCase) try(b *bench, t trial) error {
	b.probe.Guard = true
	dtype := c.types[t.index%len(c.types)]
	results := c.run(source{rand.New(rand.NewPCG(t.seed, 0)), b.target.Device, dtype, false})
	if err := ops.Eval(results...); err != nil {
		return err
	}
	want := c.want
	if want == nil {
		for _, x := range c.run(source{rand.New(rand.NewPCG(t.seed, 0)), b.judge.Reference.Device, dtype, true}) {
			values, err := floatsIn(x)
			if err != nil {
				return fmt.Errorf("on the reference: %w", err)
			}
			want = append(want, values...)
		}
	}
	for i, x := range results {
		if err := c.compare(x, want[:x.Numel()]); err != nil {
			return fmt.Errorf("in %v, result %d, %v%v: %w", dtype, i, x.DType(), x.Shape(), err)
		}
		want = want[x.Numel():]
	}
	return nil
}

// compare allows x half a unit in its last place, and the errors of arithmetic on terms of its typical size.
func (c hardCase) compare(x *ops.Tensor, want []float64) error {
	const arithmetic = 16 // in ε of F32
	got, err := floatsIn(x)
	typical := 0.0
	for _, w := range want {
		if !math.IsInf(w, 0) {
			typical += math.Abs(w) / float64(len(want))
		}
	}
	relative := arithmetic*scalar.Precision(ops.F32).Epsilon + c.roundings*scalar.Precision(x.DType()).Epsilon
	for i, g := range got {
		w := want[i]
		if g != w && (math.IsInf(w, 0) || !(math.Abs(g-w) <= scalar.ULP(x.DType(), w)/2+relative*(math.Abs(w)+typical))) {
			return fmt.Errorf("element %d is %v, want %v", i, g, w)
		}
	}
	return err
}

// floatsIn returns the elements of x, converted on the host.
func floatsIn(x *ops.Tensor) ([]float64, error) {
	data, err := ops.ToBytes(x)
	t := x.DType()
	values := make([]float64, len(data)/t.Size())
	for i := range values {
		values[i] = scalar.LoadFloat(t, data, i)
	}
	return values, err
}

// in returns a source of another type.
func (s source) in(dtype ops.DType) source {
	s.dtype = dtype
	return s
}

// filled returns an input whose elements are those of next, rounded.
func (s source) filled(shape []int, next func(i int) float64) *ops.Tensor {
	held := s.dtype
	if s.exact {
		held = ops.F64
	}
	data := make([]byte, graph.Size(shape)*held.Size())
	for i := range graph.Size(shape) {
		v := scalar.ToFloat(s.dtype, scalar.FromFloat(s.dtype, next(i)))
		scalar.StoreFloat(held, data, i, v)
	}
	return ops.FromBytes(s.dev, held, data, shape...)
}

// vector returns the given values.
func (s source) vector(values ...float64) *ops.Tensor {
	return s.filled([]int{len(values)}, func(i int) float64 { return values[i] })
}

// around returns normal numbers with the given mean and standard deviation.
func (s source) around(mean, deviation float64, shape ...int) *ops.Tensor {
	return s.filled(shape, func(int) float64 { return mean + deviation*s.NormFloat64() })
}

// whole returns whole numbers of up to the given magnitude.
func (s source) whole(most int, shape ...int) *ops.Tensor {
	return s.filled(shape, func(int) float64 { return float64(s.IntN(2*most+1) - most) })
}

// withGradients returns y and its gradients by each of wrt, given one of whole numbers that sums of a
// few do not fit a half type.
func (s source) withGradients(y *ops.Tensor, wrt ...ops.Value) []*ops.Tensor {
	return append(ops.Pullback(y, s.whole(250, y.Shape()...).Cast(y.DType()), wrt...), y)
}
