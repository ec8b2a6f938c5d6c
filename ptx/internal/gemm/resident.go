package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A resident is the kernel for a convolution on cells whose weights, for one panel of filters, fit
// in shared memory. A block loads them once and stays for many tiles. Each of its warpgroups has
// tiles and a buffer of its own, and they take turns at the tensor cores:
//
//	group 0   load │ multiply │ store, load         │ multiply │
//	group 1   load            │ multiply │ store, load         │ multiply │
//	group 2   load                       │ multiply │ store, load
//
// A wgmma with only a panel of columns would wait for shared memory, so this computes the
// transpose: filters by cells.
type resident struct{ groups int }

const residentCells = 256 // of a tile

func (r resident) String() string { return fmt.Sprintf("window-resident%d", r.groups) }

func (r resident) layouts(p *problem, t taps) (image, weights layout) {
	return newLayout(p.A.DType, residentCells+t.halo, panel, true, true), newLayout(p.B.DType, panel, panel, deep(&p.B), true)
}

func (r resident) suits(p *problem, target asm.Target) bool {
	cells, t, ok := p.cells()
	unrounded := p.C.DType != p.A.DType // which the buffer of halves cannot pass on
	if !ok || unrounded || p.image.factor != 0 || cells.Axes[1].Size()%panel != 0 || !vectors(&p.B) {
		return false
	}
	image, weights := r.layouts(p, t)
	return p.K()/panel*weights.Bytes()+r.groups*(image.Bytes()+asm.GateBytes) <= target.SharedBytes
}

// A residentBlock is a resident under construction.
type residentBlock struct {
	resident
	k              *kernel
	taps           taps
	cells          *array
	image, weights layout // the group's buffer, and the first block of weights

	group, thread asm.Value // the thread's place in its group
	turns, parity asm.Value // a gate for each group, and the phase that this one waits for
	sums          []asm.Value
}

func (r resident) program(p *problem, target asm.Target, _ place) asm.Program {
	cells, t, _ := p.cells()
	q := *p
	q.A, q.C = cells, cellsOf(p.C, cells.Axes[0])

	k := newKernel(target, "gemm_resident")
	k.MinBlocks = 1
	b := &residentBlock{resident: r, k: k, taps: t, cells: k.array(&cells, 1)}
	b.group, b.thread = k.Div(k.Warp(), 4), k.Rem(k.Thread(), asm.WarpgroupThreads)
	b.image, b.weights = r.layouts(p, t)
	b.weights.Base = k.Shared(p.K()/panel*b.weights.Bytes(), asm.SwizzleAlign)
	b.image.Base = k.MulAdd(b.group, b.image.Bytes(), k.Shared(r.groups*b.image.Bytes(), asm.SwizzleAlign))
	b.turns = k.Shared(r.groups*asm.GateBytes, asm.GateBytes)
	b.parity = k.Var(k.Select(k.Eq(b.group, 0), asm.Int(asm.U32, 1), 0))
	b.sums = k.zeros(backend.F32, residentCells/2)
	k.When(k.Lt(k.Thread(), r.groups), func() { k.InitGate(k.Gate(b.turns, k.Thread()), asm.WarpgroupThreads) })

	left, result := k.Mul(k.Block(1), panel), newResult(k, &q)
	b.loadWeights(&p.B, left)
	round, end, blocks := k.Mul(k.Blocks(0), residentCells), k.Size(q.M()), cells.Axes[1].Size()/panel
	k.For(k.Mul(k.Block(0), residentCells), end, k.Mul(round, r.groups), func(first asm.Value) {
		top := k.MulAdd(b.group, round, first)
		k.IfElse(k.Lt(top, end), func() {
			for block := range blocks {
				b.loadImage(top, block)
				b.multiply(block, blocks)
			}
			b.store(result, top, left)
		}, func() {
			for range blocks {
				b.inTurn(func() {})
			}
		})
	})
	panels := asm.CeilDiv(p.N(), panel)
	down := min(max(target.Multiprocessors/panels, 1), asm.CeilDiv(q.M(), residentCells))
	return asm.Program{Launches: []asm.Launch{k.Launch(r.groups*asm.WarpgroupThreads, down, panels)}}
}

func (b *residentBlock) loadWeights(v *igemm.View, left asm.Value) {
	k, zero := b.k, asm.Int(asm.U32, 0)
	l := newLoader(k, k.array(v, 1), b.weights, k.Thread(), b.groups*asm.WarpgroupThreads, zero, left)
	k.awaitInputs()
	k.For(zero, v.Axes[depth].Size(), panel, func(index asm.Value) {
		to := b.weights
		to.Base = k.MulAdd(index, to.Bytes()/panel, to.Base)
		l.copy(to, index, asm.Value{}, asm.Value{})()
	})
	b.awaitCopies()
	k.Barrier()
}

