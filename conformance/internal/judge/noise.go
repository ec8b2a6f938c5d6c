package judge

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

const (
	functionULPs = 2    // the noise in Exp, Log and the like, beyond that of rounding
	longestRun   = 1024 // the error of a Loop's sum may grow with its length up to this
	residue      = 16   // a sum within this many ε of its terms may be only what earlier roundings left
	runLengths   = 5    // that are tried for a sum, each half of the one before
	shortestRun  = 32   // below this many terms, no order of a sum outdoes the model
)

// noise is the reference backend, with a random error in each float that a kernel rounds.
type noise struct {
	backend.Backend
	random         *rand.Rand // nil if there are no errors but from flushing
	fused, flushed bool       // see Trial
	halvings       int        // with no random errors: if not negative, sums are rounded, in runs halved this often
	lean           float64    // with no random errors: if not zero, the relative error of every function

	// A leap is a change that is no small error: a denormal is flushed, or a zero meets an infinity.
	leaps bool // whether this run may make any
	leapt bool // whether it has
}

func (n *noise) start(seed uint64, fused, flushed bool) {
	*n = noise{Backend: n.Backend, random: rand.New(rand.NewPCG(seed, 0)), fused: fused, flushed: flushed, leaps: fused || seed%4 != 3}
}

// startFlushing has every kernel of arithmetic flush denormals, and make no other error.
func (n *noise) startFlushing() {
	*n = noise{Backend: n.Backend, flushed: true, halvings: -1, leaps: true}
}

// startRounding has long sums rounded at every step, and makes no other error, which would make equal
// terms differ.
func (n *noise) startRounding(halvings int) { *n = noise{Backend: n.Backend, halvings: halvings} }

// startLeaning has the functions err as [leaning] says, and makes no other error.
func (n *noise) startLeaning(lean float64) { *n = noise{Backend: n.Backend, halvings: -1, lean: lean} }

func (n *noise) Compile(k backend.Kernel) (backend.Executable, error) {
	e, err := n.Backend.Compile(k)
	if m := modelOf(spec.Unwrap(k)); err == nil && m.rounds {
		return &noisyKernel{e, n, k, m, spec.Arrays(k)}, nil
	}
	return e, err
}

// A model says how far off a kernel's results may be.
type model struct {
	rounds bool    // by one ULP of their own type
	casts  bool    // and only in a cast, which flushes nothing
	ulps   float64 // by this many more of the compute type
	sums   bool    // by an ULP of the sum of the terms' magnitudes, since terms can cancel
	run    int     // or by what is really lost in adding up to this many terms one by one, if that is more
	adds   bool    // as sums, if it is fused with a product that is then not rounded
	turns  bool    // by an ULP of 1, which Go's own Sin and Cos lose in reducing a huge argument
	scales bool    // to NaN, where a product that has underflowed meets an infinity, or the reverse
	floor  bool    // by the least normal number, since partial results can underflow

	// attends lists operands whose typical magnitudes multiply to that of the terms, which may be
	// rounded to the results' type.
	attends []int
}

func modelOf(kernel backend.Kernel) model {
	terms := spec.Terms(kernel)
	sum := model{rounds: true, sums: true, run: terms, ulps: math.Sqrt(float64(terms)) / 2}
	switch k := kernel.(type) {
	case *backend.Loop:
		return loopModel(k, terms)
	case *backend.MatMul, *backend.Linear, *backend.Conv, *backend.Scan, *backend.SparseMatMul:
		return sum
	case *backend.ColumnSums:
		return sum
	case *backend.Fourier:
		return model{rounds: true, ulps: math.Sqrt(float64(terms)), attends: []int{0}}
	case *backend.Combining:
		if k.Op == backend.Mul {
			return model{rounds: true, scales: true, floor: true, ulps: math.Sqrt(float64(terms))}
		}
	case *backend.Scatter:
		if k.Add {
			sum.floor = true // A GPU's atomic addition flushes denormals.
			return sum
		}
	case *backend.Attention, *backend.ExtendedAttention:
		a := spec.Extend(k)
		return model{rounds: true, ulps: 4 + math.Sqrt(float64(a.Keys+a.Dim)), attends: []int{2}}
	case *backend.AttentionGrad, *backend.ExtendedAttentionGrad:
		a := spec.Extend(k)
		dOut := len(a.ExtendedAttention.Operands())
		return model{rounds: true, ulps: 8 + 2*math.Sqrt(float64(a.Keys+a.Queries+a.Dim)), attends: []int{2, dOut}}
	}
	return model{}
}

