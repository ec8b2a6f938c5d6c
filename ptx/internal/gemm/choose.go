package gemm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A method is a kernel with all its sizes chosen.
type method interface {
	fmt.Stringer
	program(p *problem, target asm.Target, scratch place) asm.Program
	// cycles estimates the time, well enough to tell whether the method is worth timing.
	cycles(p *problem, target asm.Target) float64
}

// Costs in cycles, fitted to timings on Hopper.
const (
	launchCycles  = 3400
	partsCycles   = 2000 // of the launch that adds parts
	clusterCycles = 1000 // of adding them within a cluster
	scratchRate   = 400  // sums that the device writes to scratch and reads back in a cycle
)

// shortlist returns the methods to time, the safest guess first.
func shortlist(p *problem, target asm.Target) (methods []method) {
	const (
		thin   = 16  // rows, columns or depth that can leave most of a tile unused
		near   = 1.3 // a method that should take longer than this times the best is not tried
		rivals = 2   // of one family

		clearly = 0.9 // of the time of the safe family, for another to come first
	)
	faster := byCycles(p, target)
	var families [][]method
	for _, tiles := range tilesFor(p, target) {
		var family []method
		for _, t := range tiles {
			best := slices.MinFunc(t.splits(p, target), faster)
			if family = append(family, best); asm.SizesVary(target) && kind(best) != kind(t.splits(p, target)[0]) {
				family = append(family, t.splits(p, target)[0])
			}
		}
		families = append(families, family)
	}
	if len(families) == 0 || min(p.M(), p.N()) <= 2 && !asm.SizesVary(target) {
		families = [][]method{nil}
	}
	if len(families[0]) == 0 || min(p.M(), p.N(), p.K()) <= thin {
		families[0] = append(families[0], newDirect(p, target))
	}

	exact := target.Capability == 90 && len(families) == 2 && len(families[1]) > 0 // of which the second is for the F64 tensor cores
	if !asm.SizesVary(target) {
		families = append(families, forFewRows(p, target))
	}

	for _, family := range families {
		slices.SortStableFunc(family, faster)
	}
	if target.FastF64 && exact && families[1][0].cycles(p, target) < clearly*families[0][0].cycles(p, target) {
		families[0], families[1] = families[1], families[0]
	}
	for _, family := range families {
		for i, m := range family {
			cycles, best := m.cycles(p, target), families[0][0].cycles(p, target)
			if i < rivals && cycles < near*best || asm.SizesVary(target) && asm.GoodEnough(cycles, best) {
				methods = append(methods, m)
			}
		}
	}
	if p.thin(target) {
		return append([]method{thinTile}, methods...)
	}
	r, ok := newResident(p, target)
	switch {
	case !ok:
		return methods
	case p.Batch*p.M() >= 256*target.Multiprocessors && p.A.Step(depth) == 1: // Every warp has work, and reads along rows.
		return append([]method{r}, methods...)
	}
	return append(methods, r)
}

// forFewRows returns the methods of a slim tile. No other is tried in clusters. Those wait for room while other kernels
// run beside them, as weight gradients do, which autotuning does not see.
func forFewRows(p *problem, target asm.Target) (methods []method) {
	t, ok := slimTile(p, target)
	if !ok {
		return nil
	}
	methods = append(methods, slices.MinFunc(t.splits(p, target), byCycles(p, target)))
	if t, ok := t.inClusters(p, target); ok {
		methods = append(methods, t)
	}
	return methods
}

func byCycles(p *problem, target asm.Target) func(a, b method) int {
	return func(a, b method) int { return cmp.Compare(a.cycles(p, target), b.cycles(p, target)) }
}

// kind names a method without the number of its parts, which is no part of the code.
func kind(m method) string {
	if r, ok := m.(resident); ok {
		return r.String()
	}
	t, ok := m.(tiled)
	if !ok {
		return "direct"
	}
	if !t.clustered {
		t.parts = min(t.parts, 2)
	}
	return t.String()
}

// fit adapts a method, chosen for one of the problems that make up a kernel, to another.
func fit(m method, p *problem, target asm.Target) method {
	if _, ok := m.(direct); ok || p.K() == 0 {
		return newDirect(p, target)
	}
	return m
}