func (b *residentBlock) awaitCopies() {
	b.k.CommitCopies()
	b.k.AwaitCopies(0)
	b.k.PublishShared()
}

func (b *residentBlock) barrier() { b.k.TeamBarrier(b.k.Add(b.group, 1), asm.WarpgroupThreads) }

// loadImage fills the group's buffer with one panel of the channels of a tile and its halo.
func (b *residentBlock) loadImage(top asm.Value, block int) {
	k, zero := b.k, asm.Int(asm.U32, 0)
	load := func(line asm.Value, lines int) {
		some := newLayout(b.image.dtype, lines, panel, true, true)
		some.Base = k.MulAdd(line, some.Pitch(), b.image.Base)
		l := newLoader(k, b.cells, some, b.thread, asm.WarpgroupThreads, zero, k.Add(top, line))
		l.copy(some, asm.Int(asm.U32, block*panel), asm.Value{}, asm.Value{})()
	}
	// The sums are not in use before the first panel, which leaves registers to work on more lines at once.
	lines := haloUnit
	if block == 0 {
		lines *= 4
	}
	whole := b.image.lines / lines * lines
	k.For(zero, whole, lines, func(line asm.Value) { load(line, lines) })
	if whole < b.image.lines {
		load(asm.Int(asm.U32, whole), b.image.lines-whole)
	}
	b.awaitCopies()
	b.barrier()
}

// inTurn has the groups start their MMAs one after another. Otherwise they would share the
// tensor cores, end together, and leave them idle together.
func (b *residentBlock) inTurn(start func()) {
	k := b.k
	k.AwaitPhase(k.Gate(b.turns, b.group), b.parity)
	k.Set(b.parity, k.Xor(b.parity, 1))
	start()
	k.Arrive(k.Gate(b.turns, k.Rem(k.Add(b.group, 1), b.groups)))
}

func (b *residentBlock) multiply(block, blocks int) {
	k, t, zero := b.k, b.taps, asm.Int(asm.U32, 0)
	b.inTurn(func() {
		k.BeginMMAs()
		for tap := range t.window.Size() {
			weights := b.weights
			weights.Base = k.Add(weights.Base, (tap*blocks+block)*weights.Bytes())
			shift := k.Size(t.first + tap/t.window[1]*t.down + tap%t.window[1]*t.right)
			for z := range panel / square {
				k.GroupMMA(body.Halves[b.image.dtype], b.sums, weights.factor(k, zero, z), b.image.factor(k, shift, z), k.Truth(block+tap+z > 0))
			}
		}
		k.CommitMMAs()
	})
	k.AwaitMMAs(0)
	b.barrier()
}

// store rounds the sums and transposes them into the buffer, and writes whole rows from there.
func (b *residentBlock) store(r *result, top, left asm.Value) {
	k, t := b.k, b.image.dtype
	// Blocks of 8×8 come in pairs, for the warp's two octets of filters.
	cell := k.MulAdd(k.Div(k.Lane(), 16), octet, k.Rem(k.Lane(), octet))
	chunk := k.MulAdd(k.Div(b.thread, 32), 2, k.Rem(k.Div(k.Lane(), octet), 2))
	for i := 0; i < len(b.sums); i += 8 {
		blocks := make([]asm.Value, 4)
		for j := range blocks {
			blocks[j] = k.NarrowPair(body.Halves[t], b.sums[i+2*j], b.sums[i+2*j+1])
		}
		k.Emit("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16", k.Chunk(b.image.Tile, cell, chunk, 2*i, 0), blocks)
	}
	b.barrier()

	const perPass, batch = asm.WarpgroupThreads / octet, 4
	chunk = k.Rem(b.thread, octet)
	k.For(k.Div(b.thread, octet), residentCells, batch*perPass, func(row asm.Value) {
		strips := make([]strip, batch)
		for i := range strips {
			words := k.LoadVector(asm.U32, 4, k.Chunk(b.image.Tile, row, chunk, i*perPass, 0))
			strips[i] = strip{
				matrix: asm.Int(asm.U32, 0), row: k.Add(k.Add(top, row), i*perPass), column: k.MulAdd(chunk, octet, left),
				sums: k.unpack(t, octet, words),
			}
		}
		r.write(strips...)
	})
	b.barrier()
}
