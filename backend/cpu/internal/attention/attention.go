// Package attention runs [backend.ExtendedAttention] and its gradient a block of queries at a time, so
// that the scores stay in the cache and are never all in memory.
package attention

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

type float interface{ float32 | float64 }

// An array is an operand of [Batch, Heads, rows, columns].
type array struct {
	simd.Layout
	arg, offset, batch, head int
}

// A block is some queries of one head.
type block struct {
	batch, head, first, rows int
	length                   int  // keys that the batch has
	from, keys               int  // the queries see no keys but so many from there on, which are the columns of scores
	near                     bool // whether just those keys and values are packed, and not all of the head's
	open                     bool // whether each query sees all of those
}

func (a array) at(args pool.Args, batch, head, row int) unsafe.Pointer {
	return unsafe.Add(args[a.arg], (a.offset+batch*a.batch+head*a.head+row*a.Row)*a.Type.Size())
}

func (a array) of(args pool.Args, b block) unsafe.Pointer {
	return a.at(args, b.batch, b.head, b.first)
}

// overKeysOf returns the corner that b has of an array with a column for each key.
func (a array) overKeysOf(args pool.Args, b block) unsafe.Pointer {
	return a.At(a.of(args, b), 0, b.from)
}

// announce lists the given rows and columns of the head after the given one, to be fetched.
func (a array) announce(w *pool.Worker, args pool.Args, heads, batch, head, rows, cols int) {
	if head++; head == heads {
		batch, head = batch+1, 0
	}
	w.Ahead.AddAt(a.Layout, uintptr(args[a.arg])+uintptr((a.offset+batch*a.batch+head*a.head)*a.Type.Size()), rows, cols)
}

// announceNext starts the worker's list with the next head's part of arrays shaped as Q, K, V and
// Out, if heads are so short that reading one is much of its time.
func (s *scorer[T]) announceNext(w *pool.Worker, args pool.Args, batch, head int, arrays ...[4]array) {
	w.Ahead.Reset()
	if max(s.Keys, s.Queries) > 2*span {
		return
	}
	kvHead := head / (s.Heads / s.KVHeads)
	for _, a := range arrays {
		a[1].announce(w, args, s.KVHeads, batch, kvHead, s.Keys, s.Dim)
		a[2].announce(w, args, s.KVHeads, batch, kvHead, s.Keys, s.ValueDim)
		a[0].announce(w, args, s.Heads, batch, head, s.Queries, s.Dim)
		a[3].announce(w, args, s.Heads, batch, head, s.Queries, s.ValueDim)
	}
}

// A buffer is a matrix in a worker's memory.
type buffer struct {
	simd.Layout
	offset int
}

func (b buffer) in(w *pool.Worker) unsafe.Pointer { return unsafe.Add(w.Local, b.offset) }

func (b buffer) clearRow(w *pool.Worker, i int) {
	clear(unsafe.Slice((*byte)(b.At(b.in(w), i, 0)), b.Row*b.Type.Size()))
}

// A scorer computes the masked scores of a block, which is how both directions begin.
type scorer[T float] struct {
	*backend.ExtendedAttention
	pool.Target
	t     backend.DType // in which all is computed
	rows  int           // in a block
	local pool.Space
	args  int

	// Where products take pairs of BF16, the factors that the kernel is given must stay as they are. What would scale one
	// of them scales the product, or the other factor.
	paired bool
	factor backend.DType // of the buffers of those

	q, k, v, mask, length, ranges, seed, stream, out, logSum array

	capper  *capper[T]  // nil without a soft cap
	dropper *dropper[T] // nil without dropout

	seen                   buffer // where an added mask is not -Inf
	queries, scores, masks buffer // the queries are scaled, unless they are paired
	tops, sums             buffer // columns: see weigh
	keys                   packed // absent if the queries are so few that keys are read in place
	toScores               *product

	loadQueries, scale, loadMask, addMask, findSeen, applyMask, hide *simd.Call
	top, subtract, exp, sum                                          *simd.Call // on scores

	// Vector routines read these, and beyond them.
	constants struct {
		scale, minusInf, zero T
		stairs                [2*mostRows + simd.Overread]bool // true, and from mostRows on false
	}
}

const mostRows = 2 * simd.SquareSide

// array returns the next operand of the kernel.
func (s *scorer[T]) array(o backend.Operand) array {
	if !o.Present() {
		return array{}
	}
	var strides [4]int
	copy(strides[:], o.Strides)
	s.args++
	return array{simd.Layout{Type: o.DType, Row: strides[2], Col: strides[3]}, s.args - 1, o.Offset, strides[0], strides[1]}
}

// buffer returns a new matrix whose rows have room for whole vectors.
func (s *scorer[T]) buffer(t backend.DType, rows, cols int) buffer {
	stride := pool.RoundUp(cols, 16)
	if stride%256 == 0 { // or its rows would crowd a few sets of the cache
		stride += 16
	}
	return buffer{simd.Dense(t, stride), s.local.Take(rows * stride * t.Size())}
}

