package linear

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

const line = 4 * backend.Band // bytes: a word of each row of a band

// A reader gives a lane the weights of its two rows of a band. Past the last row they are those of any other.
type reader struct {
	kernel
	rows [2]asm.Value // where they start; of a band only the first
}

// A span returns piece i of both rows, as F32 that are zero past the end. It is asked for each in order.
type span func(i int) [2][]asm.Value

func (k kernel) newReader(weight, band asm.Value) reader {
	r, size := reader{kernel: k}, k.W.DType.Size()
	if k.Banded {
		shape := spec.WeightShape(k.Linear)
		r.rows[0] = k.Index(k.step(weight, k.Min(band, k.Size(shape[1]-1)), shape[2]*backend.Band*size), k.pair(), 2*size)
		return r
	}
	for i := range r.rows {
		r.rows[i] = k.step(weight, k.Min(k.Add(k.column(band), i), k.Size(k.Out-1)), k.W.Strides[1]*size)
	}
	return r
}

// column returns the first of the lane's two of the result.
func (k kernel) column(band asm.Value) asm.Value {
	return k.MulAdd(band, backend.Band, k.Mul(k.pair(), 2))
}

// A place is where a lane's span starts in a row.
type place struct {
	kernel
	first, left asm.Value // left is signed
}

func (k kernel) placeIn(turn asm.Value) place {
	first := k.Mul(k.MulAdd(turn, spans, k.part()), k.span)
	return place{k, first, k.Sub(k.terms, first).As(asm.S32)}
}

// has returns whether a term of the span exists.
func (p place) has(term int) asm.Value { return p.Gt(p.left, term-term%p.grain()) }

// read starts on a span. It loads so many weights ahead of those that it is asked for.
func (r reader) read(at place, ahead int) span {
	t := r.W.DType
	if r.Format.Quantized() {
		return r.newDecoder(at, r.blocks(at), ahead).piece
	}
	loaded := make([][2][]asm.Value, r.span/piece)
	for i := range loaded {
		if !r.Banded {
			for row, start := range r.rows {
				loaded[i][row] = r.loadPiece(t, asm.ReadOnly.At(r.Index(start, at.first, t.Size())).Plus(i*piece*t.Size()), at.has(i*piece))
			}
			continue
		}
		first := asm.ReadOnly.At(r.Index(r.rows[0], at.first, line/2))
		r.When(at.has(i*piece), func() {
			for j := range piece {
				loaded[i][0] = append(loaded[i][0], r.Load(asm.U32, first.Plus((i*piece+j)*line/2)))
			}
		})
	}
	return func(i int) (weights [2][]asm.Value) {
		if !r.Banded {
			return [2][]asm.Value{r.widen(t, loaded[i][0]...), r.widen(t, loaded[i][1]...)}
		}
		for j, v := range r.widen(t, loaded[i][0]...) {
			weights[j%2] = append(weights[j%2], v)
		}
		return weights
	}
}

// block returns the address of one of those of a span. Past the end of the row, that is the last.
func (r reader) block(at place, b asm.Arg) asm.Address {
	f := r.Format
	return asm.ReadOnly.At(r.Index(r.rows[0], r.Min(r.Add(r.Div(at.first, f.Block), b), r.lastBlock), f.Words()*line))
}

func (r reader) blocks(at place) (blocks []asm.Address) {
	for b := range r.span / r.Format.Block {
		blocks = append(blocks, r.block(at, b))
	}
	return blocks
}

// prefetch asks for a span of a quantised weight. Each lane of a span asks for other lines.
func (r reader) prefetch(at place) {
	if !r.Format.Quantized() {
		return
	}
	for _, block := range r.blocks(at) {
		for word := 0; word < r.Format.Words(); word += 8 {
			r.Emit("prefetch.global.L2", asm.Global.At(r.Index(block.Base, r.Min(r.Add(r.pair(), word), r.Format.Words()-1), line)))
		}
	}
}
