package wgemm

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A slider builds the kernel for Y or for the gradient by X. Its sums have a row for each channel
// and a column for each pixel, since columns can be many where channels are few, and the handover
// turns them round. A tile has 128 channels, 64 for each group, or 64 with half of the pixels for each.
//
// A step is 64 channels of the source under one tap. For 64 rows that is more to load than the L2
// cache can bring in the time, so there a step has a tall patch and a column of taps.
type slider struct {
	*pipeline
	c        convolution
	channels int
	patch    patch
	taps     int      // in a step
	weights  asm.Tile // of one tap; a stage has those of all, and then the pixels
	parts    int      // the offset in scratch of those of any column sums
}

// sliders returns the tilings that are worth timing, the best guess first. Where sizes vary, it returns all that
// are good enough to spare the compiling of another.
func (c convolution) sliders() (all []*slider) {
	for _, channels := range []int{2 * panel, panel} {
		for _, pixels := range []int{256, 128} {
			s := &slider{c: c, channels: channels, taps: 1}
			s.weights = asm.Tile{Rows: channels, Chunks: panel / 8, Swizzled: true}
			if s.down() {
				s.weights = asm.Tile{Rows: panel, Chunks: channels / 8, Swizzled: true}
			}
			s.patch, _ = c.bestPatch(pixels, false)
			tall, ok := *s, false
			if tall.patch, ok = c.bestPatch(pixels, true); ok && c.Window[0] > 1 {
				if tall.taps = c.Window[0]; tall.sizes().room() >= 3 && tall.cost() < s.cost() {
					s = &tall
				}
			}
			if !c.summing || !s.sizes().crowded() { // Its finishers would lack the registers.
				all = append(all, s)
			}
		}
	}
	if slices.SortStableFunc(all, func(a, b *slider) int { return a.cost() - b.cost() }); asm.SizesVary(c.target) {
		best := float64(all[0].cost())
		return slices.DeleteFunc(all, func(s *slider) bool { return !asm.GoodEnough(float64(s.cost()), best) })
	}
	if 6*all[1].cost() > 7*all[0].cost() {
		return all[:1]
	}
	return all[:2]
}

// cost estimates the cycles that s takes.
func (s *slider) cost() int {
	const (
		bytesPerCycle = 55  // that the L2 cache gives each multiprocessor
		perJob        = 800 // to drain the tensor cores and hand over a tile
	)
	c, f := s.c, s.sizes()
	step := max(s.taps*(4*f.width+64), f.stageBytes/bytesPerCycle)
	job := step*c.source.channels*c.Window[0]*c.Window[1]/(panel*s.taps*c.phases[0]*c.phases[1]) + perJob
	return asm.CeilDiv(f.jobs, c.target.Multiprocessors)*job + 12*f.width // and the last epilogue
}

func (s *slider) String() string { return fmt.Sprintf("wgmma %d×%d", s.channels, s.patch.pixels()) }

func (s *slider) program() asm.Program {
	c, program := s.c, asm.Program{Name: s.String()}
	w := weights{c.W, 1, c.Out, c.In}
	if s.weightMap(w) == nil { // The copy has whole tiles, since TMA is slow to make up missing rows.
		whole := func(n, unit int) int { return asm.CeilDiv(n, unit) * unit }
		w.span, w.out, w.in = c.scratch, whole(c.Out, s.weights.Rows), whole(c.In, panel)
		w.Operand = backend.Operand{DType: w.DType, Strides: []int{w.in, 1, c.Window[1] * w.out * w.in, w.out * w.in}}
		program.Scratch, program.Launches = 2*c.Window[0]*w.Strides[2], []asm.Launch{c.pack(w)}
	}
	depths := asm.CeilDiv(c.source.channels, panel)
	steps := depths * c.Window[0] * c.Window[1] / s.taps
	s.pipeline = newPipeline(c.target, "conv_wgmma", s.sizes(), steps)
	if !c.phased() && s.stages%steps == 0 && c.dest.channels <= s.channels { // A stage always gets the same weights.
		s.lasting = s.taps * s.weights.Bytes()
	}
	if c.phased() {
		s.steps = func(job asm.Value) asm.Value {
			p := s.phase(job)
			return s.Max(s.Mul(s.Mul(p[0].taps, p[1].taps), s.Size(depths)), 1)
		}
	}
	s.parts = program.Scratch
	program.Launches = append(program.Launches, s.launch(func() { s.load(w) }, s.multiply, s.finish))
	if s.period > 0 {
		return c.addParts(program, s.grid(c.target)/s.period, c.target)
	}
	return program
}

// down reports whether the depth runs down a tile of weights, whose lines run along In.
func (s *slider) down() bool { return s.c.Result == backend.ConvX }

func (s *slider) loaded() patch { return s.c.loaded(s.patch, s.taps > 1) }

// tiles returns those of one phase.
func (s *slider) tiles() int {
	return s.patch.count(s.c.places) * asm.CeilDiv(s.c.dest.channels, s.channels)
}

