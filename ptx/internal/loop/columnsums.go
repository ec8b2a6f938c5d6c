package loop

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// In a loop over rows that also sums its columns, one block stays on each multiprocessor. Its groups take row after
// row, each at its own pace, and a thread always has the same columns, so their totals stay in its registers. In the
// end the groups add theirs together, and a second launch adds those of the blocks.

// sumColumns appends the launches for a normalised loop of a [backend.ColumnSums], unless its rows do not fit in registers.
func (s *Sequence) sumColumns(n shaped) error {
	t, ok := s.tileColumnSums(n)
	if !ok {
		return fmt.Errorf("ptx: the column sums of a loop over %v: %w", n.Axes, errors.ErrUnsupported)
	}
	turns, sums := t.blocks(n), n.ColumnSums()
	blocks := min(max(s.Target.Multiprocessors, asm.CeilDiv(turns, maxAdditions)), turns)
	parts := s.Temporary(backend.F32, len(sums), blocks, n.Length())

	r := &rowKernel{shaped: n, tiling: t}
	r.k, r.p = Start(n.Nest, s.Target, "rows_and_columns"+n.name())
	k := r.k
	k.MinBlocks = 1
	r.placeThread()
	r.reserveSlots()
	last, totals := nest.Without(n.PointStores(), sums), make([][]asm.Value, len(sums))
	for j, i := range sums {
		last, totals[j] = append(last, n.Body[i].Args[0]), k.Zeros(asm.F32, t.steps*t.rowWidth)
	}
	k.For(k.Block(0), k.Size(turns), k.Blocks(0), func(turn asm.Value) {
		r.place(r.lastFirst(turn, k.Size(turns)))
		r.slots.used = r.slots.count // by the row before
		r.run(s.manner.early, last)
		for j, i := range sums {
			for point, total := range totals[j] {
				sum := k.Add(total, r.share.Value(n.Body[i].Args[0], point))
				k.When(r.rows.Points[0][0].Valid, func() { k.Set(total, sum) })
			}
		}
	})
	r.storeTotals(totals, parts)
	s.Launch(k.Launch(t.threads(), blocks))
	s.AddParts(n.Nest, parts, blocks)
	return nil
}

// tileColumnSums gives a thread a few vectors of a row, and a block as many threads as then have registers.
func (s *Sequence) tileColumnSums(n shaped) (t tiling, ok bool) {
	const (
		registerFile, overhead = 64 << 10, 40
		barriers               = 15
	)
	last, sums := len(n.Axes)-1, len(n.ColumnSums())
	if len(n.AxesOf(nest.Reduced)) != 1 || sums == 0 || n.fastest() != last || 4*sums*n.Length() > s.Target.SharedBytes-rowSlotBytes {
		return t, false
	}
	t = tiling{alongRow: true, apart: true, keptWidth: 1, rowWidth: n.width(last, n.leaders(last)), cluster: 1, parts: 1, walk: held}
	points := 8
	if s.manner.thick {
		points = 16
	}
	vectors := n.Length() / t.rowWidth
	t.lanes = min(max(asm.CeilPow2(asm.CeilDiv(vectors, points/t.rowWidth)), warpSize), 512)
	t.steps = asm.CeilDiv(vectors, t.lanes)
	registers := overhead + t.steps*(t.rowWidth*(sums+1)+n.loadedBytes(t.rowWidth)/4)
	threads := min(registerFile/registers/128*128, 1024) // Each quarter of the file serves its own warps.
	if t.groups = threads / t.lanes; t.lanes > warpSize {
		t.groups = min(t.groups, barriers)
	}
	return t, t.groups > 0 && t.steps <= 8
}

// storeTotals hands each thread's totals from group to group. The last writes them to parts, [sums, blocks, columns].
func (r *rowKernel) storeTotals(totals [][]asm.Value, parts nest.Array) {
	k, run := r.k, min(r.rowWidth, 4)
	length := k.Size(r.Length())
	shared := k.Shared(4*len(totals)*r.Length(), body.VectorBytes)
	each := func(move func(sum int, column asm.Value, totals []asm.Value)) {
		for j := range totals {
			for point := 0; point < len(totals[j]); point += run {
				column := k.MulAdd(r.lane, r.rowWidth, asm.Int(asm.U32, point/r.rowWidth*r.lanes*r.rowWidth+point%r.rowWidth))
				k.When(k.Lt(column, length), func() { move(j, column, totals[j][point:point+run]) })
			}
		}
	}
	inShared := func(sum int, column asm.Value) asm.Address {
		return asm.Shared.At(k.Index(shared, k.MulAdd(length, sum, column), 4))
	}
	k.For(asm.Int(asm.U32, 1), r.groups, 1, func(next asm.Value) {
		k.If(k.Eq(k.Add(r.group, 1), next), func() {
			each(func(sum int, column asm.Value, totals []asm.Value) { k.Store(inShared(sum, column), totals...) })
		})
		k.Barrier()
		k.If(k.Eq(r.group, next), func() {
			each(func(sum int, column asm.Value, totals []asm.Value) {
				for i, earlier := range k.LoadVector(asm.F32, run, inShared(sum, column)) {
					k.Set(totals[i], k.Add(totals[i], earlier))
				}
			})
		})
	})
	base := body.Pointer(k, parts)
	k.If(k.Eq(r.group, r.groups-1), func() {
		each(func(sum int, column asm.Value, totals []asm.Value) {
			line := k.Convert(asm.U64, k.MulAdd(k.Blocks(0), sum, k.Block(0)))
			k.Store(asm.Global.At(k.Index(base, k.MulAdd(line, k.Convert(asm.U64, length), k.Convert(asm.U64, column)), 4)), totals...)
		})
	})
}

// AddParts appends the launch that finishes the column sums of n, given their parts as [sums, count, columns].
func (s *Sequence) AddParts(n nest.Nest, parts nest.Array, count int) {
	columns := n.Axes[len(n.Axes)-1].Size
	adding := nest.New(count, columns)
	adding.Axes[0].Reduced = true
	for _, i := range n.ColumnSums() {
		adding.Store(adding.Op(backend.ReduceSum, backend.F32, adding.Load(parts.WithStrides(columns, 1))), n.Array(n.Body[i].Index).WithStrides(0, 1))
		parts.Offset += count * columns
	}
	if count == 1 {
		s.Add(adding)
		return
	}
	// One tiling serves all sizes, so that another batch size needs no other code.
	s.Launch(s.rows(normalised(adding), tiling{groups: warpSize, lanes: 16, keptWidth: 1, rowWidth: 1, steps: 4, cluster: 1, parts: 1}))
}
