package scatter

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
	"github.com/weft-ml/weft/ptx/internal/sorting"
)

// segment is the most entries that one thread sums. Where a run of equal indices goes on into later
// segments, its part in each is summed beforehand.
const segment = 128

// sorted puts each batch's entries in the order of their indices. The first of a run of equal
// indices then adds the whole run to its destination, or the last assigns.
func (j *job) sorted() error {
	shape := slices.Concat(j.batches, j.entries)
	batches, entries := nest.Volume(j.batches), nest.Volume(j.entries)

	copied := nest.New(shape...)
	index, keys := j.index, j.Temporary(j.index.DType, shape...)
	index.Strides = index.Strides[:len(shape)]
	copied.Store(copied.Load(index), keys)
	j.Add(copied)

	l := list{order: j.Temporary(backend.I64, batches, entries), keys: j.Temporary(keys.DType, batches, entries)}
	keys.Strides = l.keys.Strides
	if err := sorting.Add(j.Sequence, batches, entries, false, keys, l.order); err != nil {
		return err
	}

	gathered := nest.New(batches, entries)
	keys.Strides, keys.IndexStride, keys.Extent = []int{entries, 0}, 1, entries
	gathered.Store(gathered.Gather(gathered.Load(l.order), keys), l.keys)
	j.Add(gathered)

	if j.add && entries > segment {
		l.parts = j.Temporary(j.dst.DType, batches, asm.CeilDiv(entries, segment), nest.Volume(j.columns))
		j.Launch(j.walk(l, "scatter_sorted_parts", segment, (*walker).sumPart))
	}
	if j.add {
		j.Launch(j.walk(l, "scatter_sorted_add", 1, (*walker).addRun))
	} else {
		j.Launch(j.walk(l, "scatter_sorted", 1, (*walker).assign))
	}
	return nil
}

// A list has the entries in sorted order.
type list struct {
	order, keys nest.Array // [batches, entries]: the number of an entry, and its index
	parts       nest.Array // [batches, segments, columns]: the sum of a segment's first run
}

// A walker is a thread that has one slot of a list and one vector of columns.
type walker struct {
	*job
	list
	names
	k *asm.Kernel
	p *body.Printer

	batch, slot, vector, count asm.Value // count is that of slots
	key                        asm.Value // of the slot
	order, keys                asm.Value // the addresses of the batch's first
	points                     func(entry asm.Value) []body.Point
}

// walk gives a thread to every so many slots.
func (j *job) walk(l list, title string, every int, work func(*walker)) asm.Launch {
	const threads = 256
	n, name := j.loads()
	k, p := loop.Start(n, j.Target, title)
	w := &walker{job: j, list: l, names: name, k: k, p: p, count: p.Size(nest.Volume(j.entries))}
	sizes := []int{nest.Volume(j.batches), asm.CeilDiv(nest.Volume(j.entries), every), nest.Volume(j.columns) / j.width()}
	me := p.Box(sizes, 1).Vector(p.Number(k.Block(0), threads, k.Thread()), 0)[0]
	k.ReturnIf(k.Not(me[0].Valid))
	w.batch, w.slot, w.vector = me[0].Base, k.Mul(me[1].Base, every), me[2].Base

	row := func(a nest.Array) asm.Value {
		return k.Index(body.Pointer(k, a), k.Mul(w.batch, w.count), a.DType.Size())
	}
	w.order, w.keys = row(l.order), row(l.keys)
	batch, entries, columns := p.Box(j.batches, 1).Point(w.batch), p.Box(j.entries, 1), p.Box(j.columns, j.width()).Vector(w.vector, 0)
	w.points = func(entry asm.Value) []body.Point {
		return body.Cross([]body.Point{slices.Concat(batch, entries.Point(entry))}, columns)
	}
	w.key = w.keyAt(w.slot)
	k.ReturnIf(k.Not(p.InRange(w.key, p.Size(j.dst.Extent))))
	work(w)
	return k.Launch(threads, asm.CeilDiv(nest.Volume(sizes), threads))
}

func (w *walker) keyAt(slot asm.Value) asm.Value {
	t := body.Type(w.job.index.DType)
	return w.k.Load(t, asm.Global.At(w.k.Index(w.keys, slot, t.Size())))
}

// inRun returns whether there is such a slot, with the same index as the thread's own.
func (w *walker) inRun(slot asm.Value) asm.Value {
	var key asm.Value
	exists := w.k.Lt(slot, w.count)
	w.k.When(exists, func() { key = w.keyAt(slot) })
	return w.k.And(exists, w.k.Eq(key, w.key))
}

// entry computes the values of a slot.
func (w *walker) entry(slot asm.Value) *body.Batch {
	b := w.p.Batch(w.points(w.k.Convert(w.p.Index, w.k.Load(asm.U64, asm.Global.At(w.k.Index(w.order, slot, 8))))))
	b.Compute(w.value)
	return b
}

// destination returns the batch of the thread's own slot, and the one vector that it goes to.
func (w *walker) destination() (*body.Batch, body.Vector) {
	b := w.entry(w.slot)
	b.Define(w.names.index, slices.Repeat([]asm.Value{w.key}, len(b.Points)))
	return b, body.Vectors(b.Places(w.names.dst, w.names.index, true), w.job.dst.DType.Size(), body.VectorBytes)[0]
}

func (w *walker) assign() {
	w.k.ReturnIf(w.inRun(w.k.Add(w.slot, 1)))
	b, to := w.destination()
	b.Write(to, w.value)
}

// sum adds up the run from the thread's slot to the end of its segment, which it also returns.
func (w *walker) sum() (sums []asm.Value, end asm.Value) {
	k := w.k
	sums = k.Zeros(body.Type(w.src.DType), w.width())
	slot, end := k.Var(w.slot), k.Add(k.Or(w.slot, segment-1), 1)
	k.Do(func() asm.Value {
		at := k.Copy(slot)
		k.Set(slot, k.Add(at, 1))
		more, b := k.And(k.Lt(slot, end), w.inRun(k.Add(at, 1))), w.entry(at)
		for i, sum := range sums {
			k.Set(sum, k.Add(sum, b.Value(w.value, i)))
		}
		return more
	})
	return sums, end
}

// part returns the address of the thread's vector for the segment that starts at a slot.
func (w *walker) part(slot asm.Value) asm.Address {
	k, size := w.k, w.parts.DType.Size()
	at := k.MulAdd(w.batch, w.p.Size(w.parts.Strides[0]), k.MulAdd(k.Div(slot, segment), w.p.Size(w.parts.Strides[1]), k.Mul(w.vector, w.width())))
	return asm.Global.At(k.Index(body.Pointer(k, w.parts), at, size))
}

func (w *walker) sumPart() {
	w.k.ReturnIf(w.k.Not(w.inRun(w.k.Sub(w.slot, 1))))
	sums, _ := w.sum()
	w.k.Store(w.part(w.slot), sums...)
}

func (w *walker) addRun() {
	k := w.k
	k.ReturnIf(w.inRun(k.Sub(w.slot, 1)))
	sums, end := w.sum()
	add := func(from asm.Address) {
		for i, v := range k.LoadVector(sums[0].Type, len(sums), from) {
			k.Set(sums[i], k.Add(sums[i], v))
		}
	}
	if w.parts.Present() {
		slot := k.Var(end)
		k.While(func() asm.Value { return w.inRun(slot) }, func() {
			add(w.part(slot))
			k.Set(slot, k.Add(slot, segment))
		})
	}
	_, to := w.destination()
	add(to.Address)
	k.Store(to.Address, sums...)
}
