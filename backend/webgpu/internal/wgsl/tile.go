package wgsl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A workgroup is a square of 16 × 16 threads that computes one tile of the result. Thread (y, x) keeps
// the sums of rows y, y + 16, ... and columns x, x + 16, ... in registers: up to 8 × 8 of them.
//
// The depth goes by in slabs of 16. Each thread fetches its share of the next slab of both factors
// while it multiplies the current one, which is in workgroup memory, [depth][vector][thread], with
// the values that a thread needs side by side in vectors.
const (
	side = 16

	enoughTiles = 128     // to keep a GPU busy
	minPart     = 128     // the least depth that is worth a workgroup of its own
	maxPart     = 1 << 14 // the most that one workgroup sums, for accuracy and a short run
)

// A tiling divides a GEMM among workgroups.
type tiling struct {
	*igemm.GEMM
	height, width int // of a thread's sums
	parts         int // of the depth
}

func (t tiling) tiles() []int {
	return []int{t.Batch, ceilDiv(t.M(), side*t.height), ceilDiv(t.N(), side*t.width)}
}

// chooseTiling takes the largest tiles of which there are enough, and splits the depth if there still are few.
func chooseTiling(p *igemm.GEMM) tiling {
	m, n, k := p.M(), p.N(), p.K()
	t := tiling{GEMM: p, height: 8, width: 8}
	if min(m, n) < 8*side || k < minPart || nest.Volume(t.tiles()) < 2*enoughTiles || len(p.B.Axes[igemm.Depth]) > 1 {
		t.height, t.width = min(max(ceilPow2(m)/side, 2), 4), min(max(ceilPow2(n)/side, 2), 4)
	}
	if nest.Volume(t.tiles())*max(k/(4*minPart), 1) < enoughTiles {
		t.height, t.width = 2, 2
	}
	t.parts = max(ceilDiv(k, maxPart), 1)
	if tiles := nest.Volume(t.tiles()); tiles < enoughTiles {
		t.parts = max(t.parts, min(k/minPart, 4*enoughTiles/tiles))
	}
	return t
}

// tiled appends the dispatches for p. Under split-K the parts go to scratch memory, and a loop sums them.
func (g *generator) tiled(p *igemm.GEMM, k *backend.Fused) error {
	if max(p.M(), p.N(), p.K()) > MaxBuffer {
		return errTooLarge
	}
	t := chooseTiling(p)
	placeholder := func(n *nest.Nest) int { return n.Op(backend.Const, backend.F32) }
	rows, columns := resultAxes(p, k)
	if t.parts == 1 {
		n := finish(p, k, 1, placeholder)
		if err := vet(n); err != nil {
			return err
		}
		g.Dispatches = append(g.Dispatches, t.dispatch(n, rows, columns))
		return nil
	}
	sizes := slices.Concat([]int{t.parts, p.Batch}, rows, columns)
	if 4*nest.Volume(sizes) > MaxBuffer {
		return errTooLarge
	}
	sums, saving := g.scratch(backend.F32, sizes), nest.New(p.Batch, p.M(), p.N(), t.parts)
	saving.Store(placeholder(&saving), sums.WithStrides(p.M()*p.N(), p.N(), 1, sums.Strides[0]))
	g.Dispatches = append(g.Dispatches, t.dispatch(saving, []int{p.M()}, []int{p.N()}))

	sums.Strides = append(sums.Strides[1:], sums.Strides[0])
	return g.loop(finish(p, k, t.parts, func(n *nest.Nest) int { return n.Op(backend.ReduceSum, backend.F32, n.Load(sums)) }))
}

// dispatch returns the shader that hands each sum to the nest finish, as the value of its first
// instruction. The nest's axes are the batch, those given, and the part.
func (t tiling) dispatch(finish nest.Nest, rows, columns []int) Dispatch {
	s := &shader{}
	tiles := append([]int{t.parts}, t.tiles()...)
	tile := s.unravel("group", tiles)
	part, batch := tile[0], tile[1]
	top, left := s.let("%s * %s", tile[2], literal(side*t.height)), s.let("%s * %s", tile[3], literal(side*t.width))
	y, x := s.let("thread >> 4u"), s.let("thread & 15u")
	a, b := newSlab(s, &t.A, t.height, batch, top), newSlab(s, &t.B, t.width, batch, left)

	sums := make([][]string, t.height) // [row][vector of columns]
	for i := range sums {
		for range b.vectors {
			sums[i] = append(sums[i], s.variable("vec%df()", b.length))
		}
	}
	depth := s.param(ceilDiv(t.K(), side*t.parts) * side)
	start := s.let("%s * %s", part, depth)
	end := s.let("min(%s + %s, %s)", start, depth, s.param(t.K()))
	a.fetch(start, end)
	b.fetch(start, end)
	s.count(start, end, literal(side), func(k string) {
		a.publish()
		b.publish()
		s.line("workgroupBarrier()")
		next := s.let("%s + %s", k, literal(side))
		a.fetch(next, end)
		b.fetch(next, end)
		const unrolled = 4
		s.count("0u", literal(side), literal(unrolled), func(k string) {
			for step := range unrolled {
				k := s.let("%s + %s", k, literal(step))
				column, row := a.read(k, y), b.read(k, x)
				for i := range sums {
					for j, sum := range sums[i] {
						s.line("%s = fma(vec%df(%s), %s, %[1]s)", sum, b.length, component(column[i/a.length], i%a.length, a.length), row[j])
					}
				}
			}
		})
		s.line("workgroupBarrier()")
	})

	// A loop keeps the epilogue from being compiled once for each sum.
	all := s.variable("array(%s)", strings.Join(slices.Concat(sums...), ", "))
	s.count("0u", literal(t.height*t.width), "1u", func(i string) {
		row := s.let("%s + %s + %s / %s * %s", top, y, i, literal(t.width), literal(side))
		column := s.let("%s + %s + %s %% %s * %s", left, x, i, literal(t.width), literal(side))
		s.when(fmt.Sprintf("(%s < %s) & (%s < %s)", row, s.param(nest.Volume(rows)), column, s.param(nest.Volume(columns))), func() {
			p := newPoint(s, finish, slices.Concat([]string{batch}, s.unravel(row, rows), s.unravel(column, columns), []string{part}))
			p.values[0] = value{s.let("seal(%s[%s / %s][%[2]s %% %[3]s])", all, i, literal(b.length))}
			p.write(finish.Stores())
		})
	})
	return s.dispatch(nest.Volume(tiles))
}
