package replay

import (
	"slices"
	"sort"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A stretch is neighbouring steps in which no row touches what another writes. A kernel may have a multiple of its rows.
type stretch struct{ first, end, rows, parts int }

const (
	leastSteps = 8
	leastRows  = 4 // of a part; fewer leave a GEMM waiting for its own sums
)

// findStretches returns those that are worth sharing, in order.
func findStretches(threads int, steps []Step) (found []stretch) {
	reaches := map[*Kernel][]region{}
	for first := 0; first < len(steps); {
		s, cycles, touched := stretch{first: first, end: first, rows: rowsOf(steps[first].Kernel)}, 0, footprint{}
		for s.parts = min(threads, s.rows/leastRows); s.parts > 1 && s.end < len(steps); s.end++ {
			step := steps[s.end]
			rows := rowsOf(step.Kernel)
			if rows == 0 || rows%s.rows != 0 || len(step.Args) != len(step.Sizes) {
				break
			}
			if reaches[step.Kernel] == nil {
				reaches[step.Kernel] = reachOf(step.Kernel.Kernel)
			}
			if !touched.add(step.Args, reaches[step.Kernel], rows/s.rows) {
				break
			}
			cycles += step.Plan.Cycles
		}
		if s.end-first < leastSteps {
			first++ // The next step may have fewer rows, and so begin a longer stretch.
			continue
		}
		if s.parts, first = min(s.parts, cycles/pool.Grain), s.end; s.parts > 1 {
			found = append(found, s)
		}
	}
	return found
}

// rowsOf returns those into which a kernel can be cut, or 0.
func rowsOf(k *Kernel) int {
	if k.Plan.Rows == nil {
		return 0
	}
	switch k := spec.Unwrap(k.Kernel).(type) {
	case *backend.MatMul:
		return k.M
	case *backend.Fused:
		return k.Tail.Axes[0].Size
	case *backend.Loop:
		return k.Axes[0].Size
	}
	return 0
}

// A region is the bytes from start to end. Row i touches only length of them, from start + i·stride. With a stride of 0, any row may touch any.
type region struct {
	start, end, stride, length int
	written                    bool
}

// reachOf returns the region of each operand of a matmul or a loop within its span.
func reachOf(kernel backend.Kernel) (reach []region) {
	_, isLoop := spec.Unwrap(kernel).(*backend.Loop)
	for i, a := range spec.Arrays(kernel) {
		axis := 0
		if !isLoop && i < 3 { // A, B or C, whose first axis is the batch
			axis = 1
		}
		size := a.DType.Size()
		r := region{start: a.Offset * size, end: a.Bytes(), written: a.Written}
		for j, stride := range a.Strides {
			r.start += min(stride, 0) * (a.Shape[j] - 1) * size
		}
		if a.Extent != 0 {
			r.start = 0
		} else if isLoop || i != 1 {
			r.stride = max(a.Strides[axis], 0) * size
		}
		r.length = r.end - r.start - (a.Shape[axis]-1)*r.stride
		reach = append(reach, r)
	}
	return reach
}

// A footprint has for each binding the regions that a stretch touches, in order and apart.
type footprint map[int][]region

// add takes in a step, of which each so many rows are one of the stretch's. It reports whether the rows are still independent.
func (f footprint) add(args []backend.Ref, reach []region, each int) bool {
	for i, r := range reach {
		r.start, r.end = r.start+args[i].Offset, r.end+args[i].Offset
		r.stride, r.length = each*r.stride, (each-1)*r.stride+r.length
		known := f[args[i].Binding]
		first := sort.Search(len(known), func(j int) bool { return known[j].end > r.start })
		end := first
		for ; end < len(known) && known[end].start < r.end; end++ {
			r = r.with(known[end])
		}
		if r.written && r.length > r.stride {
			return false
		}
		f[args[i].Binding] = slices.Replace(known, first, end, r)
	}
	return true
}

// with returns a region that covers both.
func (r region) with(other region) region {
	both := region{start: min(r.start, other.start), end: max(r.end, other.end), written: r.written || other.written}
	if both.length = both.end - both.start; r.stride == other.stride {
		both.stride, both.length = r.stride, max(r.start+r.length, other.start+other.length)-both.start
	}
	return both
}
