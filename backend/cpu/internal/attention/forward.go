package attention

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// Forward plans an attention.
func Forward(target pool.Target, k *backend.ExtendedAttention) (pool.Plan, error) {
	switch {
	case k.Pages.Present() && (k.Mask.Present() || k.Dropout != 0):
		return pool.Plan{}, fmt.Errorf("cpu: attention with a page table and a mask or dropout: %w", errors.ErrUnsupported)
	case k.Pages.Present() && k.Q.DType == backend.F64:
		return planPaged[float64](target, k), nil
	case k.Pages.Present():
		return planPaged[float32](target, k), nil
	case k.Q.DType == backend.F64:
		return newForward[float64](target, k).plan(), nil
	}
	return newForward[float32](target, k).plan(), nil
}

type forward[T float] struct {
	*scorer[T]
	values    packed
	toResults *product
	cuts      bool // blocks into pieces, which dropout's tiles do not allow

	results, logs         buffer
	log, normalise, store *simd.Call
}

func newForward[T float](target pool.Target, k *backend.ExtendedAttention) *forward[T] {
	f := &forward[T]{scorer: newScorer[T](target, k, true)}
	f.values.Panels = gemm.InPlace(f.Set, f.v.Layout)
	if f.v.Type != f.t || f.v.Col != 1 || k.Queries > 2*simd.TileRows {
		f.values = f.packed(f.v.Layout, k.Keys, k.ValueDim)
	}
	if f.cuts = k.Ranges.Present() && k.Dropout == 0 && f.keys.copies() && f.values.copies(); f.cuts {
		f.keys.nearOffset, f.values.nearOffset = f.local.Take(f.keys.bytes), f.local.Take(f.values.bytes)
	}
	f.results, f.logs = f.buffer(f.t, f.rows, k.ValueDim), f.column()
	f.toResults = f.product(f.results.Layout, f.scores.Layout, f.values, f.rows, min(span, k.Keys))
	f.log = f.Op(backend.Log, f.logs.Transposed(), f.sums.Transposed())
	f.normalise, f.store = f.inPlace(backend.Mul, f.results, f.sums.Layout), f.Copy(f.out.Layout, f.results.Layout)
	return f
}

func (f *forward[T]) plan() pool.Plan {
	blocks := pool.Blocks(f.Queries, f.rows)
	run := func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			head := i / blocks
			b := f.block(args, head/f.Heads, head%f.Heads, i%blocks)
			if f.cuts {
				f.attendPieces(w, args, b)
			} else {
				f.attend(w, args, b, f.pack(w, args, b))
			}
		}
	}
	return pool.Plan{Phases: []pool.Phase{f.Each(f.Batch*f.Heads*blocks, f.cycles(2), int(f.local), run)}}
}

// pack packs the keys and values of b's head, unless the worker has them, and returns where the values are.
func (f *forward[T]) pack(w *pool.Worker, args pool.Args, b block) (values unsafe.Pointer) {
	kvHead := b.head / (f.Heads / f.KVHeads)
	keys, values := f.k.at(args, b.batch, kvHead, 0), f.v.at(args, b.batch, kvHead, 0)
	stale := w.Memo != b.batch*f.KVHeads+kvHead+1
	w.Memo = b.batch*f.KVHeads + kvHead + 1
	if f.keys.copies() && stale {
		f.keys.pack(w, f.keys.in(w), keys, f.Dim, b.length)
	}
	if f.values.copies() {
		if stale {
			f.values.pack(w, f.values.in(w), values, b.length, f.ValueDim)
		}
		values = f.values.in(w)
	}
	if b.first == 0 {
		f.announceNext(w, args, b.batch, b.head, [4]array{f.q, f.k, f.v, f.out})
	}
	return values
}

// attendPieces cuts a block where one packed sequence ends and the next begins. The keys of a short one are packed
// by themselves, since starting from a whole panel would score several times as many.
func (f *forward[T]) attendPieces(w *pool.Worker, args pool.Args, b block) {
	w.Ahead.Reset()
	if next := b.first + b.rows; next < f.Queries { // In short sequences, reading is much of the work.
		kvHead, rows := b.head/(f.Heads/f.KVHeads), min(f.rows, f.Queries-next)
		from, keys := b.from+b.keys, min(rows, f.Keys-b.from-b.keys)
		w.Ahead.Add(f.k.Layout, f.k.at(args, b.batch, kvHead, 0), from, 0, keys, f.Dim)
		w.Ahead.Add(f.v.Layout, f.v.at(args, b.batch, kvHead, 0), from, 0, keys, f.ValueDim)
		w.Ahead.Add(f.q.Layout, f.q.at(args, b.batch, b.head, 0), next, 0, rows, f.Dim)
		w.Ahead.Add(f.out.Layout, f.out.at(args, b.batch, b.head, 0), next, 0, rows, f.ValueDim)
	}
	for b.rows > 0 {
		piece := b
		for piece.rows = min(simd.TileRows, b.rows); piece.rows < b.rows; piece.rows++ {
			_, end := f.visible(args, b, piece.rows-1)
			if next, _ := f.visible(args, b, piece.rows); next >= end {
				break
			}
		}
		if piece = f.narrowed(args, piece, 1); piece.keys > 2*keyAlignment {
			piece = f.narrowed(args, piece, keyAlignment)
			f.attend(w, args, piece, f.pack(w, args, piece))
		} else {
			piece.near = true
			if kvHead := b.head / (f.Heads / f.KVHeads); piece.keys > 0 {
				f.keys.pack(w, f.keys.of(w, piece), f.k.at(args, b.batch, kvHead, piece.from), f.Dim, piece.keys)
				f.values.pack(w, f.values.of(w, piece), f.v.at(args, b.batch, kvHead, piece.from), piece.keys, f.ValueDim)
			}
			f.attend(w, args, piece, f.values.of(w, piece))
		}
		b.first, b.rows = b.first+piece.rows, b.rows-piece.rows
	}
}

func (f *forward[T]) attend(w *pool.Worker, args pool.Args, b block, values unsafe.Pointer) {
	scores, results := f.scores.in(w), f.results.in(w)
	tops, sums, logs := elements[T](f.tops.in(w), b), elements[T](f.sums.in(w), b), elements[T](f.logs.in(w), b)
	if b.keys > 0 {
		f.score(w, args, b)
	}
	f.weigh(w, b)
	f.log.Unary(f.logs.in(w), f.sums.in(w), 1, b.rows)
	logSums, boost := f.logSum.of(args, b), T(1/(1-f.Dropout))
	for i, sum := range sums {
		logSum := T(math.Inf(1))
		if sum != 0 {
			logSum, sums[i] = tops[i]+logs[i], boost/sum
		}
		*(*T)(f.logSum.At(logSums, i, 0)) = logSum
	}
	if f.dropper != nil {
		f.dropper.draw(w, args, b)
		f.dropper.thin(w, scores, b)
	}
	f.overKeys(w, f.toResults, results, scores, values, b, f.ValueDim)
	f.normalise.Binary(results, results, f.sums.in(w), b.rows, f.ValueDim)
	for i, sum := range sums {
		if sum == 0 { // the query sees no key, whatever the values of those that others see
			f.results.clearRow(w, i)
		}
	}
	f.store.Unary(f.out.of(args, b), results, b.rows, f.ValueDim)
}

// elements returns a column that has an element for each query of b.
func elements[T float](p unsafe.Pointer, b block) []T { return unsafe.Slice((*T)(p), b.rows) }
