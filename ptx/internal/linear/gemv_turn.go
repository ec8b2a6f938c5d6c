package linear

import (
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A share is a lane's sums of one turn for some neighbouring columns of a row.
type share struct {
	row, column, valid asm.Value
	sums               []asm.Value
}

// reader returns what takes the weights of a turn from a slot to registers. The result of that multiplies them.
func (g *gemv) reader() func(slot, turn asm.Value) func() []share {
	if !g.Banded {
		return g.plainTurn
	}
	groups := g.Size(g.bandTurns * g.turn / g.Format.Group)
	return func(slot, turn asm.Value) func() []share {
		var blocks []asm.Address
		for at := 0; at < g.spanBytes(); at += g.Format.Words() * line {
			blocks = append(blocks, asm.Shared.At(g.MulAdd(g.part(), g.spanPitch(), g.MulAdd(g.pair(), 8, slot))).Plus(at))
		}
		d := g.newDecoder(g.placeIn(turn), blocks, g.span)
		if d.loadUpTo(g.span); g.apart {
			return func() []share { return g.codesTurn(d, turn, groups) }
		}
		return func() []share { return g.dequantizedTurn(d, turn) }
	}
}

// stagedAt returns where a stretch of a row of X starts. Rows beyond the last repeat it.
func (g *gemv) stagedAt(row, stretch asm.Value) asm.Value {
	return g.MulAdd(stretch, g.stretchBytes(), g.MulAdd(g.Min(row, g.Sub(g.rows, 1)), g.pitch, g.staged))
}

// plainTurn gives the tensor cores a piece of each row of the band as their A, just as it is loaded: its even pairs of terms are then in
// the upper rows, and its odd pairs in the lower. A row of X has a column of B for each kind, and so is staged with its even pairs first.
func (g *gemv) plainTurn(slot, turn asm.Value) func() []share {
	const stride = spans * piece // terms
	weights := make([][]asm.Value, g.turn/stride)
	from, left := asm.Shared.At(g.MulAdd(g.part(), asm.ChunkBytes, g.MulAdd(g.pair(), g.rowPitch(), slot))), g.Sub(g.terms, g.Mul(turn, g.turn))
	for i := range weights {
		var exists asm.Value
		if !g.whole {
			exists = g.Lt(g.MulAdd(g.part(), piece, i*stride), left)
		}
		g.When(exists, func() { weights[i] = g.LoadVector(asm.U32, 4, from.Plus(2*i*stride)) })
	}
	return func() (shares []share) {
		for first := 0; first < g.height; first += plainRows {
			start := g.stagedAt(g.Add(g.Div(g.pair(), 2), first), turn)
			staged := asm.Shared.At(g.MulAdd(g.part(), asm.ChunkBytes, g.MulAdd(g.Rem(g.pair(), 2), asm.ChunkBytes/2, start)))
			c := [2][]asm.Value{g.zeros(4), g.zeros(4)}
			for i, w := range weights {
				g.MMA(body.Halves[g.X.DType], c[i%2], w, g.LoadVector(asm.U32, 2, staged.Plus(2*i*stride)))
			}
			sum := g.total([]asm.Value{c[0][0], c[0][3], c[1][0], c[1][3]})
			shares = append(shares, share{row: g.Add(g.part(), first), column: g.pair(), sums: []asm.Value{sum}})
		}
		return shares
	}
}

// dequantizedTurn gives them the band as A, and X as B.
func (g *gemv) dequantizedTurn(d *decoder, turn asm.Value) (shares []share) {
	staged, c := asm.Shared.At(g.stagedAt(g.pair(), g.MulAdd(turn, spans, g.part()))), g.zeros(4)
	for i := range g.span / piece {
		g.addPiece([][]asm.Value{c}, d.piece(i), [][]asm.Value{g.LoadVector(asm.U32, 4, staged.Plus(i*asm.ChunkBytes))})
	}
	for r := range 2 {
		shares = append(shares, share{row: g.MulAdd(g.part(), 2, r), column: g.Mul(g.pair(), 2), sums: []asm.Value{c[r], c[2+r]}})
	}
	return shares
}

// codesTurn is dequantizedTurn with the spans summed apart. A row of X has so many groups of the format.
func (g *gemv) codesTurn(d *decoder, turn, groups asm.Value) (shares []share) {
	pieces, stretch := g.Format.Group/piece, g.MulAdd(turn, spans, g.part())
	staged := make([]asm.Address, g.groups())
	for i := range staged {
		own := g.stagedAt(g.Add(g.Rem(g.pair(), 2), 2*i), stretch)
		staged[i] = asm.Shared.At(g.Select(g.Eq(g.Div(g.pair(), 2), g.part()), own, g.blank))
	}
	totals := make([][]asm.Value, g.height)
	for r := range totals {
		shares = append(shares, share{row: asm.Int(asm.U32, r), column: g.Mul(g.pair(), 2), valid: g.Eq(g.part(), 0), sums: g.zeros(2)})
	}
	inSpan := g.span / g.Format.Group
	width := min(4, inSpan&-inSpan)
	for group := range inSpan {
		for r := 0; r < g.height && group%width == 0; r++ {
			first := g.MulAdd(g.Min(g.Sub(g.rows, 1), r), groups, g.Mul(stretch, inSpan))
			totals[r] = g.LoadVector(asm.F32, width, asm.Shared.At(g.Index(g.totals, first, 4)).Plus(4*group))
		}
		codes := make([][2][]asm.Value, pieces)
		for i := range codes {
			codes[i] = d.halves(group*pieces + i)
		}
		for two, from := range staged {
			dots := g.zeros(4)
			for i, pairs := range codes {
				g.mma(dots, pairs, g.LoadVector(asm.U32, 4, from.Plus((group*pieces+i)*asm.ChunkBytes)))
			}
			for r := 2 * two; r < min(2*two+2, g.height); r++ {
				for c, sum := range shares[r].sums {
					g.Set(sum, g.MulAdd(totals[r][group%width], d.factors[c][1], g.MulAdd(dots[2*c+r%2], d.factors[c][0], sum)))
				}
			}
		}
	}
	for _, s := range shares {
		for c, sum := range s.sums {
			s.sums[c] = g.acrossLanes(sum, spans)
		}
	}
	return shares
}