func loopModel(l *backend.Loop, terms int) (m model) {
	narrows := false
	for _, in := range l.Body {
		switch op := in.Op; {
		case !in.Type.IsFloat():
		case op == backend.Cast:
			narrows = narrows || slices.ContainsFunc(l.Args, func(o backend.Operand) bool { return !holds(in.Type, o.DType) })
		case op == backend.Sqrt, op == backend.FMA, backend.Add <= op && op <= backend.Div:
			m.rounds, m.adds = true, op == backend.Add
		case backend.Rsqrt <= op && op <= backend.Pow:
			m.rounds, m.ulps = true, m.ulps+functionULPs
			m.turns = in.Type == backend.F64 && (op == backend.Sin || op == backend.Cos)
		case op == backend.ReduceSum && in.Type == backend.F64: // The reference itself keeps one running total.
			m.rounds, m.sums, m.ulps = true, true, m.ulps+math.Sqrt(float64(terms))+float64(terms)/16
		case op == backend.ReduceSum:
			m.rounds, m.sums, m.ulps = true, true, m.ulps+math.Sqrt(float64(min(terms, longestRun)))/2
			m.run = min(terms, longestRun)
		case op == backend.ReduceProd:
			m.rounds, m.scales, m.floor, m.ulps = true, true, true, m.ulps+math.Sqrt(float64(terms))
		}
	}
	m.rounds, m.casts = m.rounds || narrows, narrows && !m.rounds
	return m
}

// holds reports whether a float type has every value of another type.
func holds(float, other backend.DType) bool { return float == other || float.Size() > other.Size() }

// A noisyKernel computes on copies of its spans, so that it can try other data before it writes anything.
type noisyKernel struct {
	backend.Executable
	noise  *noise
	kernel backend.Kernel
	model
	arrays []spec.Array
}

// A memory has the bytes of each operand.
type memory [][]byte

func (m memory) clone() memory {
	m = slices.Clone(m)
	for i := range m {
		m[i] = slices.Clone(m[i])
	}
	return m
}

// after returns what m becomes when a kernel runs on it, and leaves m as it is.
func (m memory) after(kernel backend.Kernel, s spec.Summing) memory {
	m = m.clone()
	spec.Run(kernel, s, m)
	return m
}

func (k *noisyKernel) Run(args []backend.Span) (err error) {
	before := make(memory, len(args))
	for i, a := range k.arrays {
		before[i] = make([]byte, a.Bytes())
		if err := args[i].Buffer.Read(args[i].Offset, before[i]); err != nil {
			return err
		}
	}
	for i, data := range k.compute(before) {
		if k.arrays[i].Written {
			err = errors.Join(err, args[i].Buffer.Write(args[i].Offset, data))
		}
	}
	return err
}

// compute returns the memory after a run with the errors that the noise is set to make.
func (k *noisyKernel) compute(before memory) memory {
	n := k.noise
	flushes := n.flushed && n.leaps && !k.casts && (n.random == nil || n.random.IntN(2) == 0)
	switch l, isLoop := k.kernel.(*backend.Loop); {
	case n.random == nil && n.halvings >= 0 && k.run >= shortestRun:
		return k.rounded(before, n.halvings)
	case n.lean != 0 && isLoop:
		return before.after(leaning(l, 1+n.lean), 0)
	}
	after := before.clone()
	flush := func() {
		for i, a := range k.arrays {
			if flushes && a.Flush(after[i]) {
				n.leapt = true
			}
		}
	}
	flush()
	spec.Run(k.kernel, 0, after)
	flush()
	if n.random != nil {
		k.disturbAll(before, after)
	}
	return after
}