// column returns a new buffer with one element for each query, which stands for its whole row.
func (s *scorer[T]) column() buffer {
	return buffer{simd.Layout{Type: s.t, Row: 1}, s.local.Take(s.rows * s.t.Size())}
}

// inPlace returns a call that applies op to a buffer and the given others.
func (s *scorer[T]) inPlace(op backend.Op, b buffer, others ...simd.Layout) *simd.Call {
	return s.Op(op, append([]simd.Layout{b.Layout, b.Layout}, others...)...)
}

func newScorer[T float](target pool.Target, k *backend.ExtendedAttention, mayBeFew bool) *scorer[T] {
	s := &scorer[T]{ExtendedAttention: k, Target: target, t: k.Q.DType.Compute(), rows: 8 * simd.TileRows}
	if k.Keys <= 2*span && k.Dropout == 0 { // Smaller blocks follow a causal mask more closely, but cut dropout's tiles.
		s.rows /= 2
	}
	s.q, s.k, s.v, s.mask, s.length = s.array(k.Q), s.array(k.K), s.array(k.V), s.array(k.Mask), s.array(k.Length)
	s.ranges, s.seed, s.stream = s.array(k.Ranges), s.array(k.Seed), s.array(k.Stream)
	s.out, s.logSum = s.array(k.Out), s.array(k.LogSum)

	s.paired = k.Queries >= 2*simd.TileRows && gemm.CanPair(s.Set, s.k.Layout) && gemm.CanPair(s.Set, s.v.Layout) && gemm.CanPair(s.Set, s.out.Layout)
	if s.factor = s.t; s.paired {
		s.factor = backend.BF16
	}
	if s.paired && s.Pairs.Squares != nil {
		s.rows = mostRows
	}
	s.rows = min(s.rows, k.Queries)

	one := simd.Layout{Type: s.t}
	s.queries, s.scores = s.buffer(s.factor, s.rows, k.Dim), s.buffer(s.t, s.rows, k.Keys)
	if s.loadQueries, s.scale = s.Copy(s.queries.Layout, s.q.Layout), s.inPlace(backend.Mul, s.scores, one); !s.paired {
		s.scale = s.inPlace(backend.Mul, s.queries, one)
	}
	if few := mayBeFew && k.Queries*k.Heads/k.KVHeads <= 4 && s.k.Col == 1; !few {
		s.keys = s.packed(s.k.Transposed(), k.Dim, k.Keys)
		s.toScores = s.product(s.scores.Layout, s.queries.Layout, s.keys, s.rows, k.Dim)
	}
	if k.Mask.Present() {
		s.masks = s.buffer(k.Mask.DType.Compute(), s.rows, k.Keys)
		s.loadMask, s.seen = s.Copy(s.masks.Layout, s.mask.Layout), s.masks
		if k.Mask.DType != backend.Bool {
			s.seen = s.buffer(backend.Bool, s.rows, k.Keys)
			s.addMask, s.findSeen = s.inPlace(backend.Add, s.scores, s.masks.Layout), s.Op(backend.Ne, s.seen.Layout, s.masks.Layout, one)
		}
		s.applyMask = s.Op(backend.Select, s.scores.Layout, s.seen.Layout, s.scores.Layout, one)
	}
	s.hide = s.Op(backend.Select, s.scores.Layout, simd.Layout{Type: backend.Bool, Row: -1, Col: 1}, s.scores.Layout, one)
	s.subtract, s.exp = s.inPlace(backend.Sub, s.scores, simd.Layout{Type: s.t, Row: 1}), s.inPlace(backend.Exp, s.scores)
	s.tops, s.sums = s.column(), s.column()
	s.top = simd.Bind(s.Across(backend.ReduceMax, s.t), s.tops.Layout, s.scores.Layout)
	s.sum = simd.Bind(s.Across(backend.ReduceSum, s.t), s.sums.Layout, s.scores.Layout)

	if k.SoftCap != 0 {
		s.capper = newCapper(s)
	}
	if k.Dropout != 0 {
		s.dropper = newDropper(s)
	}

	s.constants.scale, s.constants.minusInf = T(k.Scale), T(math.Inf(-1))
	for i := range mostRows {
		s.constants.stairs[i] = true
	}
	return s
}

// cycles estimates the time of a kernel that takes the given products for each score.
func (s *scorer[T]) cycles(products int) int {
	return s.Batch * s.Heads * (s.Queries + 4) * s.Keys * (products*(s.Dim+s.ValueDim)/4 + 16) * s.t.Size() / s.VectorBytes
}

// block returns block i of a head.
func (s *scorer[T]) block(args pool.Args, batch, head, i int) block {
	b := block{batch: batch, head: head, first: i * s.rows, rows: min(s.rows, s.Queries-i*s.rows), length: s.Keys}
	if s.Length.Present() {
		b.length = min(max(int(*(*int32)(s.length.at(args, batch, 0, 0))), 0), s.Keys)
	}
	if b.keys = b.length; s.Causal {
		b.keys = max(b.length-s.Queries+b.first+b.rows, 0)
	}
	if s.Ranges.Present() {
		b = s.narrowed(args, b, keyAlignment)
	}
	return b
}

