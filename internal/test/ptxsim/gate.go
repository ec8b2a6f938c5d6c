package ptxsim

import (
	"slices"
	"strings"
)

func init() {
	define("mbarrier.init", initGate)
	define("mbarrier.arrive", arrive)
	define("mbarrier.try_wait.parity", awaitPhase)
	define("mapa", func(in *instruction) step {
		return func(w *warp, mask uint32) {
			for lane := range each(mask) {
				w.in(in.operands[0])[lane] = w.in(in.operands[1])[lane] + (w.in(in.operands[2])[lane]+1)<<rankShift
			}
		}
	})
	define("elect.sync", elect)
	define("barrier.cluster.arrive", func(*instruction) step {
		return func(w *warp, _ uint32) { w.clusterArrivals++ }
	})
	define("barrier.cluster.wait", awaitCluster)
}

// rankShift places, in an address of shared memory, one more than the rank of the block that mapa
// has named.
const rankShift = 24

// A gate is an mbarrier.
type gate struct {
	count, missing int // arrivals in each phase, and those still to come in this one
	phase          int
	owed           int      // bytes that have been announced and that no copy yet brings
	copies         []func() // as late as they may, they take effect when the phase is waited for
}

// sharedAddress returns the address in shared memory that an [address] names for a lane.
func (w *warp) sharedAddress(o operand, lane int) int {
	return int(uint32(w.in(o.parts[0])[lane] + uint64(o.offset)))
}

// owner returns the block of b's cluster that an address of shared memory names, and the address there.
func (b *block) owner(address int) (*block, int) {
	if rank := address >> rankShift; rank > 0 {
		b, address = b.cluster[rank-1], address&(1<<rankShift-1)
	}
	if !slices.ContainsFunc(b.warps, func(w *warp) bool { return w.live != 0 }) {
		faultf("block %v has ended", b.id)
	}
	return b, address
}

func (b *block) gate(address int) *gate {
	b, address = b.owner(address)
	g := b.gates[address]
	if g == nil {
		faultf("no mbarrier at %d", address)
	}
	return g
}

func initGate(in *instruction) step {
	in.function.ownOrder = true
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			w.memory("shared", in.operands[0], lane, 8, writing)
			count := int(w.in(in.operands[1])[lane])
			w.gates[w.sharedAddress(in.operands[0], lane)] = &gate{count: count, missing: count}
		}
	}
}

// settle ends the phase if nothing more is to come.
func (g *gate) settle() {
	if g.missing > 0 || g.owed != 0 {
		return
	}
	for _, finish := range g.copies {
		finish()
	}
	*g = gate{count: g.count, missing: g.count, phase: g.phase + 1}
}

func arrive(in *instruction) step {
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			g := w.gate(w.sharedAddress(in.operands[1], lane))
			if g.missing--; g.missing < 0 {
				faultf("more than %d arrivals in one phase", g.count)
			}
			if in.has("expect_tx") {
				g.owed += int(uint32(w.in(in.operands[2])[lane]))
			} else if len(g.copies) == 0 {
				g.settle()
			}
		}
		w.yielding = true // to whoever waited, who must not overwrite what this warp still needs
	}
}

// awaitPhase decodes a try that lasts until it succeeds.
func awaitPhase(in *instruction) step {
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			g, parity := w.gate(w.sharedAddress(in.operands[1], lane)), int(w.in(in.operands[2])[lane]&1)
			if g.phase&1 == parity {
				g.settle()
			}
			w.waiting = w.waiting || g.phase&1 == parity
			w.in(in.operands[0])[lane] = 1
		}
	}
}

func elect(in *instruction) step {
	_, name, _ := strings.Cut(in.text, "|")
	name, _, _ = strings.Cut(name, ",")
	chosen := in.function.operand(name)
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		*w.in(chosen) = lanes{1}
	}
}

func awaitCluster(*instruction) step {
	return func(w *warp, _ uint32) {
		behind := func(other *warp) bool { return other.live != 0 && other.clusterArrivals < w.clusterArrivals }
		w.waiting = slices.ContainsFunc(w.cluster, func(b *block) bool { return slices.ContainsFunc(b.warps, behind) })
	}
}
