package linear

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A batch is up to [height] rows, in sorted order, that have one expert. That is -1 for those that have none.
type batch struct{ expert, first, rows int }

// A routing cuts the rows into batches. With experts those depend on data, and are kept in scratch.
type routing struct {
	k                                 *backend.Linear
	orderAt, endsAt, countAt, batchAt int
}

func newRouting(k *backend.Linear, scratch *pool.Space) routing {
	r := routing{k: k}
	if k.Expert.Present() {
		r.orderAt, r.endsAt, r.countAt = scratch.Take(4*k.Rows), scratch.Take(8*(k.Experts+1)), scratch.Take(8)
		r.batchAt = scratch.Take(r.mostBatches() * int(unsafe.Sizeof(batch{})))
	}
	return r
}

func (r routing) mostBatches() int {
	if !r.k.Expert.Present() {
		return pool.Blocks(r.k.Rows, height)
	}
	return min(r.k.Rows, r.k.Rows/height+r.k.Experts+1)
}

func (r routing) batches(args pool.Args) int {
	if !r.k.Expert.Present() {
		return r.mostBatches()
	}
	return *simd.At[int](args.Scratch(), r.countAt)
}

func (r routing) batch(args pool.Args, i int) batch {
	if !r.k.Expert.Present() {
		first, end := pool.Share(r.k.Rows, r.mostBatches(), i)
		return batch{0, first, end - first}
	}
	return *simd.At[batch](args.Scratch(), r.batchAt+i*int(unsafe.Sizeof(batch{})))
}

// row returns which row is at place i of the sorted order.
func (r routing) row(args pool.Args, i int) int {
	if !r.k.Expert.Present() {
		return i
	}
	return int(*simd.At[int32](args.Scratch(), r.orderAt+4*i))
}

// sort is a counting sort of the rows by their expert, after those that have none.
func (r routing) sort(args pool.Args) {
	k, scratch := r.k, args.Scratch()
	bucket := func(row int) int {
		if e := int(*simd.At[int32](start(args, 2, k.Expert), 4*row*k.Expert.Strides[0])); 0 <= e && e < k.Experts {
			return e + 1
		}
		return 0
	}
	order, next := unsafe.Slice(simd.At[int32](scratch, r.orderAt), k.Rows), unsafe.Slice(simd.At[int](scratch, r.endsAt), k.Experts+1)
	batches := unsafe.Slice(simd.At[batch](scratch, r.batchAt), r.mostBatches())[:0]
	clear(next)
	for row := range order {
		next[bucket(row)]++
	}
	placed := 0
	for b, size := range next {
		gemm.Strips(size, height, func(first, rows int) { batches = append(batches, batch{b - 1, placed + first, rows}) })
		next[b], placed = placed, placed+size
	}
	for row := range order {
		b := bucket(row)
		order[next[b]] = int32(row)
		next[b]++
	}
	*simd.At[int](scratch, r.countAt) = len(batches)
}