func (s *slider) sizes() frame {
	c := s.c
	f := frame{
		dtype: c.W.DType, groups: 2, width: s.patch.pixels() * s.channels / (2 * panel), blocks: 1,
		stageBytes: s.taps*s.weights.Bytes() + s.loaded().tile().Bytes(),
		handover:   asm.Tile{Rows: s.patch.pixels(), Chunks: s.channels / 8},
		jobs:       s.tiles() * c.phases[0] * c.phases[1],
	}
	if c.summing {
		f.period = asm.CeilDiv(c.dest.channels, s.channels)
	}
	return f
}

// A weights is W, or a copy that may have more channels, which are zeros.
type weights struct {
	backend.Operand
	span, out, in int
}

func (s *slider) weightMap(w weights) *asm.TensorMap {
	c := s.c
	return asm.NewTensorMap(w.Offset, []int{w.in, w.out, c.Window[1], c.Window[0]},
		[]int{w.Strides[1], w.Strides[0], w.Strides[3], w.Strides[2]}, s.weights.Rows)
}

// pack returns the launch that copies W to the scratch span, in another layout.
func (c convolution) pack(packed weights) asm.Launch {
	const threads = 256
	k := asm.New(c.target, "conv_pack")
	k.MinBlocks = 1
	i := k.MulAdd(k.Block(0), threads, k.Thread())
	k.ReturnIf(k.Ge(i, k.Size(packed.out*packed.in)))
	out, in := k.DivMod(i, k.Divisor(asm.U32, packed.in))
	from, to := weightAt(k, c.W, 1, out, in), weightAt(k, packed.Operand, c.scratch, out, in)
	exists := k.And(k.Lt(out, k.Size(c.Out)), k.Lt(in, k.Size(c.In)))
	const atOnce = 9
	taps := c.Window[0] * c.Window[1]
	k.For(index(0), taps, atOnce, func(first asm.Value) {
		var halves [atOnce]asm.Value
		each := func(w backend.Operand, base asm.Value, access func(n int, at asm.Value)) {
			down, across := k.Param(asm.Int(asm.U64, 2*w.Strides[2])), k.Param(asm.Int(asm.U64, 2*w.Strides[3]))
			for n := range min(taps, atOnce) {
				tap := k.Add(first, n)
				at := k.MulAdd(k.Convert(asm.U64, k.Div(tap, c.Window[1])), down, base)
				at = k.MulAdd(k.Convert(asm.U64, k.Rem(tap, c.Window[1])), across, at)
				k.When(k.Lt(tap, taps), func() { access(n, at) })
			}
		}
		k.When(exists, func() {
			each(c.W, from, func(n int, at asm.Value) { halves[n] = k.Load(asm.U16, asm.ReadOnly.At(at)) })
		})
		each(packed.Operand, to, func(n int, at asm.Value) { k.Store(asm.Global.At(at), halves[n]) })
	})
	return k.Launch(threads, asm.CeilDiv(packed.out*packed.in, threads))
}

// locate returns a job's first channel and its patch.
func (s *slider) locate(job asm.Value) (channel asm.Value, at corner) {
	_, tile := s.DivMod(job, s.Divisor(asm.U32, s.tiles()))
	i, channel := s.DivMod(tile, s.Divisor(asm.U32, asm.CeilDiv(s.c.dest.channels, s.channels)))
	return s.Mul(channel, s.channels), s.c.corner(s.Kernel, s.patch, i)
}

// A phase is, on one axis, the pixels offset + i·stride of X. They see the taps first + t·stride for
// t < taps, each at pixel i + ahead - t of Y.
type phase struct{ offset, first, taps, ahead asm.Value }

// phase returns that of a job. Those with the most taps come first.
func (s *slider) phase(job asm.Value) (p [2]phase) {
	c := s.c
	number, _ := s.DivMod(job, s.Divisor(asm.U32, s.tiles()))
	for axis, first := range [2]asm.Value{s.Div(number, c.phases[1]), s.Rem(number, c.phases[1])} {
		stride, pad := c.phases[axis], c.Pad[axis]
		offset := s.Rem(s.Add(first, stride-pad%stride), stride)
		p[axis] = phase{offset, first, s.Div(s.Sub(index(c.Window[axis]+stride-1), first), stride), s.Div(s.Add(offset, s.Size(pad)), stride)}
	}
	return p
}

// A sight is what a step multiplies: the weights of a tap, and the box of the source under it.
type sight struct {
	depth asm.Value // the first channel of the source
	tap   [2]asm.Value
	box   []asm.Value
}

