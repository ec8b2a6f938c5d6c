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

// A member is a block of a cluster.
type member struct {
	k      *kernel
	inbox  staging
	shared asm.Value // of the inbox
	rank   asm.Value
	corner strip // of the tile
	result *result
}

// join tells the other blocks that this one has started, before which they may not write to it.
func (t *tiled) join(k *kernel, p *problem, corner strip, rank asm.Value) *member {
	k.Cluster = t.parts
	k.NeedVersion(80)
	k.Emit("barrier.cluster.arrive.relaxed")
	m := &member{k, t.inbox(), k.Shared(t.inbox().bytes(), asm.ChunkBytes), rank, corner, newResult(k, p)}
	if perRow := t.columns / quad; p.fused != nil {
		k.For(k.Thread(), m.inbox.height*perRow, t.threads(), func(i asm.Value) {
			s := m.start(k.Div(i, perRow))
			s.column = k.MulAdd(k.Rem(i, perRow), quad, s.column)
			m.result.prefetch(s, quad)
		})
	}
	return m
}

// start returns where a row of the inbox starts in the result.
func (m *member) start(row asm.Value) strip {
	s := m.corner
	s.row = m.k.MulAdd(row, m.inbox.parts, m.k.Add(s.row, m.rank))
	return s
}

// finish sends the block's sums to the inboxes, and writes the rows of its own.
func (m *member) finish(sums staging, shared asm.Value) {
	k, to := m.k, m.inbox
	k.Emit("barrier.cluster.wait")
	sums.each(k, shared, quad, 4, func(strips []strip) {
		for _, s := range strips {
			mine := to.at(k, m.shared, k.MulAdd(m.rank, to.height, k.Div(s.row, to.parts)), s.column)
			theirs := asm.Space("shared::cluster").At(k.Op(asm.U32, "mapa.shared::cluster.u32", mine.Base, k.Rem(s.row, to.parts)))
			k.When(s.valid, func() { body.Store(k.Kernel, to.dtype, theirs, s.sums...) })
		}
	})
	k.ClusterBarrier()
	to.collect(k, m.shared, m.result, m.start)
}
