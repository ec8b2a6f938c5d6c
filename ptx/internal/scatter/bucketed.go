package scatter

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
	"github.com/weft-ml/weft/ptx/internal/scan"
)

// The entries are cut into chunks, and each chunk is put in the order of its indices. A block then
// takes one chunk and one slice of columns, whose part of src stays in its cache. Its threads form
// teams, each as wide as the slice, which go through equal shares of the chunk's records and make an
// atomic addition only where the index changes.
const (
	bucketThreads = 1024
	slice         = 32 // columns, which fill a cache line
	atOnce        = 8  // records that a team has in flight
)

// chunk returns the number of entries in a chunk, for which shared memory has a word each.
func (j *job) chunk() int { return min(asm.FloorPow2(j.Target.SharedBytes/2/4), 1<<14) }

// crowded reports whether rows of F32 are added to so few that bucketing them pays.
func (j *job) crowded() bool {
	n := j.entryNest()
	n.Args = append(n.Args, j.index.Operand, j.src.Operand, j.scale.Operand, j.dst.Operand)
	entries, last := nest.Volume(j.entries), len(j.dst.Strides)-1
	return j.add && j.dst.DType == backend.F32 && body.IndexType(n) == asm.U32 &&
		nest.Volume(j.batches) == 1 && len(j.columns) == 1 && j.columns[0] >= slice/2 &&
		j.src.Strides[last] == 1 && j.dst.Strides[last] == 1 && (!j.scale.Present() || j.scale.Strides[last] == 0) &&
		j.chunk() >= 2*bucketThreads && min(entries, j.chunk()) >= 4*j.dst.Extent &&
		2*entries*j.columns[0] >= j.chunk()*slice*j.Target.Multiprocessors
}

// entryNest starts a loop whose rows are the entries.
func (j *job) entryNest() nest.Nest {
	n := nest.New(slices.Concat(j.batches, j.entries, j.columns)...)
	n.Axes[len(n.Axes)-1].Reduced = true
	return n
}

func (j *job) teams() int { return bucketThreads / (slice / j.width()) }

func (j *job) bucketed() {
	chunks := asm.CeilDiv(nest.Volume(j.entries), j.chunk())
	records := j.Temporary(backend.I32, chunks, j.chunk(), 2) // an index or the extent, and an offset in src
	var scales nest.Array
	if j.scale.Present() {
		scales = j.Temporary(backend.F32, chunks, j.chunk())
	}
	j.Launch(j.bucket(chunks, records, scales))
	j.Launch(j.addRecords(chunks, records, scales))
}

