package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// Combine returns a scan or a scatter with op in place of its sum. For Add, or no op, that is the kernel itself.
func Combine(op backend.Op, k backend.Kernel) backend.Kernel {
	if op == 0 || op == backend.Add {
		return k
	}
	return &backend.Combining{Op: op, Kernel: k}
}

// Accumulates reports whether a kernel's result depends on what its output held before, as that of a scatter does.
func Accumulates(kernel backend.Kernel) bool {
	if k, ok := kernel.(*backend.Combining); ok {
		kernel = k.Kernel
	}
	_, ok := kernel.(*backend.Scatter)
	return ok
}

type combining struct{ *backend.Combining }

func (k combining) arrays() []Array  { return Arrays(k.Kernel) }
func (k combining) describe() string { return fmt.Sprintf("%s by %v", Describe(k.Kernel), k.Op) }

func (k combining) check() error {
	_, isScan := k.Kernel.(*backend.Scan)
	s, isScatter := k.Kernel.(*backend.Scatter)
	return errors.Join(
		check(k.Kernel),
		need(k.Op == backend.Mul || k.Op == backend.Min || k.Op == backend.Max, "no combining by %v", k.Op),
		need(isScan || isScatter && s.Add && !s.Scale.Present(), "only a scan, or a scatter with Add and no scale, combines"),
	)
}

func (k combining) run(_ Summing, arrays []memory) {
	// Products of floats are kept in F64, as sums are.
	dst := &arrays[len(arrays)-1]
	wide := dst.DType
	if wide.IsFloat() {
		wide = backend.F64
	}
	widen := func(t backend.DType, x uint64) uint64 { return scalar.Apply(backend.Cast, wide, t, x, 0, 0) }
	terms, totals := read(&arrays[len(arrays)-2], widen), map[int]uint64{}
	// take combines a term into the total that has the given key, and stores that.
	take := func(key int, first uint64, point, at int) {
		total, ok := totals[key]
		if !ok {
			total = first
		}
		totals[key] = scalar.Apply(k.Op, wide, wide, total, terms[point], 0)
		dst.store(at, scalar.Apply(backend.Cast, dst.DType, wide, totals[key], 0, 0))
	}
	if scan, ok := k.Kernel.(*backend.Scan); ok {
		for point, at := range dst.Elements() {
			take(point/scan.N, scalar.Identity(k.Op, wide), point, at)
		}
		return
	}
	targets(&arrays[0], dst, func(point, at int) { take(at, widen(dst.DType, dst.load(at)), point, at) })
}
