package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A tiled is the kernel in which a block computes a tile of the result, in steps along the depth.
// Each step's blocks of A and B go through a ring of stages in shared memory, so that copies for
// later steps are in flight while the core multiplies.
//
// A small result would leave most of the device idle, so the depth can be divided twice: each step
// among slices of the block's warps, and the steps among several blocks (split-K).
type tiled struct {
	core                core
	rows, columns, step int
	stages              int
	slices              int
	blocks              int  // that should fit on a multiprocessor
	rate                int  // multiply-adds in a cycle of one multiprocessor, as measured on Hopper
	parts               int  // blocks that share a tile
	clustered           bool // whether those are a cluster
}

// A core multiplies blocks that are in shared memory, into F32 sums in registers.
type core interface {
	fmt.Stringer

	// threads returns the size of a slice that computes a whole tile.
	threads(rows, columns int) int

	// layout says how a block of a factor is to lie in shared memory.
	layout(v *igemm.View, lines, step int) layout

	// lag returns how many steps may still be under way when the next one starts.
	lag() int

	// padding returns how many unused sums after each row keep its pieces in different banks.
	padding() int

	// start sets up the sums of a thread, given its place in its slice.
	start(k *kernel, t *tiled, thread, slice asm.Value) sums
}

// sums is a thread's share of a tile.
type sums interface {
	// multiply adds a step's product. It calls meanwhile once it has started its first reads.
	multiply(a, b layout, meanwhile func())

	// finish waits for the MMAs, and lists the sums.
	finish(a, b layout) []piece
}

// A piece is the sums for neighbouring columns, from (row+down, column+right) of a tile.
type piece struct {
	row, column asm.Value
	down, right int
	sums        []asm.Value
}

func (t tiled) String() string {
	s := fmt.Sprintf("%v-%dx%dx%d-stages%d", t.core, t.rows, t.columns, t.step, t.stages)
	if t.slices > 1 {
		s += fmt.Sprintf("-slices%d", t.slices)
	}
	if t.clustered {
		s += fmt.Sprintf("-cluster%d", t.parts)
	} else if t.parts > 1 {
		s += fmt.Sprintf("-parts%d", t.parts)
	}
	return s
}

func (t *tiled) threads() int { return t.core.threads(t.rows, t.columns) * t.slices }

func (t *tiled) tiles(p *problem) int {
	return p.Batch * asm.CeilDiv(p.M(), t.rows) * asm.CeilDiv(p.N(), t.columns)
}

func (t *tiled) layouts(p *problem) (a, b layout) {
	return t.core.layout(&p.A, t.rows, t.step), t.core.layout(&p.B, t.columns, t.step)
}

// sharedBytes is the room for the stages, which is then reused for the sums.
func (t *tiled) sharedBytes(p *problem) int {
	a, b := t.layouts(p)
	steps := asm.CeilDiv(newSplit(p.K(), t.parts, t.step).depth, t.step)
	return max(min(t.stages, steps)*(a.Bytes()+b.Bytes()), t.staging(p).bytes())
}

// mostSharedBytes bounds sharedBytes, however the depth is divided.
func (t tiled) mostSharedBytes(p *problem) int {
	a, b := t.layouts(p)
	t.parts = 2
	return max(t.stages*(a.Bytes()+b.Bytes()), t.staging(p).bytes())
}

func (t tiled) program(p *problem, target asm.Target, scratch place) asm.Program {
	s := newSplit(p.K(), t.parts, t.step)
	if t.clustered {
		return asm.Program{Launches: []asm.Launch{t.launch(p, target, s, p)}}
	}
	t.parts = s.parts
	return p.inParts(target, s.parts, scratch, func(into *problem) asm.Launch { return t.launch(p, target, s, into) })
}

// abridged reports whether k is a sketch, which has no need of the core's many instructions: its name has the core.
func (t *tiled) abridged(k *kernel, a, b layout, more ...int) bool {
	sizes := []int{t.rows, t.columns, t.step, t.slices, int(a.dtype), asm.Flag(a.deep), asm.Flag(b.deep)}
	return k.Abridged([]asm.Tile{a.Tile, b.Tile}, append(sizes, more...)...)
}

func (t *tiled) launch(p *problem, target asm.Target, s split, into *problem) asm.Launch {
	k := newKernel(target, "gemm_"+t.core.String())
	k.MinBlocks = t.blocks

	// Blocks that run together should share their factors, so the shorter side counts fastest.
	down, across := asm.CeilDiv(p.M(), t.rows), asm.CeilDiv(p.N(), t.columns)
	block, part, matrix := k.Block(0), k.Block(1), asm.Int(asm.U32, 0)
	if t.clustered {
		block, part = k.Div(block, t.parts), k.Rem(block, t.parts)
	}
	if p.Batch > 1 {
		matrix, block = k.DivMod(block, k.Divisor(asm.U32, down*across))
	}
	slow, fast := k.DivMod(block, k.Divisor(asm.U32, min(down, across)))
	wide := k.Ne(k.Size(min(down, across)-across), 0)
	top, left := k.Mul(k.Select(wide, fast, slow), t.rows), k.Mul(k.Select(wide, slow, fast), t.columns)

	shared := k.Shared(t.sharedBytes(p), asm.SwizzleAlign)
	var cluster *member
	if t.clustered {
		cluster = t.join(k, p, strip{matrix: matrix, row: top, column: left}, part)
	}
	thread, slice := k.Thread(), asm.Int(asm.U32, 0)
	if n := t.core.threads(t.rows, t.columns); t.slices > 1 {
		thread, slice = k.Rem(thread, n), k.Div(thread, n)
	}
	a, b := t.layouts(p)
	r := ring{
		tiled: t, k: k, shared: shared, ragged: p.K()%t.step != 0, brief: s.depth <= t.ahead()*t.step,
		a: newLoader(k, k.array(&p.A, p.Batch), a, k.Thread(), t.threads(), matrix, top),
		b: newLoader(k, k.array(&p.B, p.Batch), b, k.Thread(), t.threads(), matrix, left),
	}
	sums := t.core.start(k, t, thread, slice)
	from, to := s.bounds(k, p.K(), part)
	k.AwaitInputs()
	r.run(sums, from, to)
	k.AdmitNext()

	staging := t.staging(p)
	if !t.abridged(k, a, b, int(staging.dtype)) {
		staging.deposit(k, shared, slice, sums.finish(a, b))
	}
	if t.clustered {
		cluster.finish(staging, shared)
		return k.Launch(t.threads(), t.tiles(p)*t.parts)
	}
	staging.collect(k, shared, newResult(k, into), func(row asm.Value) strip {
		s := strip{matrix: matrix, row: k.Add(top, row), column: left}
		if into != p {
			s.matrix = k.MulAdd(s.matrix, k.Blocks(1), part)
		}
		return s
	})
	return k.Launch(t.threads(), t.tiles(p), s.parts)
}
