package kerneltest

import (
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A Tail writes the rest of an epilogue, given the head's result v in its compute type. Arrays in
// memory have type t.
type Tail func(b Builder, t backend.DType, v int)

// Fuse returns head with an epilogue.
func Fuse(head backend.Kernel, keep bool, tail Tail) *backend.Fused {
	k := &backend.Fused{Head: head, Keep: keep}
	result := spec.Arrays(head)[spec.HeadResult(k)]
	columns := result.Shape[len(result.Shape)-1]
	if _, ok := head.(*backend.Conv); ok {
		columns = result.Shape[1]
	}
	b := NewLoop(result.Len()/columns, columns)
	tail(b, result.DType, b.loadComputed(result.DType))
	k.Tail = b.Loop
	return k
}

// loadComputed is Load, and a conversion to the compute type.
func (b Builder) loadComputed(t backend.DType, strides ...int) int {
	return b.as(t.Compute(), b.Load(t, strides...))
}

func (b Builder) as(t backend.DType, v int) int {
	if b.Loop.Body[v].Type == t {
		return v
	}
	return b.Cast(t, v)
}

func (b Builder) plusBias(t backend.DType, v int) int {
	return b.Op(backend.Add, v, b.loadComputed(t, 0, 1))
}

// Bias is the [Tail] that adds a row.
func Bias(b Builder, t backend.DType, v int) { b.Store(b.as(t, b.plusBias(t, v))) }

// BiasReLU is [Bias] and then max(v, 0).
func BiasReLU(b Builder, t backend.DType, v int) {
	b.Store(b.as(t, b.Op(backend.Max, b.plusBias(t, v), b.Const(t.Compute(), 0))))
}

// BiasResidual is [Bias] and then the sum with a matrix.
func BiasResidual(b Builder, t backend.DType, v int) {
	b.Store(b.as(t, b.Op(backend.Add, b.plusBias(t, v), b.loadComputed(t))))
}

// BiasGELU is [Bias], which it stores, and then GELU.
func BiasGELU(b Builder, t backend.DType, v int) {
	v = b.plusBias(t, v)
	b.Store(b.as(t, v))
	b.Store(b.as(t, b.gelu(v)))
}

// widen stores the sums as they are, as for the gradient of a weight that is kept in F32.
func widen(b Builder, _ backend.DType, v int) { b.Store(v) }

// update moves three matrices of F32 by v, as an optimiser does.
func update(b Builder, _ backend.DType, v int) {
	for range 3 {
		b.Store(b.Op(backend.Sub, b.Load(backend.F32), v))
	}
}

// isRounded stores whether v is a value of type t, which it must be since this uses it twice.
func isRounded(b Builder, t backend.DType, v int) {
	b.Store(b.Op(backend.Eq, v, b.as(t.Compute(), b.as(t, v))))
}

// negationIsRounded uses v once, so it stores true for certain only if the head's result is kept.
func negationIsRounded(b Builder, t backend.DType, v int) { isRounded(b, t, b.Op(backend.Neg, v)) }

// assorted has every kind of operand: a column, a scalar, a transposed mask, a gather, coordinates,
// and a transposed result.
func assorted(b Builder, t backend.DType, v int) {
	c, rows := t.Compute(), b.Loop.Axes[0].Size
	v = b.Op(backend.FMA, v, b.Load(c, 0, 0), b.loadComputed(t, 1, 0))
	v = b.Op(backend.Select, b.Load(backend.Bool, 1, rows), v, b.Gather(c, b.Load(backend.I32, 1, 0), 5, b.Loop.Axes[1].Size, 0, 1))
	diagonal := b.Op(backend.Eq, b.Coord(backend.I32, 0), b.Coord(backend.I32, 1))
	b.Store(b.as(t, b.Op(backend.Add, v, b.Cast(c, diagonal))), 1, rows)
	b.Store(diagonal)
}

// FusedCases puts each kind of epilogue behind products and convolutions.
func FusedCases() []Case {
	var cases []Case
	add := func(name string, head backend.Kernel) {
		const output = 3 + 1 + 2 // after the head's operands, its result again, the bias and the residual
		cases = append(cases,
			Case{Name: name + "-bias", Kernel: Fuse(head, false, Bias)},
			Case{Name: name + "-relu-keep", Kernel: Fuse(head, true, BiasReLU)},
			Case{Name: name + "-relu-over-result", Kernel: Fuse(head, false, BiasReLU), InPlace: map[int]int{5: 3}},
			Case{Name: name + "-residual-in-place", Kernel: Fuse(head, false, BiasResidual), InPlace: map[int]int{output: output - 1}},
			Case{Name: name + "-gelu", Kernel: Fuse(head, false, BiasGELU)},
			Case{Name: name + "-widen", Kernel: Fuse(head, false, widen)},
			Case{Name: name + "-rounded-for-two", Kernel: Fuse(head, false, isRounded)},
			Case{Name: name + "-rounded-as-kept", Kernel: Fuse(head, true, negationIsRounded)},
			Case{Name: name + "-assorted", Kernel: Fuse(head, false, assorted)},
			Case{Name: name + "-relu-nan", Kernel: Fuse(head, false, BiasReLU), Data: map[int]Source{4: Values(0.5, math.NaN(), -0.5)}},
		)
	}
	for _, t := range []backend.DType{backend.F32, backend.BF16} {
		for _, s := range [][3]int{{40, 72, 48}, {19, 21, 35}, {1, 40, 136}, {3, 20, 72}, {12, 16, 1048}} {
			add(fmt.Sprintf("%v-%dx%dx%d", t, s[0], s[1], s[2]), MatMul(t, "nt", 1, s[0], s[1], s[2]))
		}
		add(fmt.Sprintf("%v-conv", t), Conv(t, backend.ConvY, 2, 8, 16, 5, 3, 1))
		add(fmt.Sprintf("%v-conv-dx", t), Conv(t, backend.ConvX, 2, 8, 16, 6, 3, 2))
	}
	cases = append(cases, Case{Name: "bf16-conv-many-channels", Kernel: Fuse(Conv(backend.BF16, backend.ConvX, 2, 64, 64, 7, 3, 1), true, assorted)})
	add("bf16-depthwise", depthwise(backend.ConvY))
	add("f64", MatMul(backend.F64, "nn", 1, 9, 11, 13))
	cases = append(cases, mixedCases()...)
	return append(cases, Case{Name: "i32-bias", Kernel: Fuse(MatMul(backend.I32, "tn", 1, 9, 11, 13), false, Bias)})
}
