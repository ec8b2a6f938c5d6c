package conv

import (
	"math"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A finisher fills f with what the routines are to do to their sums, from channel 0 on.
type finisher func(f *simd.Finish, args pool.Args)

// A vector is some floats in an argument of the kernel or, if they are given, the plan's own.
type vector struct {
	arg, offset int
	given       []float32
}

func (v *vector) at(args pool.Args) unsafe.Pointer {
	if v.given != nil {
		return unsafe.Pointer(&v.given[0])
	}
	return unsafe.Add(args[v.arg], 4*v.offset)
}

func repeated(x float64, n int) vector { return vector{given: slices.Repeat([]float32{float32(x)}, n)} }

// An affine is the usual tail of a convolution: a bias or a folded BatchNorm, and then perhaps a ReLU or a ReLU6.
type affine struct {
	scale, bias, low, high vector
	result                 int // among the tail's operands
}

// identity returns the affine that changes no bit.
func (p *problem) identity() affine {
	n := p.Out + simd.Overread/4
	return affine{scale: repeated(1, n), bias: repeated(math.Copysign(0, -1), n), low: repeated(math.Inf(-1), 1), high: repeated(math.Inf(1), 1)}
}

// affineTail returns the kernel's tail, if that is one and nothing else needs the sums.
func (p *problem) affineTail() (a affine, ok bool) {
	if p.fused == nil || p.fused.Keep || p.y.dtype != backend.F32 || p.fused.Tail.Axes[0].Size == 1 { // One pixel may be written over its bias.
		return a, false
	}
	l, first := p.fused.Tail, len(p.fused.Head.Operands())
	store := l.Body[len(l.Body)-1]
	if store.Op != backend.Store || !slices.Equal(l.Args[store.Index].Strides, []int{p.Out, 1}) ||
		slices.ContainsFunc(l.Body[:len(l.Body)-1], func(in backend.Instr) bool { return in.Op == backend.Store || in.Type != backend.F32 }) {
		return a, false
	}
	// take reports whether an instruction is a row with the given stride, and then sets v to it.
	take := func(v *vector, i, stride int) bool {
		switch in := l.Body[i]; {
		case in.Op == backend.Const && stride == 0:
			*v = vector{given: []float32{math.Float32frombits(uint32(in.Bits))}}
		case in.Op == backend.Load && in.Index > 0 && slices.Equal(l.Args[in.Index].Strides, []int{0, stride}):
			*v = vector{arg: first + in.Index, offset: l.Args[in.Index].Offset}
		default:
			return false
		}
		return true
	}
	value := store.Args[0]
	// peel moves on to the other argument, if the value is an operation with such a row for one of its first two.
	peel := func(op backend.Op, v *vector, stride int) {
		if in := l.Body[value]; in.Op == op && take(v, in.Args[1], stride) {
			value = in.Args[0]
		} else if in.Op == op && take(v, in.Args[0], stride) {
			value = in.Args[1]
		}
	}
	a = p.identity()
	a.result = store.Index
	peel(backend.Min, &a.high, 0)
	peel(backend.Max, &a.low, 0)
	if in := l.Body[value]; in.Op == backend.FMA && take(&a.bias, in.Args[2], 1) {
		peel(backend.FMA, &a.scale, 1)
	} else {
		peel(backend.Add, &a.bias, 1)
	}
	return a, l.Body[value].Op == backend.Load && l.Body[value].Index == 0
}

// absorbTail leaves an affine tail to the routines, which then write its result in place of Y. It returns nil for any other.
func (p *problem) absorbTail() finisher {
	a, ok := p.affineTail()
	if !ok {
		return nil
	}
	p.to, p.y.offset, p.fused = len(p.fused.Head.Operands())+a.result, p.fused.Tail.Args[a.result].Offset, nil
	return p.finisherOf(a)
}

// absorbAny is absorbTail for routines that always finish.
func (p *problem) absorbAny() finisher {
	if f := p.absorbTail(); f != nil {
		return f
	}
	return p.finisherOf(p.identity())
}

func (p *problem) finisherOf(a affine) finisher {
	nans := repeated(math.NaN(), p.Out+simd.Overread/4)
	return func(f *simd.Finish, args pool.Args) {
		*f = simd.Finish{Scale: uintptr(a.scale.at(args)), Bias: uintptr(a.bias.at(args)), Low: *(*float32)(a.low.at(args)), High: *(*float32)(a.high.at(args))}
		if math.IsNaN(float64(f.Low)) || math.IsNaN(float64(f.High)) {
			f.Bias, f.Low, f.High = uintptr(nans.at(args)), 0, 0
		}
	}
}

// finishing returns the function that gives a worker's copy of what fill fills.
func (p *problem) finishing(fill finisher) func(w *pool.Worker, args pool.Args) *simd.Finish {
	at := p.local.Take(int(unsafe.Sizeof(simd.Finish{})))
	return func(w *pool.Worker, args pool.Args) *simd.Finish {
		if fill == nil {
			return nil
		}
		f := simd.At[simd.Finish](w.Local, at)
		fill(f, args)
		return f
	}
}

// skip moves f, which may be nil, on by some channels.
func skip(f *simd.Finish, channels int) {
	if f == nil {
		return
	}
	step := uintptr(4 * channels)
	if f.Bias, f.Offset = f.Bias+step, f.Offset+step; f.Scale != 0 {
		f.Scale += step
	}
}
