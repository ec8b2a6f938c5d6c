package loop

import (
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

func (r *rowKernel) rank() asm.Value { return r.k.Rem(r.k.Block(0), r.cluster) }

// tableBytes returns the shared memory in which a cluster meets for one reduction: a table of
// [cluster, keptWidth, groups].
func (t tiling) tableBytes() int { return t.cluster * t.keptWidth * t.groups * 8 }

// joinCluster reserves the tables, and tells the other blocks that this one has started, before
// which they may not write to it.
func (r *rowKernel) joinCluster() {
	if r.cluster == 1 {
		return
	}
	r.k.Cluster, r.tables = r.cluster, map[int]asm.Value{}
	for _, i := range r.Reductions(nest.AllPasses) {
		r.tables[i] = r.k.Shared(r.tableBytes(), body.VectorBytes)
	}
	r.k.NeedVersion(80)
	r.k.Emit("barrier.cluster.arrive.relaxed")
}

// exchangeBlocks turns a block's totals into those of the cluster. Its first lanes each write them
// to one block, so that after a single barrier all read their own memory, and may end at any time.
func (r *rowKernel) exchangeBlocks(reductions []int, totals [][]asm.Value) {
	if r.cluster == 1 || reductions == nil {
		return
	}
	k := r.k
	if len(r.tables) == len(r.Reductions(nest.AllPasses)) {
		k.Emit("barrier.cluster.wait")
	}
	columns := r.keptWidth * r.groups
	k.If(k.Lt(r.lane, r.cluster), func() {
		for j, i := range reductions {
			size := r.Body[i].Type.Size()
			mine := k.Index(r.tables[i], k.MulAdd(r.rank(), columns, r.group), size)
			theirs := asm.Space("shared::cluster").At(k.Op(asm.U32, "mapa.shared::cluster.u32", mine, r.lane))
			for row, v := range totals[j] {
				k.Store(theirs.Plus(row*r.groups*size), v)
			}
		}
	})
	k.ClusterBarrier()
	for j, i := range reductions {
		t := body.Type(r.Body[i].Type)
		first := asm.Shared.At(k.Index(r.tables[i], r.group, t.Size()))
		for row := range totals[j] {
			totals[j][row] = r.column(r.Body[i], first.Plus(row*r.groups*t.Size()), r.cluster, columns)
		}
		delete(r.tables, i)
	}
}