// narrowed returns b with the keys that Ranges let its queries see, from a multiple of align.
func (s *scorer[T]) narrowed(args pool.Args, b block, align int) block {
	first, firstEnd := s.visible(args, b, 0)
	lastFirst, end := s.visible(args, b, b.rows-1)
	b.from = min(first, max(end-1, 0)) / align * align
	b.keys, b.open = end-b.from, lastFirst == b.from && firstEnd == end
	return b
}

// keyAlignment is a multiple of the width of every panel, and of dropout's tiles.
const keyAlignment = 64

// visible returns the keys that Ranges, Length and Causal let query i of b see. The end may lie before the first.
func (s *scorer[T]) visible(args pool.Args, b block, i int) (first, end int) {
	bound := func(side int) int { return int(*(*int32)(s.ranges.at(args, b.batch, b.first+i, side))) }
	if end = b.length; s.Causal {
		end += b.first + i + 1 - s.Queries
	}
	return max(bound(0), 0), max(min(bound(1), end), 0)
}

// hideOutOfRange makes the scores -Inf on either side of each query's keys.
func (s *scorer[T]) hideOutOfRange(w *pool.Worker, args pool.Args, b block) {
	for i := range b.rows {
		row := unsafe.Slice((*T)(s.scores.At(s.scores.in(w), i, 0)), b.keys)
		first, end := s.visible(args, b, i)
		for _, hidden := range [2][]T{row[:min(max(first-b.from, 0), b.keys)], row[min(max(end-b.from, 0), b.keys):]} {
			for j := range hidden {
				hidden[j] = s.constants.minusInf
			}
		}
	}
}

// score leaves the queries and the scores of b in their buffers. The keys must have been packed.
func (s *scorer[T]) score(w *pool.Worker, args pool.Args, b block) {
	queries, scores := s.queries.in(w), s.scores.in(w)
	s.loadQueries.Unary(queries, s.q.of(args, b), b.rows, s.Dim)
	if !s.paired {
		s.scale.Binary(queries, queries, unsafe.Pointer(&s.constants.scale), b.rows, s.Dim)
	}
	if s.toScores != nil {
		s.againstKeys(w, s.toScores, scores, queries, s.keys.of(w, b), b, s.Dim)
	} else {
		keys := s.k.at(args, b.batch, b.head/(s.Heads/s.KVHeads), b.from)
		for i := range b.rows {
			s.Dots[s.k.Type](s.scores.At(scores, i, 0), s.queries.At(queries, i, 0), keys, s.k.Row*s.k.Type.Size(), b.keys, s.Dim)
		}
	}
	if s.paired {
		s.scale.Binary(scores, scores, unsafe.Pointer(&s.constants.scale), b.rows, b.keys)
	}
	if s.capper != nil {
		s.capper.limit(w, b)
	}

	minusInf := unsafe.Pointer(&s.constants.minusInf)
	if s.Mask.Present() {
		masks := s.masks.in(w)
		s.loadMask.Unary(masks, s.mask.overKeysOf(args, b), b.rows, b.keys)
		if s.addMask != nil { // -Inf hides a key even from a score that is NaN or +Inf
			s.addMask.Binary(scores, scores, masks, b.rows, b.keys)
			s.findSeen.Binary(s.seen.in(w), masks, minusInf, b.rows, b.keys)
		}
		s.applyMask.Ternary(scores, s.seen.in(w), scores, minusInf, b.rows, b.keys)
	}
	if s.Ranges.Present() {
		if !b.open {
			s.hideOutOfRange(w, args, b)
		}
		return
	}
	// The last query sees all the keys of the block, and each before it one fewer.
	if stairs := min(b.rows, b.keys); s.Causal && b.rows > 1 {
		corner := s.scores.At(scores, 0, b.keys-stairs)
		s.hide.Ternary(corner, unsafe.Pointer(&s.constants.stairs[mostRows-1+b.rows-stairs]), corner, minusInf, b.rows, stairs)
	}
}

// weigh turns the scores of b into exp(score - top), and leaves each query's top, which is its greatest
// score, and the sum of its weights. That is 0 if it sees no key.
func (s *scorer[T]) weigh(w *pool.Worker, b block) {
	if b.keys == 0 {
		clear(elements[T](s.sums.in(w), b))
		return
	}
	scores, tops := s.scores.in(w), elements[T](s.tops.in(w), b)
	s.top.Unary(s.tops.in(w), scores, b.rows, b.keys)
	for i, top := range tops {
		if top == s.constants.minusInf { // all is hidden, and subtracting would make NaNs
			tops[i] = 0
		}
	}
	s.subtract.Binary(scores, scores, s.tops.in(w), b.rows, b.keys)
	s.exp.Unary(scores, scores, b.rows, b.keys)
	s.sum.Unary(s.sums.in(w), scores, b.rows, b.keys)
}
