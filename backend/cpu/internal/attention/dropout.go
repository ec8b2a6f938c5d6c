package attention

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// tile is the side of the squares of scores that dropout's counters are laid out in. Each word of Philox serves
// one key for two queries that are half a tile apart.
const tile = 16

// A dropper draws the mask of dropout for a block, which starts at the corner of a tile.
type dropper[T float] struct {
	*scorer[T]
	position buffer // of Philox
	words    buffer // a row, as Philox gives them
	draws    buffer // two rows in the order of the keys, with their random bits in the high halves
	kept     buffer

	compare, choose *simd.Call

	constants struct {
		boost, zero T
		threshold   uint32 // of a draw
		_           [simd.Overread]byte
	}
}

func newDropper[T float](s *scorer[T]) *dropper[T] {
	d, words := &dropper[T]{scorer: s}, pool.RoundUp(s.Keys, simd.PhiloxStep)
	d.position, d.words, d.draws = s.buffer(backend.I64, 1, 1), s.buffer(backend.U32, 1, words), s.buffer(backend.U32, 2, words)
	d.kept = s.buffer(backend.Bool, pool.RoundUp(s.rows, tile), s.Keys)
	d.compare = s.Op(backend.Le, simd.Dense(backend.Bool, tile/2*d.kept.Row), simd.Layout{Type: backend.U32}, d.draws.Layout)
	d.choose = s.Op(backend.Select, s.scores.Layout, d.kept.Layout, s.scores.Layout, simd.Layout{Type: s.t})
	d.constants.boost, d.constants.threshold = T(1/(1-s.Dropout)), spec.DropoutThreshold(s.Dropout)<<16
	return d
}

// draw finds which weights of b are kept.
func (d *dropper[T]) draw(w *pool.Worker, args pool.Args, b block) {
	if b.keys == 0 {
		return
	}
	n, draws := pool.RoundUp(b.keys, simd.PhiloxStep), d.draws.in(w)
	pairs := func(p unsafe.Pointer) [][tile / 2]uint64 { return unsafe.Slice((*[tile / 2]uint64)(p), n/tile) }
	words, upper, lower := pairs(d.words.in(w)), pairs(draws), pairs(d.draws.At(draws, 1, 0))
	firstTile := (b.batch*d.Heads+b.head)*pool.Blocks(d.Queries, tile) + b.first/tile
	for top := 0; top < b.rows; top += tile {
		for i := range min(tile/2, b.rows-top) {
			*(*uint64)(d.position.in(w)) = uint64((firstTile+top/tile)*tile/2+i)<<34 + uint64(b.from)
			d.Philox(unsafe.Slice((*uint32)(d.words.in(w)), n), d.seed.at(args, 0, 0, 0), d.stream.at(args, 0, 0, 0), d.position.in(w))
			for t := range words {
				x, u, l := &words[t], &upper[t], &lower[t]
				l[0], l[1], l[2], l[3], l[4], l[5], l[6], l[7] = x[0], x[2], x[4], x[6], x[1], x[3], x[5], x[7]
				u[0], u[1], u[2], u[3], u[4], u[5], u[6], u[7] = x[0]<<16, x[2]<<16, x[4]<<16, x[6]<<16, x[1]<<16, x[3]<<16, x[5]<<16, x[7]<<16
			}
			d.compare.Binary(d.kept.At(d.kept.in(w), top+i, 0), unsafe.Pointer(&d.constants.threshold), draws, 2, b.keys)
		}
	}
}

// thin zeroes the elements of a matrix like scores whose weights are not kept.
func (d *dropper[T]) thin(w *pool.Worker, matrix unsafe.Pointer, b block) {
	d.choose.Ternary(matrix, d.kept.in(w), matrix, unsafe.Pointer(&d.constants.zero), b.rows, b.keys)
}
