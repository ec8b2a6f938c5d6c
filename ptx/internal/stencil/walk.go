package stencil

import (
	"slices"

	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

const threads = 128

// A walk is a kernel under construction. A block has a span of neighbouring vectors of channels, and as many
// lanes of threads for each as fit. The lanes of all blocks with that span take turns at the patches:
//
//	          span 0       span 1
//	part 0  │ lane 0     │ lane 0     │  patches 0, 4, 8…
//	        │ lane 1     │ lane 1     │          1, 5, 9…
//	part 1  │ lane 0     │ lane 0     │          2, 6…
//	        │ lane 1     │ lane 1     │          3, 7…
type walk struct {
	*asm.Kernel
	problem
	shape
	axes        [2]axis
	span, parts int

	part, lane     asm.Value
	first, channel asm.Value // of the block and of the thread, in the own image
	active         asm.Value // whether the thread has a lane and channels
}

func (p problem) newWalk(s shape, name string) *walk {
	const mostTerms = 2048 // that a thread adds to one sum of the gradient by W, which bounds its error
	w := &walk{Kernel: asm.New(p.target, name), problem: p, shape: s, axes: [2]axis{p.axis(s, 0), p.axis(s, 1)}}
	w.MinBlocks, w.span = s.blocks, p.bestSpan(s)
	turns := asm.CeilDiv(w.patches(), w.lanes())
	rounds := asm.CeilDiv(turns, max(s.blocks*p.target.Multiprocessors/w.spans(), 1))
	w.parts = asm.CeilDiv(turns, min(rounds, mostTerms/(s.patch[0]*s.patch[1])))

	var span, vector asm.Value
	w.part, span = w.DivMod(w.Block(0), w.Divisor(asm.U32, w.spans()))
	w.lane, vector = w.DivMod(w.Thread(), w.Divisor(asm.U32, w.span))
	w.first = w.Mul(span, w.Size(w.span*s.vector))
	w.channel = w.MulAdd(vector, s.vector, w.first)
	w.active = w.And(w.Lt(w.lane, w.Size(w.lanes())), w.Lt(w.channel, w.Size(p.own.channels)))
	return w
}

// bestSpan returns the one that leaves the fewest threads idle, of those that take whole sectors of memory.
func (p problem) bestSpan(s shape) (best int) {
	const sector, widest = 32, 40
	vectors, unit := p.own.channels/s.vector, sector/(s.vector*p.own.DType.Size())
	unit, most := min(max(unit, 1), vectors), 0.0
	for span := min(2*unit, vectors); span < vectors+unit && span <= widest; span += unit {
		span := min(span, vectors)
		busy := float64(threads/span*vectors) / float64(asm.CeilDiv(vectors, span))
		if span%(4*unit) != 0 && span < vectors { // and not whole lines
			busy *= 0.9
		}
		if busy > most {
			best, most = span, busy
		}
	}
	return best
}

func (w *walk) lanes() int   { return threads / w.span }
func (w *walk) spans() int   { return asm.CeilDiv(w.own.channels/w.vector, w.span) }
func (w *walk) patches() int { return w.Batch * w.axes[0].patches * w.axes[1].patches }

func (w *walk) launch() asm.Launch { return w.Launch(threads, w.parts*w.spans()) }

// sourceChannel returns the first that the thread reads.
func (w *walk) sourceChannel() asm.Value {
	if w.Groups == 1 {
		return asm.Int(asm.U32, 0)
	}
	return w.Mul(w.Div(w.channel, w.share), w.fan)
}

// A region is the part of an image that a patch touches, from the thread's channels on.
type region struct {
	w       *walk
	image   image
	batch   asm.Value
	corner  [2]asm.Value
	size    [2]asm.Value
	start   asm.Value
	strides [4]asm.Value
}

// regions returns the function that finds the region of a patch, given its image and its number on each axis.
func (w *walk) regions(m image, channel asm.Value, steps [2]int) func(batch asm.Value, patch [2]asm.Value) region {
	r := region{w: w, image: m, size: [2]asm.Value{w.Size(m.size[0]), w.Size(m.size[1])}}
	for axis, stride := range m.Strides {
		r.strides[axis] = w.Param(asm.Int(asm.S32, stride))
	}
	base := w.Index(body.Pointer(w.Kernel, m.Array), w.Mul(channel.As(asm.S32), r.strides[1]), m.DType.Size())
	return func(batch asm.Value, patch [2]asm.Value) region {
		r := r
		offset := w.Mul(batch.As(asm.S32), r.strides[0])
		for i := range r.corner {
			r.corner[i] = w.Mul(patch[i], steps[i])
			offset = w.MulAdd(r.corner[i].As(asm.S32), r.strides[2+i], offset)
		}
		r.batch, r.start = batch, w.Index(base, offset, m.DType.Size())
		return r
	}
}

// has returns whether a position on an axis lies within the image.
func (r region) has(axis, position int) asm.Value {
	return r.w.Lt(r.w.Add(r.corner[axis], position), r.size[axis])
}

// at returns the address of a pixel's channel, and whether there is such a pixel. The stride between columns is part
// of the code, which spares each load two additions and each column two registers.
func (r region) at(row, column, channel int) (at asm.Address, exists asm.Value) {
	size, address := r.image.DType.Size(), r.start
	move := func(axis, steps int) {
		if steps != 0 {
			address = r.w.Index(address, r.strides[axis], steps*size)
		}
	}
	move(2, row)
	if r.image.Strides[1] != 1 {
		move(1, channel)
		channel = 0
	}
	return asm.Global.At(address).Plus((column*r.image.Strides[3] + channel) * size), r.w.And(r.has(0, row), r.has(1, column))
}

// load starts to read some channels of a pixel, in pieces. It returns the function that gives their values.
func (r region) load(row, column, channels, piece int) func() []asm.Value {
	var words []asm.Value
	for channel := 0; channel < channels; channel += piece {
		at, exists := r.at(row, column, channel)
		at.Space = asm.ReadOnly
		r.w.When(exists, func() { words = append(words, body.LoadWords(r.w.Kernel, r.image.DType, piece, at)...) })
	}
	return func() []asm.Value { return body.Widen(r.w.Kernel, r.image.DType, words) }
}

// eachPatch prints the loop over the thread's patches.
func (w *walk) eachPatch(work func(own, source region)) {
	down, across := w.axes[0], w.axes[1]
	own := w.regions(w.own, w.channel, [2]int{down.places, across.places})
	source := w.regions(w.source, w.sourceChannel(), [2]int{down.step, across.step})
	rows, columns := w.Divisor(asm.U32, down.patches), w.Divisor(asm.U32, across.patches)
	w.For(w.MulAdd(w.part, w.Size(w.lanes()), w.lane), w.Size(w.patches()), w.Size(w.parts*w.lanes()), func(i asm.Value) {
		i, column := w.DivMod(i, columns)
		batch, row := w.DivMod(i, rows)
		patch := [2]asm.Value{row, column}
		work(own(batch, patch), source(batch, patch))
	})
}

// A term is one product of a patch: of a value of the source, and of what belongs to the weight or to the
// element of the own image that it joins.
type term struct {
	row, column, channel int // in the own image
	weight               int // among the thread's, which are [vector, fan, taps]
	source               asm.Value
}

// sweep goes down the rows of a patch's source, with as many loads ahead as there are registers for. It
// calls add for each term, and done for each row of the own image that has had its last.
func (w *walk) sweep(source region, add func(term), done func(row int)) {
	down, across := w.axes[0], w.axes[1]
	ahead := w.spareRegisters(w.shape) / max(w.rowWords(w.shape), 1)
	loaded := make([][]func() []asm.Value, len(down.sources))
	finished := 0
	finish := func(next int) {
		for ; finished < down.places; finished++ {
			if slices.ContainsFunc(down.meetings, func(m meeting) bool { return m.place == finished && slices.Contains(down.sources[next:], m.source) }) {
				return
			}
			done(finished)
		}
	}
	for i, row := range down.sources {
		for j := i; j < min(i+ahead, len(loaded)); j++ {
			for _, column := range across.sources[len(loaded[j]):] {
				loaded[j] = append(loaded[j], source.load(down.sources[j], column, w.read(w.shape), w.piece(w.shape)))
			}
		}
		for j, column := range across.sources {
			values := loaded[i][j]()
			for _, y := range down.meetings {
				for _, x := range across.meetings {
					if y.source == row && x.source == column {
						w.terms(y, x, values, add)
					}
				}
			}
		}
		finish(i + 1)
	}
	finish(len(down.sources))
}

func (w *walk) terms(y, x meeting, values []asm.Value, add func(term)) {
	for f := range w.fan {
		for v := range w.vector {
			add(term{y.place, x.place, v, (v*w.fan+f)*w.taps() + y.tap*w.Window[1] + x.tap, values[v/w.share*w.fan+f]})
		}
	}
}
