package attention

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// pagedRows is the most rows, each one query of one head, that share a pass over the pages.
const pagedRows = 16 * simd.TileRows

// A paged is an attention that reads its keys and values through a page table, a page at a time.
//
// A query's result has the same bits whatever other queries the kernel has, so a server's answers do not depend on its
// load. Each score is one chain of FMAs, the softmax runs over just the keys that the query sees, and the
// values are summed in order within each page and then page by page, where a hidden key adds an exact zero.
type paged[T float] struct {
	*backend.ExtendedAttention
	pool.Target
	heads, block int // of a task: heads that share their keys, and queries

	q, k, v, length, ranges, table, out, logSum array

	queries, scores, results, tops, sums, logs buffer // with a row for each query and head, heads fastest
	keys, values                               packed // one page; values are absent if they are read in place
	scoring, mixing                            *gemm.Block

	load, scaleQueries, scaleScores, tanh, top, subtract, exp, sum, log, normalise, store *simd.Call

	constants struct { // Vector routines read these, and beyond them.
		scale, limit, reciprocal T
		_                        [simd.Overread]byte
	}
}

// A run is neighbouring queries whose keys overlap, and so belong to one sequence.
type run struct {
	batch, head, first, queries int
	from, to                    int // the keys that any of them sees
}

func planPaged[T float](target pool.Target, k *backend.ExtendedAttention) pool.Plan {
	s := &scorer[T]{ExtendedAttention: k, Target: target, t: k.Q.DType.Compute()} // which lays out arguments and buffers
	p := &paged[T]{ExtendedAttention: k, Target: target}
	p.q, p.k, p.v, p.length, p.ranges = s.array(k.Q), s.array(k.K), s.array(k.V), s.array(k.Length), s.array(k.Ranges)
	p.table, p.out, p.logSum = s.array(k.Pages), s.array(k.Out), s.array(k.LogSum)

	// Heads that share their keys go together, unless that would leave most threads idle.
	group := k.Heads / k.KVHeads
	for p.heads = group; ; p.heads-- {
		p.block = min(k.Queries, max(pagedRows/p.heads, 1))
		if group%p.heads == 0 && (p.heads == 1 || k.Batch*k.Heads/p.heads*pool.Blocks(k.Queries, p.block) >= target.Threads) {
			break
		}
	}
	s.rows = p.heads * p.block
	p.queries, p.scores, p.results = s.buffer(s.t, s.rows, k.Dim), s.buffer(s.t, s.rows, k.Keys+16), s.buffer(s.t, s.rows, k.ValueDim)
	p.tops, p.sums, p.logs = s.column(), s.column(), s.column()
	p.keys = s.packed(p.k.Transposed(), k.Dim, k.PageSize)
	values := gemm.InPlace(p.Set, p.v.Layout)
	if p.v.Type != s.t || p.v.Col != 1 {
		p.values = s.packed(p.v.Layout, k.PageSize, k.ValueDim)
		values = p.values.Panels
	}
	p.scoring = gemm.NewBlock(p.Set, p.queries.Layout, p.keys.Panels, p.scores.Layout, true)
	p.mixing = gemm.NewBlock(p.Set, p.scores.Layout, values, p.results.Layout, true)

	one := simd.Layout{Type: s.t}
	byHead := func(a array) simd.Layout { return simd.Layout{Type: a.Type, Row: a.head, Col: a.Col} }
	p.load, p.scaleQueries = p.Copy(p.queries.Layout, byHead(p.q)), s.inPlace(backend.Mul, p.queries, one)
	p.scaleScores, p.tanh = s.inPlace(backend.Mul, p.scores, one), s.inPlace(backend.Tanh, p.scores)
	p.top = simd.Bind(p.Across(backend.ReduceMax, s.t), p.tops.Layout, p.scores.Layout)
	p.subtract, p.exp = s.inPlace(backend.Sub, p.scores, p.tops.Layout), s.inPlace(backend.Exp, p.scores)
	p.sum = simd.Bind(p.Across(backend.ReduceSum, s.t), p.sums.Layout, p.scores.Layout)
	p.log = p.Op(backend.Log, p.logs.Transposed(), p.sums.Transposed())
	p.normalise, p.store = s.inPlace(backend.Mul, p.results, p.sums.Layout), p.Copy(byHead(p.out), p.results.Layout)
	p.constants.scale, p.constants.limit, p.constants.reciprocal = T(k.Scale), T(k.SoftCap), T(1/k.SoftCap)

	blocks, sets := pool.Blocks(k.Queries, p.block), k.Heads/p.heads
	work := func(w *pool.Worker, args pool.Args, first, end int) {
		for i := first; i < end; i++ {
			r := run{batch: i / blocks / sets, head: i / blocks % sets * p.heads, first: i % blocks * p.block}
			for last := min(r.first+p.block, k.Queries); r.first < last; r.first += r.queries {
				p.extend(args, &r, last)
				p.attend(w, args, r)
			}
		}
	}
	return pool.Plan{Phases: []pool.Phase{p.Each(k.Batch*sets*blocks, s.cycles(2), int(s.local), work)}}
}

// visible returns the keys that a query sees, which may be none.
func (p *paged[T]) visible(args pool.Args, batch, query int) (first, end int) {
	if end = p.Keys; p.Length.Present() {
		end = min(int(*(*int32)(p.length.at(args, batch, 0, 0))), end)
	}
	if p.Causal {
		end += query + 1 - p.Queries
	}
	if p.Ranges.Present() {
		bound := func(side int) int { return int(*(*int32)(p.ranges.at(args, batch, query, side))) }
		first, end = max(bound(0), 0), min(bound(1), end)
	}
	return first, max(first, end)
}