// bucket is a counting sort of each chunk, with one more bucket for all that is out of range. Records
// are laid out as [share/2, teams, 2], so that the teams of a warp read neighbouring pairs.
func (j *job) bucket(chunks int, records, scales nest.Array) asm.Launch {
	n := j.entryNest()
	index, src, scale := n.Load(j.index), n.Operand(j.src), 0
	if j.scale.Present() {
		scale = n.Load(j.scale)
	}
	k, p := loop.Start(n, j.Target, "scatter_bucket")
	chunk, steps, share := j.chunk(), j.chunk()/bucketThreads, j.chunk()/j.teams()
	entries, extent, first := p.Box(j.entries, 1), k.Size(j.dst.Extent), k.Mul(k.Block(0), chunk)
	batch := func(numbers []asm.Value) *body.Batch {
		var points []body.Point
		for _, number := range numbers {
			points = append(points, slices.Concat(body.Point{{}}, entries.Vector(k.Add(first, number), 0)[0], body.Point{{}}))
		}
		return p.Batch(points)
	}
	perThread := asm.CeilDiv(j.dst.Extent+1, bucketThreads)
	prefixes := scan.NewPrefixes(k, backend.Add, backend.U32, bucketThreads, bucketThreads)
	sorted, counts := k.Shared(4*chunk, 4), k.Shared(4*perThread*bucketThreads, 4)
	word := func(base, i asm.Value) asm.Address { return asm.Shared.At(k.Index(base, i, 4)) }

	mine := word(counts, k.Mul(k.Thread(), perThread))
	for i := range perThread {
		k.Store(mine.Plus(4*i), asm.Int(asm.U32, 0))
	}
	numbers, buckets, ranks := make([]asm.Value, steps), make([]asm.Value, steps), make([]asm.Value, steps)
	for i := range numbers {
		numbers[i] = k.Add(k.Thread(), i*bucketThreads)
	}
	b := batch(numbers)
	b.Compute(index)
	k.Barrier()
	for i, point := range b.Points {
		v := b.Value(index, i)
		buckets[i] = k.Select(k.And(point[1].Valid, p.InRange(v, extent)), k.Convert(asm.U32, v), extent)
		ranks[i] = k.Result(asm.U32, "atom.shared.add.u32", word(counts, buckets[i]), 1)
	}
	k.Barrier()

	sums := []asm.Value{asm.Int(asm.U32, 0)}
	for i := range perThread {
		sums = append(sums, k.Add(sums[i], k.Load(asm.U32, mine.Plus(4*i))))
	}
	before, _ := prefixes.Of(sums[perThread])
	for i := range perThread {
		k.Store(mine.Plus(4*i), k.Add(before, sums[i]))
	}
	k.Barrier()
	for i, bucket := range buckets {
		rank := k.Add(k.Load(asm.U32, word(counts, bucket)), ranks[i])
		pair := k.MulAdd(k.Div(k.Rem(rank, share), 2), j.teams(), k.Div(rank, share))
		k.Store(word(sorted, k.MulAdd(pair, 2, k.Rem(rank, 2))), k.MulAdd(bucket, chunk, numbers[i]))
	}
	k.Barrier()

	for i := range numbers {
		both := k.Load(asm.U32, word(sorted, k.Thread()).Plus(4*i*bucketThreads))
		buckets[i] = k.Div(both, chunk)
		numbers[i] = k.Select(k.Lt(buckets[i], extent), k.Rem(both, chunk), 0)
	}
	b = batch(numbers)
	start, out := body.Pointer(k, j.src), k.Add(first, k.Thread())
	toRecords := asm.Global.At(k.Index(body.Pointer(k, records), out, 8))
	for i, place := range b.Places(src, -1, false) {
		offset := k.Convert(asm.U32, k.Shr(k.Sub(k.Add(place.Base, place.Offset), start), 2))
		k.Store(toRecords.Plus(8*i*bucketThreads), buckets[i], offset)
	}
	if scales.Present() {
		b.Compute(scale)
		toScales := asm.Global.At(k.Index(body.Pointer(k, scales), out, 4))
		for i := range numbers {
			k.Store(toScales.Plus(4*i*bucketThreads), b.Value(scale, i))
		}
	}
	return k.Launch(bucketThreads, chunks)
}

func (j *job) addRecords(chunks int, records, scales nest.Array) asm.Launch {
	k, width, teams := asm.New(j.Target, "scatter_bucketed_add"), j.width(), j.teams()
	parts := asm.CeilDiv(j.columns[0], slice)
	chunk, part := k.DivMod(k.Block(0), k.Divisor(asm.U32, parts))
	column := k.MulAdd(part, slice, k.Mul(k.Rem(k.Thread(), slice/width), width))
	k.ReturnIf(k.Ge(column, k.Size(j.columns[0])))
	src, dst := k.Index(body.Pointer(k, j.src), column, 4), k.Index(body.Pointer(k, j.dst), column, 4)
	extent, pitch := k.Size(j.dst.Extent), k.Param(asm.Int(asm.S32, j.dst.IndexStride))

	current, sums := k.Var(extent), k.Zeros(asm.F32, width)
	flush := func() {
		k.When(k.Lt(current, extent), func() { j.accumulate(k, asm.Global.At(k.Index(dst, k.Mul(pitch, current), 4)), sums) })
	}
	first := k.MulAdd(chunk, j.chunk(), k.Mul(k.Div(k.Thread(), slice/width), 2))
	k.For(first, k.Add(first, j.chunk()), atOnce*teams, func(at asm.Value) {
		var words, factors []asm.Value
		for pair := range atOnce / 2 {
			words = append(words, k.LoadVector(asm.S32, 4, asm.Global.At(k.Index(body.Pointer(k, records), at, 8)).Plus(16*pair*teams))...)
			if scales.Present() {
				factors = append(factors, k.LoadVector(asm.F32, 2, asm.Global.At(k.Index(body.Pointer(k, scales), at, 4)).Plus(8*pair*teams))...)
			}
		}
		rows := make([][]asm.Value, atOnce)
		for r := range rows {
			rows[r] = k.LoadVector(asm.F32, width, asm.Global.At(k.Index(src, words[2*r+1], 4)))
		}
		for r, row := range rows {
			k.If(k.Ne(current, words[2*r]), func() {
				flush()
				k.Set(current, words[2*r])
				for _, sum := range sums {
					k.Set(sum, 0)
				}
			})
			for i, v := range row {
				if factors != nil {
					k.Set(sums[i], k.MulAdd(v, factors[r], sums[i]))
				} else {
					k.Set(sums[i], k.Add(v, sums[i]))
				}
			}
		}
	})
	flush()
	return k.Launch(bucketThreads, chunks*parts)
}
