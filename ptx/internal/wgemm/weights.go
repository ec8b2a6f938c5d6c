package wgemm

import (
	"fmt"

	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A weightGrad builds the kernel for the gradient by W, whose depth is the pixels. A job sums all taps
// for 64 channels of Y and 64 of X, over a share of the patches:
//
//	                 row 0 of the window   row 1     row 2
//	column 0: group 0 │   64 × 64       │         │         │
//	column 1: group 1 │                 │         │         │
//	column 2: group 2 │                 │         │         │
//
// A stage has for each group the patches of X under its taps, one tall one or else one each, and then
// a patch of Y. That comes last because compute-sanitizer takes the overlapping panels of a tall patch
// to lie end to end. The sums go to scratch as they stand here, and a second launch adds the shares.
type weightGrad struct {
	*pipeline
	c      convolution
	patch  patch
	tall   bool
	splits int
}

func (c convolution) weightGradient() asm.Program {
	l := &weightGrad{c: c}
	if l.patch, l.tall = c.bestPatch(64, true); !l.tall {
		pixels := 64
		if c.Window[0]*c.Window[1] > 4 {
			pixels = 32 // or there would be few stages
		}
		l.patch, _ = c.bestPatch(pixels, false)
	}
	const minSteps = 4
	patches := l.patch.count(c.places)
	steps := max(asm.CeilDiv(patches, max(c.target.Multiprocessors/l.tiles(), 1)), min(patches, minSteps))
	l.splits = asm.CeilDiv(patches, steps)
	l.pipeline = newPipeline(c.target, "conv_weights_wgmma", frame{
		dtype: c.X.DType, groups: c.Window[1], width: c.Window[0] * panel, blocks: 1,
		stageBytes: l.patch.tile().Bytes() + c.Window[1]*l.columnBytes(), jobs: l.tiles() * l.splits,
	}, steps)
	return asm.Program{
		Name:     fmt.Sprintf("wgmma taps split %d", l.splits),
		Scratch:  l.jobs * l.jobSums() * 4,
		Launches: []asm.Launch{l.launch(l.load, l.multiply, nil), l.sumSplits()},
	}
}

func (l *weightGrad) tiles() int   { return asm.CeilDiv(l.c.Out, panel) * asm.CeilDiv(l.c.In, panel) }
func (l *weightGrad) jobSums() int { return l.groups * panel * l.width }

// boxes returns the number that bring a group its part of a stage.
func (l *weightGrad) boxes() int {
	if l.tall {
		return 1
	}
	return l.c.Window[0]
}

func (l *weightGrad) columnBytes() int { return l.boxes() * l.c.loaded(l.patch, l.tall).tile().Bytes() }

func (l *weightGrad) load() {
	c, box := l.c, l.c.loaded(l.patch, l.tall)
	dest, source := c.dest.mapped(l.Kernel, l.patch, unstrided), c.source.mapped(l.Kernel, box, c.Stride)
	l.feed(func(job asm.Value) order {
		split, tile := l.DivMod(job, l.Divisor(asm.U32, l.tiles()))
		out, in := l.DivMod(tile, l.Divisor(asm.U32, asm.CeilDiv(c.In, panel)))
		first := l.Mul(split, l.steps(job))
		return func(step, stage asm.Value, done asm.Gate) {
			at := c.corner(l.Kernel, l.patch, l.Add(first, step))
			l.LoadBox(asm.Shared.At(stage).Plus(l.groups*l.columnBytes()), dest, []asm.Value{l.Mul(out, panel), at.x, at.image, at.y}, done, 1)
			for i := range l.groups * l.boxes() {
				to := asm.Shared.At(stage).Plus(i * box.tile().Bytes())
				tap := [2]asm.Value{index(i % l.boxes()), index(i / l.boxes())}
				l.LoadBox(to, source, c.tapped(l.Kernel, at, l.Mul(in, panel), tap), done, 1)
			}
		}
	})
}

func (l *weightGrad) multiply() {
	y, x := l.patch.tile(), l.patch.tile()
	if l.tall { // the panels of the taps overlap
		x.Rows = l.c.Dilation[0] * l.patch.line()
	}
	l.sum(l.patch.pixels()/16, nil, func(stage asm.Value, part, _ int) (a, b asm.Factor) {
		column := l.placed(x, stage, l.Mul(l.group(), l.columnBytes()))
		return l.FactorDown(l.placed(y, stage, l.groups*l.columnBytes()), index(0), part), l.FactorDown(column, index(0), part)
	}, func(sums []asm.Value, job, _ asm.Value) {
		start := l.Index(l.Pointer(l.c.scratch, 0), job, 4*l.jobSums())
		l.spill(sums, func(row, col asm.Value) asm.Value {
			return l.Index(start, l.MulAdd(l.MulAdd(l.group(), panel, row), l.width, col), 4)
		})
	})
}

// sumSplits returns the launch that writes W. A block has all taps of one output and 32 inputs, and
// its warps take the splits in turn.
func (l *weightGrad) sumSplits() asm.Launch {
	c, k := l.c, asm.New(l.c.target, "conv_weights_sum")
	k.MinBlocks = 1
	warps, taps := 2, c.Window[0]*c.Window[1]
	if l.splits > 4 {
		warps = 8
	}
	if l.splits > 40 {
		warps = 32
	}
	out, left := k.DivMod(k.Block(0), k.Divisor(asm.U32, asm.CeilDiv(c.In, 32)))
	left = k.Mul(left, 32)
	tile := k.MulAdd(k.Div(out, panel), k.Size(asm.CeilDiv(c.In, panel)), k.Div(left, panel))
	start := k.Index(k.Pointer(c.scratch, 0), k.MulAdd(k.Rem(out, panel), l.width, k.Add(k.Rem(left, panel), k.Lane())), 4)
	warp, sums := k.Div(k.Thread(), 32), k.Zeros(asm.F32, taps)
	k.For(warp, k.Size(l.splits), warps, func(split asm.Value) {
		from := asm.ReadOnly.At(k.Index(start, k.MulAdd(split, k.Size(l.tiles()), tile), 4*l.jobSums()))
		for tap, sum := range sums {
			y, x := tap/c.Window[1], tap%c.Window[1]
			k.Set(sum, k.Add(sum, k.Load(asm.F32, from.Plus(4*(x*panel*l.width+y*panel)))))
		}
	})

	shared := k.Shared(warps*32*taps*4, 4) // [warp, input, tap]
	for tap, sum := range sums {
		k.Store(asm.Shared.At(k.Index(shared, k.Thread(), 4*taps)).Plus(4*tap), sum)
	}
	k.Barrier()
	k.For(k.Thread(), 32*taps, 32*warps, func(i asm.Value) {
		total := asm.Float(asm.F32, 0)
		for warp := range warps {
			total = k.Add(total, k.Load(asm.F32, asm.Shared.At(k.Index(shared, i, 4)).Plus(warp*32*taps*4)))
		}
		in, tap := k.Add(left, k.Div(i, taps)), k.Rem(i, taps)
		at := moved(k, weightAt(k, c.W, 1, out, in), k.Div(tap, c.Window[1]), c.W.Strides[2])
		at = moved(k, at, k.Rem(tap, c.Window[1]), c.W.Strides[3])
		k.When(k.Lt(in, k.Size(c.In)), func() { body.Store(k, c.W.DType, asm.Global.At(at), total) })
	})
	return k.Launch(32*warps, c.Out*asm.CeilDiv(c.In, 32))
}
