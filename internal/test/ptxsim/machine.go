package ptxsim

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/ptx"
)

const (
	warpSize = 32
	poison   = 0xff
)

// lanes is one register of a warp. Bits beyond the register's size mean nothing.
type lanes [warpSize]uint64

func splat(v uint64) *lanes {
	var l lanes
	for i := range l {
		l[i] = v
	}
	return &l
}

// each yields the lanes in a mask.
func each(mask uint32) iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := mask; rest != 0; rest &= rest - 1 {
			if !yield(bits.TrailingZeros32(rest) & (warpSize - 1)) {
				return
			}
		}
	}
}

// A grid is a launch under way.
type grid struct {
	*function
	launch ptx.Launch
	spans  [][]byte
	spare  [][]lanes // the registers of warps that have ended
}

// A block is the warps that have one shared memory.
type block struct {
	*grid
	id       [3]int
	cluster  []*block // those that run at the same time, this one among them
	warps    []*warp
	shared   []byte
	barriers [16]barrier
	gates    map[int]*gate // by address
	races    races
}

// A warp runs the lanes that are furthest behind, which brings them together again after a branch.
type warp struct {
	*block
	index     int
	registers []lanes

	live, active uint32        // lanes that have not ended, and those of them that are at pc
	pc           int           // of the active lanes
	parked       [warpSize]int // the pc of the others
	rejoin       int           // the least of those

	// A step sets waiting to be tried again when the other warps have had a turn, and yielding to
	// give them a turn after it.
	waiting, yielding bool
	ticket            int // one more than the generation of the barrier that the warp has arrived at

	clusterArrivals int         // at barrier.cluster
	deferred        [2]deferred // copies and products
}

// in returns the lanes of a register or an immediate.
func (w *warp) in(o operand) *lanes {
	if o.immediate != nil {
		return o.immediate
	}
	return &w.registers[o.register]
}

// holds returns the lanes in which a predicate is true.
func (w *warp) holds(p operand) (mask uint32) {
	for lane, v := range w.in(p) {
		mask |= uint32(v&1) << lane
	}
	if p.negated {
		return ^mask
	}
	return mask
}

func (g *grid) run(target ptx.Target) error {
	l := g.launch
	threads, blocks := l.Block[0], l.Grid[0]*l.Grid[1]*l.Grid[2]
	switch {
	case threads < 1 || threads > 1024 || l.Block[1]*l.Block[2] != 1:
		return fmt.Errorf("block of %v", l.Block)
	case blocks < 1 || max(l.Grid[1], l.Grid[2]) > math.MaxUint16 || l.Grid[0]%g.clusterSize != 0:
		return fmt.Errorf("grid of %v", l.Grid)
	case g.clusterSize > max(target.MaxCluster, 1):
		return fmt.Errorf("a cluster of %d blocks, of %d", g.clusterSize, target.MaxCluster)
	case l.Shared > target.SharedBytes:
		return fmt.Errorf("%d bytes of shared memory, of %d", l.Shared, target.SharedBytes)
	case len(l.Params) != len(g.params):
		return fmt.Errorf("%d arguments for %d parameters", len(l.Params), len(g.params))
	}
	// Blocks run backwards, an order that code is less likely to depend on by accident.
	for end := blocks; end > 0; end -= g.clusterSize {
		var warps []*warp
		cluster := make([]*block, g.clusterSize)
		for rank := range cluster {
			cluster[rank] = g.newBlock(end-len(cluster)+rank, cluster)
			warps = append(warps, cluster[rank].warps...)
		}
		if err := schedule(warps); err != nil {
			return err
		}
	}
	return nil
}

func (g *grid) newBlock(number int, cluster []*block) *block {
	l := g.launch
	b := &block{
		grid: g, cluster: cluster, shared: slices.Repeat([]byte{poison}, l.Shared), gates: map[int]*gate{},
		id: [3]int{number % l.Grid[0], number / l.Grid[0] % l.Grid[1], number / l.Grid[0] / l.Grid[1]},
	}
	if !g.ownOrder {
		b.races = make(races, (l.Shared+1)/2)
	}
	for first := 0; first < l.Block[0]; first += warpSize {
		live := uint32(1<<min(l.Block[0]-first, warpSize) - 1)
		b.warps = append(b.warps, &warp{block: b, index: first / warpSize, live: live, active: live, rejoin: math.MaxInt})
	}
	return b
}

// schedule gives warps turns until all have ended.
func schedule(warps []*warp) error {
	const patience = 1 << 20 // rounds, for warps that spin
	for idle, round := 0, 0; len(warps) > 0; round++ {
		idle++
		for _, w := range warps {
			moved, err := w.turn()
			if err != nil {
				return err
			}
			if moved {
				idle = 0
			}
		}
		warps = slices.DeleteFunc(warps, func(w *warp) bool { return w.live == 0 })
		if idle > 1 || round > patience {
			return errors.New("deadlock: " + warps[0].where())
		}
	}
	return nil
}

func (w *warp) where() string {
	return fmt.Sprintf("block %v, warp %d, at %q", w.id, w.index, w.code[w.pc].text)
}

// turn runs a warp until it ends, waits or yields.
func (w *warp) turn() (moved bool, err error) {
	defer catch(&err, w.where)
	if w.registers == nil {
		w.start()
	}
	for w.waiting, w.yielding = false, false; w.live != 0 && !w.yielding; moved = true {
		in, mask := w.code[w.pc], w.active
		if in.guard != nil {
			mask &= w.holds(*in.guard)
		}
		if mask != 0 {
			if in.step(w, mask); w.waiting {
				return moved, nil
			}
		}
		if w.pc++; w.pc >= w.rejoin || w.active == 0 {
			w.regroup()
		}
	}
	if w.live == 0 {
		w.spare = append(w.spare, w.registers)
	}
	return true, nil
}

// park moves some of the active lanes to another pc.
func (w *warp) park(mask uint32, pc int) {
	for lane := range each(mask) {
		w.parked[lane] = pc
	}
	w.active &^= mask
	w.rejoin = min(w.rejoin, pc)
}

// regroup makes the lanes that are furthest behind the active ones.
func (w *warp) regroup() {
	w.park(w.active, w.pc)
	w.pc, w.rejoin = w.rejoin, math.MaxInt
	for lane := range each(w.live) {
		if w.parked[lane] == w.pc {
			w.active |= 1 << lane
		} else {
			w.rejoin = min(w.rejoin, w.parked[lane])
		}
	}
}

// start gives a warp its registers: those of an earlier warp as it left them, or poisoned ones.
func (w *warp) start() {
	if last := len(w.spare) - 1; last >= 0 {
		w.registers, w.spare = w.spare[last], w.spare[:last]
	} else {
		w.registers = slices.Repeat([]lanes{*splat(math.MaxUint64)}, len(w.function.registers))
	}
	special := func(name string, first, step int) {
		if register, ok := w.function.registers[name]; ok {
			for lane := range warpSize {
				w.registers[register][lane] = uint64(first + lane*step)
			}
		}
	}
	special("%tid.x", w.index*warpSize, 1)
	special("%laneid", 0, 1)
	for axis, name := range []string{"x", "y", "z"} {
		special("%ctaid."+name, w.id[axis], 0)
		special("%nctaid."+name, w.launch.Grid[axis], 0)
	}
}