// splits returns t with its depth whole, and divided so as to fill each multiprocessor once, twice
// and so on.
func (t tiled) splits(p *problem, target asm.Target) (all []method) {
	for waves := range t.blocks + 1 {
		t.parts = newSplit(p.K(), max(waves*target.Multiprocessors/t.tiles(p), 1), t.step).parts
		all = append(all, t)
	}
	return all
}

func (t tiled) cycles(p *problem, target asm.Target) float64 {
	const (
		collectRate = 8   // sums that pass through shared memory in a cycle
		alone       = 1.2 // the slowdown of a small block that has no other to hide its waits
	)
	s, area := newSplit(p.K(), t.parts, t.step), float64(t.rows*t.columns)
	blocks := t.tiles(p) * s.parts
	each := area*float64(s.depth)/float64(t.rate) + area*float64(t.slices)/collectRate
	if blocks <= target.Multiprocessors && t.blocks > 1 {
		each *= alone
	}
	adding := p.addCycles(s.parts)
	if t.clustered {
		adding = clusterCycles
	}
	return launchCycles + float64(asm.CeilDiv(blocks, target.Multiprocessors))*each + adding
}

func (p *problem) addCycles(parts int) float64 {
	if parts == 1 {
		return 0
	}
	return partsCycles + float64(p.Batch*p.M()*p.N()*parts)/scratchRate
}

func (d direct) cycles(p *problem, target asm.Target) float64 {
	const loadRate, productRate = 10, 64 // elements and products, in a cycle of a multiprocessor
	products := float64(p.Batch*p.M()*p.N()) * float64(p.K())
	loads := products/float64(d.rows) + products/float64(d.columns)
	return launchCycles + (loads/loadRate+products/productRate)/float64(target.Multiprocessors) + p.addCycles(d.parts)
}

// newDirect fits the direct kernel to a problem.
func newDirect(p *problem, target asm.Target) direct {
	const (
		busy     = 1024 // threads that keep a multiprocessor's loads in flight
		inFlight = 4    // vectors of each line, for each thread
	)
	larger := &p.B
	if p.M() > p.N() {
		larger = &p.A
	}
	d := direct{rows: min(p.M(), 4), columns: min(asm.CeilPow2(p.N()), 4), matrices: larger.Interleaved(p.Batch), vector: 1, parts: 1}
	for d.rows*d.columns*d.matrices > 32 && d.matrices > 1 {
		d.matrices /= 2
	}
	d.membersFirst = p.K() > 0 && deep(larger) && (p.Batch == 1 || larger.Batch != 1)
	patches := func() int { return p.Batch / d.matrices * asm.CeilDiv(p.M(), d.rows) * asm.CeilDiv(p.N(), d.columns) }
	if d.membersFirst {
		// A patch has a warp's worth of threads, and there should be patches for all.
		d.vector = larger.Run(depth)
		if patches()*32 < busy*target.Multiprocessors {
			d.rows, d.columns = min(d.rows, 2), min(d.columns, 2)
		}
	}
	steps := asm.CeilDiv(p.K(), d.vector)
	wanted := max(busy*target.Multiprocessors/patches(), 1) // threads for each patch
	d.team = asm.CeilPow2(steps / inFlight)
	if d.membersFirst {
		d.team = min(d.team, max(asm.CeilPow2(wanted), 32), 256)
	} else {
		// A block's teams read 64 bytes together. Depthwise, each may have only one element of them.
		teams := 4
		if larger.Batch == 1 {
			teams = max(32/d.matrices, 8)
		}
		d.team = min(d.team, asm.CeilPow2(wanted), 256/min(asm.CeilPow2(patches()), teams))
	}
	d.threads = 256
	if d.team == 1 || d.membersFirst && d.team <= 32 {
		d.threads = 128
	}
	if steps > 8*inFlight*d.team {
		d.parts = max(min(wanted/d.team, steps/(2*inFlight*d.team), 1024), 1)
	}
	// The values in flight must fit in registers.
	words := (d.rows + d.columns) * asm.CeilDiv(d.vector*d.matrices*p.A.DType.Size(), 4)
	d.unroll = max(min(asm.CeilDiv(steps, d.team), inFlight, 64/words), 1)
	return d
}
