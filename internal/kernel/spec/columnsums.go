package spec

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

type columnSums struct{ *backend.ColumnSums }

// Inner returns the kernel within a [backend.Mixed] or a [backend.ColumnSums], and any other as it is.
func Inner(k backend.Kernel) backend.Kernel {
	if sums, ok := k.(*backend.ColumnSums); ok {
		return sums.Kernel
	}
	return Unwrap(k)
}

func (k columnSums) arrays() []Array  { return Arrays(k.Kernel) }
func (k columnSums) describe() string { return Describe(k.Kernel) + ", with column sums" }

// loop returns nil if the kernel has none.
func (k columnSums) loop() *backend.Loop {
	if f, ok := k.Kernel.(*backend.Fused); ok {
		return f.Tail
	}
	l, _ := k.Kernel.(*backend.Loop)
	return l
}

// summed lists the operands of the loop that get sums.
func (k columnSums) summed() (operands []int) {
	l := k.loop()
	for i, a := range Arrays(l) {
		if a.Written && len(a.Strides) == len(l.Axes) && a.Strides[0] == 0 {
			operands = append(operands, i)
		}
	}
	return operands
}

// unsummed returns the kernel that stores each term in an element of its own.
func (k columnSums) unsummed() backend.Kernel {
	l := *k.loop()
	l.Args = slices.Clone(l.Args)
	for _, i := range k.summed() {
		l.Args[i] = backend.Operand{DType: l.Args[i].DType, Strides: nest.RowMajor(nest.Shape(l.Axes))}
	}
	if f, ok := k.Kernel.(*backend.Fused); ok {
		return &backend.Fused{Head: f.Head, Tail: &l, Keep: f.Keep}
	}
	return &l
}

func (k columnSums) check() error {
	l := k.loop()
	if l == nil || len(l.Axes) < 2 || l.Axes[0].Size < 2 || isMixed(k.Kernel) ||
		slices.ContainsFunc(l.Axes[:len(l.Axes)-1], func(a backend.Axis) bool { return a.Reduced }) {
		return errors.New("only a loop or an epilogue with several rows along its last axis has column sums")
	}
	arrays, summed := Arrays(l), k.summed()
	for _, i := range summed {
		a := arrays[i]
		if err := a.check(); err != nil {
			return fmt.Errorf("m%d: %w", i, err)
		}
		if a.DType != backend.F32 || !slices.Equal(a.Strides, append(make([]int, len(l.Axes)-1), 1)) {
			return fmt.Errorf("m%d is no row of F32", i)
		}
	}
	return errors.Join(need(summed != nil, "nothing is summed"), check(k.unsummed()))
}

func (k columnSums) run(s Summing, arrays []memory) {
	plain, first := k.unsummed(), len(arrays)-len(k.loop().Args)
	terms, shapes := slices.Clone(arrays), Arrays(plain)
	for _, i := range k.summed() {
		terms[first+i] = memory{shapes[first+i], make([]byte, shapes[first+i].Bytes())}
	}
	define(plain).run(s, terms)
	for _, i := range k.summed() {
		sums := memory{arrays[first+i].Distinct(), arrays[first+i].bytes}
		totals := make([]total, sums.Len())
		for point, term := range terms[first+i].floats() {
			s.adder(backend.F32).add(&totals[point%len(totals)], term)
		}
		sums.setFloats(values(totals))
	}
}