// disturbAll adds a random error to each float that the kernel has written.
func (k *noisyKernel) disturbAll(before, after memory) {
	trials := k.try(before)
	cancels := k.sums && k.noise.random.IntN(4) == 0 // Terms that cancel often do so exactly.
	for i, a := range k.arrays {
		if !a.Written || !a.DType.IsFloat() {
			continue
		}
		t, common := a.DType, k.common(before, after, i)
		for _, at := range a.Distinct().Elements() {
			v, size := scalar.LoadFloat(t, after[i], at), common
			if trials.magnitudes != nil {
				terms := scalar.LoadFloat(t, trials.magnitudes[i], at)
				size += scalar.Precision(t.Compute()).Epsilon * min(terms, scalar.Precision(t).Greatest)
				// What overflows depends on the order, and an infinity may be a product that is never rounded.
				if k.noise.fused && t != backend.F16 && (math.IsInf(terms, 0) || k.adds && math.IsNaN(v) && !math.IsNaN(terms)) {
					v = [...]float64{0, math.NaN()}[k.noise.random.IntN(2)]
				}
			}
			spoiled := trials.spoiled[at] || k.scales && (math.IsInf(v, 0) && scalar.LoadFloat(t, trials.least[i], at) < 2*scalar.Precision(t).Least ||
				v == 0 && math.IsInf(scalar.LoadFloat(t, trials.greatest[i], at), 0))
			lost := 0.0
			if trials.rounded != nil && finite(v-scalar.LoadFloat(t, trials.rounded[i], at)) {
				lost = math.Abs(v - scalar.LoadFloat(t, trials.rounded[i], at))
			}
			switch {
			case spoiled && k.noise.leaps && k.noise.random.IntN(2) == 0:
				v, k.noise.leapt = math.NaN(), true
			case cancels && finite(size) && math.Abs(v) < residue*size:
				v = 0
			default:
				v = k.disturb(t, v, size, lost)
			}
			scalar.StoreFloat(t, after[i], at, v)
		}
	}
}

// disturb returns v with the model's error, and with one of the given size; or with what a real sum
// lost, if that is more.
func (k *noisyKernel) disturb(t backend.DType, v, size, lost float64) float64 {
	random, narrow := k.noise.random, k.noise.fused && t == backend.F16
	switch {
	case narrow && math.IsInf(v, 0) && random.IntN(2) == 0:
		return math.Copysign(scalar.Precision(t).Greatest, v)
	case !finite(v) || !finite(size), v == 0 && size == 0 && !narrow:
		return v
	}
	if k.turns && math.Abs(v) > 1e-6 { // A smaller result comes of a small argument.
		size += scalar.Precision(t).Epsilon / 2
	}
	size += scalar.ULP(t, v) + k.ulps*scalar.ULP(t.Compute(), v)
	return v + max(size, lost)*(2*random.Float64()-1)
}

// common returns the error that all elements of a written operand may have, whatever their size.
func (k *noisyKernel) common(before, after memory, operand int) float64 {
	t := k.arrays[operand].DType
	own, compute := scalar.Precision(t), scalar.Precision(t.Compute())
	switch {
	case k.floor:
		return compute.Least / compute.Epsilon
	case k.attends == nil:
		return 0
	}
	terms := 1.0
	for _, i := range k.attends {
		terms *= typical(k.arrays[i].Floats(before[i]))
	}
	return (terms + typical(k.arrays[operand].Floats(after[operand]))) * (own.Epsilon/2 + k.ulps*compute.Epsilon)
}

// typical returns the root mean square of some values, with zero for those that are not finite.
func typical(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		if finite(v) {
			sum += v * v
		}
	}
	return math.Sqrt(sum / float64(len(values)))
}
