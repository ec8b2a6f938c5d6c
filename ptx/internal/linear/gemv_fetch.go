package linear

import (
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// fetcher returns what has TMA start to copy the weights of a unit, if there is one, to a slot. What is past the end of a row stays
// as it was. Copies by the threads themselves would hold up all other loads of the multiprocessor, those of earlier kernels too.
func (g *gemv) fetcher() func(unit, slot asm.Value, full asm.Gate) {
	weight, rowBytes, lastRow := g.EarlyPointer(1, g.W.Offset*g.W.DType.Size()), g.Size(spec.WeightShape(g.Linear)[2]*g.W.DType.Size()), g.Size(g.Out-1)
	at := func(row, offset asm.Value) asm.Address {
		return asm.Streamed.At(g.Index(g.Op(asm.U64, "mad.wide.u32", row, rowBytes, weight), offset, 1))
	}
	// left returns how many of some bytes from an offset on come before the end.
	left := func(bytes int, offset, end asm.Value) asm.Value {
		if g.whole {
			return asm.Int(asm.U32, bytes)
		}
		return g.Min(g.Sub(end, g.Min(offset, end)), bytes)
	}
	quantised := func(band, turn asm.Value, slot asm.Address, full asm.Gate) {
		size, end := g.spanBytes(), g.Mul(rowBytes, g.band)
		first := g.Mul(turn, spans*size)
		g.Announce(full, left(spans*size, first, end))
		for span := range spans {
			bytes, exists := left(size, g.Add(first, span*size), end), asm.Value{}
			if !g.whole {
				exists = g.Gt(bytes, 0)
			}
			g.When(exists, func() {
				g.LoadBytes(slot.Plus(span*g.spanPitch()), at(g.Mul(band, g.band), first).Plus(span*size), bytes, full)
			})
		}
	}
	plain := func(band, turn asm.Value, slot asm.Address, full asm.Gate) {
		first := g.Mul(turn, 2*g.turn)
		bytes := left(2*g.turn, first, rowBytes)
		g.Announce(full, g.Mul(bytes, g.band))
		for r := range g.band {
			g.LoadBytes(slot.Plus(r*g.rowPitch()), at(g.Min(g.MulAdd(band, g.band, r), lastRow), first), bytes, full)
		}
	}
	return func(unit, slot asm.Value, full asm.Gate) {
		g.If(g.Lt(unit, g.units), func() {
			band, turn := g.DivMod(unit, g.turnsOfBand)
			g.Elect(func() {
				if g.Banded {
					quantised(g.bandAt(band), turn, asm.Shared.At(slot), full)
				} else {
					plain(g.bandAt(band), turn, asm.Shared.At(slot), full)
				}
			})
		})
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
			if w := words[j]; !g.Banded { // See plainTurn.
				w[1], w[2] = w[2], w[1]
			}
			if g.When(exists, func() { g.Store(asm.Shared.At(places[j]), words[j]...) }); g.apart {
				lanes := g.Format.Group / piece
				sum := g.acrossLanes(g.total(g.widen(g.X.DType, words[j]...)), lanes)
				g.When(g.And(exists, g.Eq(g.Rem(number, lanes), 0)), func() { g.Store(asm.Shared.At(g.Index(g.totals, g.Div(number, lanes), 4)), sum) })
			}
		}
	})
}
