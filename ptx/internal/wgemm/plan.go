package wgemm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A plan is one way to tile a matmul.
type plan struct {
	cols    int // of a tile
	cluster int // blocks, with tiles one below the other, that share their loads of B
	splits  int // of the depth (split-K), whose sums a second launch adds
	depth   int // of a step
}

func (p plan) String() string {
	name := fmt.Sprintf("wgmma %d×%d", tileRows, p.cols)
	if p.cluster > 1 {
		name += " paired"
	}
	if p.splits > 1 {
		name += fmt.Sprintf(" split %d", p.splits)
	}
	return name
}

// kind leaves out the number of splits, which is no part of the code.
func (p plan) kind() string {
	return string([]byte{'w', byte(p.cols / 8), byte(p.cluster), byte(min(p.splits, 2)), byte(p.depth)})
}

// depth returns that of a step, for a tile that is not split. The widest leave room for only three stages, which run dry
// while a tail keeps memory busy, as an optimiser's update does. Halved stages have more bytes in flight, but only factors
// whose lines cross the depth can have them.
func (p problem) depth(cols int) int {
	if cols > 192 && p.a.down && p.b.down && p.tail.Loaded() != nil {
		return stepDepth / 2
	}
	return stepDepth
}

// padded returns the size of a result in whole tiles of whole clusters.
func (p problem) padded(plan plan) (rows, cols int) {
	height := tileRows * plan.cluster
	return asm.CeilDiv(p.M, height) * height, asm.CeilDiv(p.N, plan.cols) * plan.cols
}

// jobs returns how many times a cluster starts a sum.
func (p problem) jobs(plan plan) int {
	rows, cols := p.padded(plan)
	return plan.splits * p.Batch * (rows / tileRows / plan.cluster) * (cols / plan.cols)
}

func (p problem) clusters(plan plan) int {
	return min(p.jobs(plan), max(p.target.Multiprocessors/plan.cluster, 1))
}

// steps returns those of one job.
func (p problem) steps(plan plan) int { return asm.CeilDiv(asm.CeilDiv(p.K, plan.depth), plan.splits) }

// cost estimates the cycles that a plan takes.
func (p problem) cost(plan plan) int {
	const (
		bytesPerCycle = 44   // that the L2 cache gives each multiprocessor
		perJob        = 800  // to drain the tensor cores and hand over a tile
		perCostlyTail = 2500 // that it takes from the multipliers
		perLaunch     = 3500 // of the second, which adds the splits
	)
	loaded := p.b.tile(plan.cols, stepDepth).Bytes()/plan.cluster + p.a.tile(tileRows, stepDepth).Bytes()
	step := max(4*plan.cols+64, loaded/bytesPerCycle)
	job := p.steps(plan)*step*plan.depth/stepDepth + perJob
	if p.costly() {
		job += perCostlyTail
	}
	cycles := asm.CeilDiv(p.jobs(plan), p.clusters(plan)) * job
	if plan.splits > 1 {
		sums := p.jobs(plan) * plan.cluster * tileRows * plan.cols * 4
		return cycles + perLaunch + 4*sums/(p.target.Multiprocessors*bytesPerCycle)
	}
	return cycles + 12*plan.cols // the last epilogue
}

// plans returns the plan that costs least, and the next if that comes close. Where sizes vary, it returns all that
// are good enough to spare the compiling of another.
func (p problem) plans() []plan {
	var plans []plan
	for cols := maxCols; cols >= minCols; cols -= 32 {
		if p.summing && cols != maxCols && cols != maxCols/2 { // A finisher keeps the totals of one vector.
			continue
		}
		variants := []plan{{cols: cols, cluster: 1, splits: 1, depth: p.depth(cols)}}
		if p.M > tileRows && p.target.MaxCluster > 1 {
			variants = append([]plan{{cols: cols, cluster: 2, splits: 1, depth: p.depth(cols)}}, variants...)
		}
		for _, split := range variants {
			split.splits = min(p.target.Multiprocessors/split.cluster/p.jobs(split), p.K/(8*stepDepth))
			if split.depth = stepDepth; split.splits > 1 && !p.summing {
				variants = append(variants, split)
			}
		}
		if !asm.SizesVary(p.target) {
			variants = []plan{slices.MinFunc(variants, p.compare)}
		}
		plans = append(plans, variants...)
	}
	if slices.SortStableFunc(plans, p.compare); asm.SizesVary(p.target) {
		best := float64(p.cost(plans[0]))
		return slices.DeleteFunc(plans, func(other plan) bool { return !asm.GoodEnough(float64(p.cost(other)), best) })
	}
	if 16*p.cost(plans[1]) > 17*p.cost(plans[0]) {
		return plans[:1]
	}
	return plans[:2]
}

func (p problem) compare(a, b plan) int { return cmp.Compare(p.cost(a), p.cost(b)) }
