package gemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// The parts of a split-K can be the blocks of a thread block cluster, which add their sums through
// each other's shared memory. That spares the second launch.
//
// Of n blocks, block b finishes rows b, b+n, b+2n and so on. Each sends it those rows, to an inbox of
// [sender][row/n][column] that lies apart from the stages, since the receiver may still be multiplying.

// maxCluster is the most parts that pay. Larger clusters, or more of them than fill the device once, are placed unevenly.
const maxCluster = 4

// inClusters returns t with its depth divided within clusters, if there is room for that.
func (t tiled) inClusters(p *problem, target asm.Target) (_ tiled, ok bool) {
	most := min(maxCluster, target.MaxCluster, target.Multiprocessors/t.tiles(p), p.K()/t.step)
	t.clustered, t.parts = true, asm.FloorPow2(max(most, 1))
	return t, t.parts > 1 && t.mostSharedBytes(p)+t.inbox().bytes() <= target.SharedBytes
}

func (t *tiled) inbox() staging {
	return staging{tiled: t, dtype: backend.F32, layers: t.parts, height: t.rows / t.parts}
}

// joinCluster returns the inbox, and tells the other blocks that this one has started, before which they may not write to it.
func (t *tiled) joinCluster(k *kernel) asm.Value {
	k.Cluster = t.parts
	k.NeedVersion(80)
	k.Emit("barrier.cluster.arrive.relaxed")
	return k.Shared(t.inbox().bytes(), asm.ChunkBytes)
}

// send takes the sums of block number part to the inboxes, and waits for those of the other blocks.
func (d staging) send(k *kernel, shared, inbox, part asm.Value) {
	to := d.inbox()
	k.Emit("barrier.cluster.wait")
	d.each(k, shared, quad, 4, func(strips []strip) {
		for _, s := range strips {
			mine := to.at(k, inbox, k.MulAdd(part, to.height, k.Div(s.row, d.parts)), s.column)
			theirs := asm.Space("shared::cluster").At(k.Op(asm.U32, "mapa.shared::cluster.u32", mine.Base, k.Rem(s.row, d.parts)))
			k.When(s.valid, func() { body.Store(k.Kernel, to.dtype, theirs, s.sums...) })
		}
	})
	k.ClusterBarrier()
}