// extend makes r the longest run from its first query that ends before last.
func (p *paged[T]) extend(args pool.Args, r *run, last int) {
	r.from, r.to = p.visible(args, r.batch, r.first)
	shared := r.to
	for r.queries = 1; r.first+r.queries < last && r.from < shared; r.queries++ {
		first, end := p.visible(args, r.batch, r.first+r.queries)
		if first < r.from || first >= min(shared, end) {
			break
		}
		r.to = max(r.to, end)
	}
}

// eachPage calls visit for each part of a page that holds keys of r, with its place among the run's keys. Meanwhile the next is fetched.
func (p *paged[T]) eachPage(w *pool.Worker, args pool.Args, r run, a array, width int, visit func(rows unsafe.Pointer, at, n int)) {
	locate := func(key int) unsafe.Pointer {
		page := int(*(*int32)(p.table.at(args, r.batch, key/p.PageSize, 0)))
		return a.at(args, min(max(page, 0), p.PageCount-1), r.head/(p.Heads/p.KVHeads), key%p.PageSize)
	}
	for key := r.from; key < r.to; {
		next := min((key/p.PageSize+1)*p.PageSize, r.to)
		if w.Ahead.Reset(); next < r.to {
			w.Ahead.Add(a.Layout, locate(next), 0, 0, p.PageSize, width)
		}
		visit(locate(key), key-r.from, next-key)
		key = next
	}
}

func (p *paged[T]) attend(w *pool.Worker, args pool.Args, r run) {
	rows, queries, scores, results := r.queries*p.heads, p.queries.in(w), p.scores.in(w), p.results.in(w)
	for i := range r.queries {
		p.load.Unary(p.queries.At(queries, i*p.heads, 0), p.q.at(args, r.batch, r.head, r.first+i), p.heads, p.Dim)
	}
	p.scaleQueries.Binary(queries, queries, unsafe.Pointer(&p.constants.scale), rows, p.Dim)
	p.eachPage(w, args, r, p.k, p.Dim, func(keys unsafe.Pointer, at, n int) {
		p.keys.pack(w, p.keys.in(w), keys, p.Dim, n)
		p.scoring.Multiply(w, p.scores.At(scores, 0, at), queries, p.keys.in(w), rows, n, p.Dim, false)
	})
	for i := range r.queries {
		p.weigh(w, args, r, i)
	}
	p.eachPage(w, args, r, p.v, p.ValueDim, func(values unsafe.Pointer, at, n int) {
		if p.values.copies() {
			p.values.pack(w, p.values.in(w), values, n, p.ValueDim)
			values = p.values.in(w)
		}
		p.mixing.Multiply(w, results, p.scores.At(scores, 0, at), values, rows, p.ValueDim, n, at > 0)
	})

	tops, sums, logs := unsafe.Slice((*T)(p.tops.in(w)), rows), unsafe.Slice((*T)(p.sums.in(w)), rows), unsafe.Slice((*T)(p.logs.in(w)), rows)
	p.log.Unary(p.logs.in(w), p.sums.in(w), 1, rows)
	for row, sum := range sums {
		logSum := (*T)(p.logSum.at(args, r.batch, r.head+row%p.heads, r.first+row/p.heads))
		if *logSum = T(math.Inf(1)); sum == 0 {
			p.results.clearRow(w, row)
		} else {
			*logSum, sums[row] = tops[row]+logs[row], 1/sum
		}
	}
	p.normalise.Binary(results, results, p.sums.in(w), rows, p.ValueDim)
	for i := range r.queries {
		p.store.Unary(p.out.at(args, r.batch, r.head, r.first+i), p.results.At(results, i*p.heads, 0), p.heads, p.ValueDim)
	}
}

// weigh turns the scores of query i into exp(score - top), or 0 for a key that it does not see, and leaves their tops and sums.
func (p *paged[T]) weigh(w *pool.Worker, args pool.Args, r run, i int) {
	first, end := p.visible(args, r.batch, r.first+i)
	row, n := i*p.heads, end-first
	seen, tops, sums := p.scores.At(p.scores.in(w), row, first-r.from), p.tops.At(p.tops.in(w), row, 0), p.sums.At(p.sums.in(w), row, 0)
	if n == 0 { // and so is a run by itself
		clear(unsafe.Slice((*T)(sums), p.heads))
		return
	}
	if p.SoftCap != 0 {
		p.scaleScores.Binary(seen, seen, unsafe.Pointer(&p.constants.reciprocal), p.heads, n)
		p.tanh.Unary(seen, seen, p.heads, n)
		p.scaleScores.Binary(seen, seen, unsafe.Pointer(&p.constants.limit), p.heads, n)
	}
	p.top.Unary(tops, seen, p.heads, n)
	for h := range p.heads {
		if top := (*T)(p.tops.At(tops, h, 0)); *top == T(math.Inf(-1)) { // Subtracting would make NaNs.
			*top = 0
		}
		all := unsafe.Slice((*T)(p.scores.At(p.scores.in(w), row+h, 0)), r.to-r.from)
		clear(all[:first-r.from])
		clear(all[end-r.from:])
	}
	p.subtract.Binary(seen, seen, tops, p.heads, n)
	p.exp.Unary(seen, seen, p.heads, n)
	p.sum.Unary(sums, seen, p.heads, n)
}
