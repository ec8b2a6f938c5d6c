package linear

import (
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// fetcher returns what starts to copy the weights of a unit, if there is one, to a slot. What is past the end of a row becomes zeros.
func (g *gemv) fetcher() func(unit, slot asm.Value) {
	weight, rowBytes, lastRow := g.EarlyPointer(1, g.W.Offset*g.W.DType.Size()), g.Size(spec.WeightShape(g.Linear)[2]*g.W.DType.Size()), g.Size(g.Out-1)
	rowAt := func(row asm.Value) asm.Value { return g.Op(asm.U64, "mad.wide.u32", row, rowBytes, weight) }
	quantised := func(band, turn, slot asm.Value) {
		const lanes = warpSize / spans
		span, inSpan := g.Div(g.Lane(), lanes), g.Mul(g.Rem(g.Thread(), lanes), asm.ChunkBytes)
		first := g.MulAdd(g.MulAdd(turn, spans, span), g.spanBytes(), inSpan)
		from, left := g.Index(rowAt(g.Mul(band, g.band)), first, 1), g.Sub(g.Mul(rowBytes, g.band), first).As(asm.S32)
		to := g.StreamTo(g.Add(g.MulAdd(span, g.spanPitch(), slot), inSpan))
		copyAll := func(exists func(at int) asm.Value) {
			for at := 0; at < g.spanBytes(); at += lanes * asm.ChunkBytes {
				var inside asm.Value
				if g.spanBytes()-at < lanes*asm.ChunkBytes {
					inside = g.Lt(inSpan, g.spanBytes()-at)
				}
				g.When(inside, func() { g.CopyChunk(to.Plus(at), asm.Streamed.At(from).Plus(at), exists(at)) })
			}
		}
		if g.whole {
			copyAll(func(int) asm.Value { return asm.Value{} })
		} else {
			copyAll(func(at int) asm.Value { return g.Gt(left, at) })
		}
	}
	plain := func(band, turn, slot asm.Value) { // The halves of each line of an odd row change places, for the banks' sake.
		first, exists := g.MulAdd(turn, g.turn, g.Mul(g.Lane(), piece)), asm.Value{}
		if !g.whole {
			exists = g.Lt(first, g.terms)
		}
		even, odd := g.StreamTo(g.MulAdd(g.Lane(), asm.ChunkBytes, slot)), g.StreamTo(g.MulAdd(g.Xor(g.Lane(), 4), asm.ChunkBytes, slot))
		for r := range g.band {
			g.CopyChunk([...]asm.Address{even, odd}[r%2].Plus(2*r*g.turn), asm.Streamed.At(g.Index(rowAt(g.Min(g.MulAdd(band, g.band, r), lastRow)), first, 2)), exists)
		}
	}
	return func(unit, slot asm.Value) {
		g.If(g.Lt(unit, g.units), func() {
			if band, turn := g.DivMod(unit, g.turnsOfBand); g.Banded {
				quantised(g.Add(g.firstBand, band), turn, slot)
			} else {
				plain(g.Add(g.firstBand, band), turn, slot)
			}
		})
		g.CommitCopies()
	}
}

// stageRows copies X to shared memory, filled up to whole turns with zeros. For codes that are multiplied as they are,
// it also adds up each group.
func (g *gemv) stageRows() {
	const inFlight = 4
	x, stride, perRow := g.operand(0), g.Param(asm.Int(asm.U64, 2*g.X.Strides[0])), g.Divisor(asm.U32, g.bandTurns*g.turn/piece)
	all := g.Mul(g.rows, perRow.Value) // whole warps
	g.For(g.Thread(), all, inFlight*g.threads(), func(first asm.Value) {
		var numbers, places [inFlight]asm.Value
		var words [inFlight][]asm.Value
		for j := range numbers {
			numbers[j] = g.Add(first, j*g.threads())
			row, i := g.DivMod(numbers[j], perRow)
			from := g.Index(g.MulAdd(g.Convert(asm.U64, row), stride, x), i, asm.ChunkBytes)
			words[j] = g.loadPiece(g.X.DType, asm.Global.At(from), g.And(g.Lt(numbers[j], all), g.Lt(g.Mul(i, piece), g.terms)))
			places[j] = g.MulAdd(g.Add(i, g.Div(i, g.stretch()/piece)), asm.ChunkBytes, g.MulAdd(row, g.pitch, g.staged))
		}
		for j, number := range numbers {
			exists := g.Lt(number, all)
			if g.When(exists, func() { g.Store(asm.Shared.At(places[j]), words[j]...) }); g.apart {
				lanes := g.Format.Group / piece
				sum := g.acrossLanes(g.total(g.widen(g.X.DType, words[j]...)), lanes)
				g.When(g.And(exists, g.Eq(g.Rem(number, lanes), 0)), func() { g.Store(asm.Shared.At(g.Index(g.totals, g.Div(number, lanes), 4)), sum) })
			}
		}
	})
}
