package ptxsim

import "slices"

func init() {
	define("bra", branch)
	define("ret", func(*instruction) step {
		return func(w *warp, mask uint32) { w.live, w.active = w.live&^mask, w.active&^mask }
	})
	define("bar.warp.sync", func(*instruction) step { return (*warp).needAll })
	define("bar.sync", meet)
	define("bar.arrive", meet)
	define("shfl.sync", shuffle)
	define("vote.sync.ballot", func(in *instruction) step {
		return func(w *warp, mask uint32) {
			w.needAll(mask)
			*w.in(in.operands[0]) = *splat(uint64(w.holds(in.operands[1]) & mask))
		}
	})
	for _, opcode := range []string{"fence", "griddepcontrol", "prefetch", "createpolicy"} {
		define(opcode, nothing)
	}
}

// nothing decodes an instruction that has no effect when one warp runs at a time.
func nothing(*instruction) step { return func(*warp, uint32) {} }

// needAll checks that every lane that has not ended takes part in an instruction.
func (w *warp) needAll(mask uint32) {
	if mask != w.live {
		faultf("only lanes %#x of %#x take part", mask, w.live)
	}
}

func branch(in *instruction) step {
	target, ok := in.function.labels[in.operands[0].name]
	if !ok {
		faultf("no such label")
	}
	return func(w *warp, mask uint32) { w.park(mask, target) }
}

// A barrier opens, and starts a new generation, when enough warps have arrived.
type barrier struct{ arrived, generation int }

func meet(in *instruction) step {
	counted := len(in.operands) > 1
	in.function.ownOrder = in.function.ownOrder || counted
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		b := &w.barriers[w.in(in.operands[0])[0]&15]
		if w.ticket == 0 {
			b.arrived++
			w.ticket = b.generation + 1
		}
		var needed int
		if counted {
			needed = int(uint32(w.in(in.operands[1])[0])) / warpSize
		} else {
			needed = len(slices.DeleteFunc(slices.Clone(w.warps), func(other *warp) bool { return other.live == 0 }))
		}
		if b.arrived >= needed {
			b.arrived, b.generation = 0, b.generation+1
		}
		if w.waiting = w.ticket > b.generation && in.has("sync"); !w.waiting {
			w.ticket = 0
		}
	}
}

func shuffle(in *instruction) step {
	source := map[string]func(lane, n int) int{
		"bfly": func(lane, n int) int { return lane ^ n },
		"up":   func(lane, n int) int { return lane - n },
		"idx":  func(_, n int) int { return n },
	}[in.words[2]]
	return func(w *warp, mask uint32) {
		w.needAll(mask)
		values, n, out := *w.in(in.operands[1]), w.in(in.operands[2]), w.in(in.operands[0])
		for lane := range each(mask) {
			from := source(lane, int(n[lane]%warpSize))
			if from < 0 || from >= warpSize {
				from = lane
			}
			if mask>>from&1 == 0 {
				faultf("lane %d reads lane %d, which has ended", lane, from)
			}
			out[lane] = values[from]
		}
	}
}
