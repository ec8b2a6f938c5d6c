package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A kernel is a function under construction, with the parameters that several of its parts need.
type kernel struct {
	*asm.Kernel
	divisors map[string]asm.Divisor // by axis and digit
}

func newKernel(target asm.Target, name string) *kernel {
	return &kernel{Kernel: asm.New(target, name), divisors: map[string]asm.Divisor{}}
}

// digits splits an index of an axis.
func (k *kernel) digits(a igemm.Axis, index asm.Value) []asm.Value {
	digits := make([]asm.Value, len(a))
	for digit := len(a) - 1; digit > 0; digit-- {
		if a[digit] <= 1 {
			digits[digit] = asm.Int(asm.U32, 0)
			continue
		}
		key := fmt.Sprint(a, digit)
		if _, ok := k.divisors[key]; !ok {
			k.divisors[key] = k.Divisor(asm.U32, a[digit])
		}
		index, digits[digit] = k.DivMod(index, k.divisors[key])
	}
	digits[0] = index
	return digits
}

// A term is one index's part of a linear, with its steps as parameters.
type term struct {
	axis  igemm.Axis // nil if the index need not be split
	steps []asm.Value
}

func (k *kernel) term(t asm.Type, a igemm.Axis, steps []int) term {
	if step, ok := a.Even(steps); ok {
		return term{steps: []asm.Value{k.Number(t, step)}}
	}
	values := make([]asm.Value, len(steps))
	for digit, step := range steps {
		values[digit] = k.Number(t, step)
	}
	return term{a, values}
}

// at returns start plus the term's value at an index.
func (t term) at(k *kernel, index, start asm.Value) asm.Value {
	digits := []asm.Value{index}
	if t.axis != nil {
		digits = k.digits(t.axis, index)
	}
	for i, digit := range digits {
		start = k.MulAdd(k.Convert(start.Type, digit), t.steps[i], start)
	}
	return start
}

// An array is a view inside a kernel.
type array struct {
	*igemm.View
	k       *kernel
	pointer asm.Value
	offset  [2]term
	stride  asm.Value // of the batch
	limits  []limit
}

// A limit is a bound inside a kernel.
type limit struct {
	terms      [2]term
	start, end asm.Value
}

func (k *kernel) array(v *igemm.View, batch int) *array {
	t := offsetType(v, batch)
	a := &array{View: v, k: k, pointer: k.Pointer(v.Span, v.At.Start*v.DType.Size()), stride: k.Number(t, v.Batch)}
	terms := func(t asm.Type, l igemm.Linear) [2]term {
		return [2]term{k.term(t, v.Axes[0], l.Steps[0]), k.term(t, v.Axes[1], l.Steps[1])}
	}
	a.offset = terms(t, v.At)
	for _, b := range v.Bounds {
		a.limits = append(a.limits, limit{terms(asm.S32, b.Linear), k.Param(asm.Int(asm.S32, b.Start)), k.Size(b.Limit)})
	}
	return a
}

// A line is the part of an element's place that its matrix and its first index decide.
type line struct {
	pointer   asm.Value
	positions []asm.Value // for each bound
}

func (a *array) line(matrix, index asm.Value) line {
	k := a.k
	offset := a.offset[0].at(k, index, k.Mul(k.Convert(a.stride.Type, matrix), a.stride))
	l := line{pointer: k.Index(a.pointer, offset, a.DType.Size())}
	for _, limit := range a.limits {
		l.positions = append(l.positions, limit.terms[0].at(k, index, limit.start))
	}
	return l
}

// element returns the address of element index+plus of a line, and whether it is within the bounds.
func (a *array) element(l line, index asm.Value, plus int) (at asm.Address, exists asm.Value) {
	k, size := a.k, a.DType.Size()
	whole := k.Add(index, plus)
	for i, limit := range a.limits {
		position := k.Add(l.positions[i], limit.terms[1].at(k, whole, asm.Int(asm.S32, 0)))
		exists = k.Both(exists, k.Lt(position.As(asm.U32), limit.end))
	}
	t := a.offset[1]
	if step, fixed := t.steps[0].Constant(); fixed && t.axis == nil {
		whole, plus = index, plus*step
	} else {
		plus = 0
	}
	offset := t.at(k, whole, asm.Int(a.stride.Type, 0))
	return asm.Global.At(k.Index(l.pointer, offset, size)).Plus(plus * size), exists
}

// loadWords returns n adjacent elements as they are in memory, or zeros unless valid holds.
func (k *kernel) loadWords(t backend.DType, n int, from asm.Address, valid asm.Value) (loaded []asm.Value) {
	k.When(valid, func() { loaded = body.LoadWords(k.Kernel, t, n, from) })
	return loaded
}

// unpack returns the n elements in words, in their compute type.
func (k *kernel) unpack(t backend.DType, n int, words []asm.Value) (values []asm.Value) {
	if t != backend.U8 {
		return body.Widen(k.Kernel, t, words)
	}
	for _, word := range words {
		for i := range n / len(words) {
			values = append(values, k.And(k.Shr(k.Convert(asm.U32, word), 8*i), 0xff).As(asm.S32))
		}
	}
	return values
}