// sweep returns the function that gives the sight of each of a job's steps.
func (s *slider) sweep(job asm.Value, at corner) func(step asm.Value) sight {
	c := s.c
	divide := func(step asm.Value, rows, cols asm.Arg) (depth asm.Value, tap [2]asm.Value) {
		lines := s.Div(step, cols)
		return s.Mul(s.Div(lines, rows), panel), [2]asm.Value{s.Rem(lines, rows), s.Rem(step, cols)}
	}
	if !c.phased() {
		return func(step asm.Value) sight {
			depth, tap := divide(step, c.Window[0]/s.taps, c.Window[1])
			v := sight{depth, tap, c.tapped(s.Kernel, at, depth, tap)}
			if s.down() {
				v.tap = [2]asm.Value{s.Sub(index(c.Window[0]-1), tap[0]), s.Sub(index(c.Window[1]-1), tap[1])}
			}
			return v
		}
	}
	// A phase without taps takes one step, outside the window and the batch, to get its zeros.
	p := s.phase(job)
	image := s.Select(s.Eq(s.Mul(p[0].taps, p[1].taps), 0), s.Size(c.Batch), at.image)
	return func(step asm.Value) sight {
		depth, tap := divide(step, s.Max(p[0].taps, 1), s.Max(p[1].taps, 1))
		place := [2]asm.Value{at.y, at.x}
		for axis, p := range p {
			place[axis], tap[axis] = s.Sub(s.Add(place[axis], p.ahead), tap[axis]), s.MulAdd(tap[axis], c.phases[axis], p.first)
		}
		return sight{depth, tap, []asm.Value{depth, place[1], image, place[0]}}
	}
}

func (s *slider) load(w weights) {
	weights, source := s.Map(w.span, 2*w.Offset, s.weightMap(w)), s.c.source.mapped(s.Kernel, s.loaded(), s.c.stride)
	s.feed(func(job asm.Value) order {
		channel, at := s.locate(job)
		sightOf := s.sweep(job, at)
		return func(step, stage asm.Value, done asm.Gate) {
			v, to := sightOf(step), asm.Shared.At(stage)
			in, out, next := v.depth, channel, 1
			if s.down() {
				in, out, next = out, in, -1
			}
			s.If(s.firstLap, func() {
				for i := range s.taps {
					for n := range s.weights.Panels() {
						s.LoadBox(to, weights, []asm.Value{s.Add(in, n*panel), out, v.tap[1], s.Add(v.tap[0], i*next)}, done, 1)
						to = to.Plus(s.weights.Rows * asm.PanelBytes)
					}
				}
			})
			s.LoadBox(to, source, v.box, done, 1)
		}
	})
}

func (s *slider) multiply() {
	// The source's last channels may leave parts of a step empty. Those come last, to be left out.
	depths := asm.CeilDiv(s.c.source.channels, panel)
	parts, used := panel/16, asm.CeilDiv(s.c.source.channels-(depths-1)*panel, 16)
	if depths == 1 {
		parts = used
	} else if used < parts {
		s.few, s.whole = s.taps*used, func(step, steps asm.Value) asm.Value {
			return s.Lt(s.Mul(step, s.Size(depths)), s.Mul(steps, s.Size(depths-1)))
		}
	}
	band, first := s.group(), index(0) // which 64 channels the group has, and which pixel first
	if s.channels == panel {
		band, first = index(0), s.Mul(s.group(), s.width)
	}
	var start func([]asm.Value, asm.Value)
	if s.c.bias != nil {
		start = s.startFromBias
	}
	s.sum(s.taps*parts, start, func(stage asm.Value, part, col int) (a, b asm.Factor) {
		tap, part := part%s.taps, part/s.taps
		weights, pixels := s.placed(s.weights, stage, tap*s.weights.Bytes()), s.placed(s.loaded().tile(), stage, s.taps*s.weights.Bytes())
		top := s.Add(first, tap*s.c.Dilation[0]*s.patch.line()+col)
		return s.factorAt(weights, s.down(), band, part), s.FactorAcross(pixels, top, part)
	}, func(sums []asm.Value, _, parity asm.Value) {
		chunk := s.Mul(s.Rem(s.warp, s.channels/16), 2)
		s.handOver(sums, parity, true, func(col int) asm.Address { return s.SquareAcross(s.handover, first, chunk, col, 0) })
	})
}

func (s *slider) finish() {
	d, p, every := s.c.dest, s.patch, s.c.phases
	batch, height, width := s.Size(d.batch), s.Size(d.size[0]), s.Size(d.size[1])
	r := s.c.handed
	r.part = func(sum int, block, col asm.Value) asm.Value {
		period := s.Divisor(asm.U32, s.period)
		line, _ := s.DivMod(s.MulAdd(s.Blocks(0), sum, block), period)
		return r.partAt(s.Kernel, s.parts, line, col)
	}
	s.applyTail(r, func(job asm.Value) (asm.Value, rowFinder) {
		channel, at := s.locate(job)
		top, left := at.y, at.x
		if s.c.phased() {
			phase := s.phase(job)
			top, left = s.MulAdd(top, every[0], phase[0].offset), s.MulAdd(left, every[1], phase[1].offset)
		}
		return channel, func(i asm.Value) (row, exists asm.Value) {
			y, x := s.MulAdd(s.Div(i, p.line()), every[0], top), s.MulAdd(s.Rem(i, p.width), every[1], left)
			image := s.Add(at.image, s.Rem(s.Div(i, p.width), p.images))
			exists = s.Both(s.Lt(image, batch), s.Both(s.Lt(y, height), s.Lt(x, width)))
			return s.MulAdd(s.MulAdd(image, height, y), width, x), exists
		}
	})
}
