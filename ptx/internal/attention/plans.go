package attention

import (
	"fmt"

	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

func (p plan) String() string {
	name := fmt.Sprintf("%s %d×%d×%d/%d", [...]string{"fma", "mma", "wgmma"}[p.kind], p.warps, p.rows, p.step, p.stages)
	if p.boxes {
		name += " tma"
	}
	return name
}

func (d decodePlan) String() string {
	return fmt.Sprintf("decode %d×%d split %d", d.warps, d.depth, d.splits)
}

func fma(warps, rows, step int) plan {
	return plan{kind: byFMA, warps: warps, rows: rows, step: step, stages: 2, blocks: 2}
}

func mma(rows, step int) plan {
	return plan{kind: byWarp, warps: 4, rows: rows, step: step, stages: 2, blocks: 2}
}

func (p problem) wgmma(groups, step, stages, blocks int) plan {
	boxes := !p.op.Length.Present() && p.all(func(a *array) bool { return a.tensorMap(1) != nil })
	return plan{kind: byWarpgroup, warps: 4 * groups, rows: band, step: step, stages: stages, blocks: blocks, boxes: boxes}
}

// lastPlans are for a card with little shared memory. The last fits in 64 KiB unless the heads are huge.
func (p problem) lastPlans() []plan {
	if p.engine() == byFMA {
		return []plan{fma(2, 8, 16)}
	}
	narrow := mma(16, 16)
	narrow.warps = 2
	return []plan{mma(16, 32), mma(16, 16), narrow}
}

// alike gives both gradients the same plans.
func alike(plans ...plan) (pairs [][2]plan) {
	for _, both := range plans {
		pairs = append(pairs, [2]plan{both, both})
	}
	return pairs
}

func (p problem) engine() engineKind {
	switch {
	case !asm.HasMMA(p.target, body.Halves[p.op.Q.DType]):
		return byFMA
	case p.target.Capability == 90:
		return byWarpgroup
	}
	return byWarp
}

// wide reports whether the sums of a head take so many registers that tiles must be smaller.
func (p problem) wide() bool { return max(p.op.Dim, p.op.ValueDim) > 64 }

// huge reports whether they take so many that a thread has room for only one.
func (p problem) huge() bool { return max(p.op.Dim, p.op.ValueDim) > 128 }

// busy reports whether each score takes further registers, for its random bits or its tanh.
func (p problem) busy() bool { return p.op.Dropout != 0 || p.op.SoftCap != 0 }

// hugePlans serves both directions.
func (p problem) hugePlans() []plan {
	switch p.engine() {
	case byWarpgroup:
		return []plan{p.wgmma(1, 64, 2, 1)}
	case byWarp:
		return []plan{mma(16, 32)}
	}
	return []plan{fma(4, 8, 16)}
}

// fills reports whether tiles of the given rows of queries are mostly full, and give each
// multiprocessor a few blocks.
func (p problem) fills(rows int) bool {
	tiles := asm.CeilDiv(p.op.Queries, rows)
	return p.contrary != (4*p.op.Queries > 3*rows*tiles && p.op.Batch*p.op.Heads*tiles >= 3*p.target.Multiprocessors)
}

// forwardPlans returns plans in order of preference. Only the first that fits is used, since each
// takes a few tenths of a second to compile.
func (p problem) forwardPlans() []plan {
	switch engine, wide := p.engine(), p.wide(); {
	case engine == byWarpgroup && p.huge() && p.fills(128):
		return []plan{p.wgmma(2, 64, 2, 1)}
	case p.huge():
		return p.hugePlans()
	case engine == byWarpgroup && !wide && p.busy():
		return []plan{p.wgmma(1, 64, 2, 4)}
	case engine == byWarp && p.busy():
		return []plan{mma(16, 64)}
	case engine == byWarpgroup && wide && p.fills(128) && !p.busy():
		return []plan{p.wgmma(2, 64, 2, 2)}
	case engine == byWarpgroup && wide:
		return []plan{p.wgmma(1, 64, 2, 2)}
	case engine == byWarpgroup && p.fills(128) && !p.op.Mask.Present():
		return []plan{p.wgmma(2, 128, 2, 2)}
	case engine == byWarpgroup:
		return []plan{p.wgmma(1, 64, 2, 4)}
	case engine == byWarp && !wide && p.fills(128):
		return []plan{mma(32, 64)}
	case engine == byWarp && p.fills(128):
		return []plan{mma(32, 32)}
	case engine == byWarp:
		return []plan{mma(16, 64)}
	case p.fills(64) && wide:
		return []plan{fma(8, 8, 32), fma(4, 8, 32)}
	case p.fills(64):
		return []plan{fma(4, 16, 32), fma(4, 8, 32)}
	}
	return []plan{fma(4, 8, 32)}
}

// gradientPlans is forwardPlans for pairs: of the query gradient, and of the key gradient.
func (p problem) gradientPlans() [][2]plan {
	switch engine, wide := p.engine(), p.wide(); {
	case p.huge():
		return alike(p.hugePlans()...)
	case engine == byWarpgroup && !wide && p.busy():
		return alike(p.wgmma(1, 64, 2, 3))
	case engine == byWarp && p.busy():
		return alike(mma(16, 32))
	case engine == byWarpgroup && wide && p.fills(128):
		return alike(p.wgmma(2, 64, 4, 1))
	case engine == byWarpgroup && wide:
		return alike(p.wgmma(1, 64, 2, 2))
	case engine == byWarpgroup && p.fills(128):
		return [][2]plan{{p.wgmma(2, 64, 3, 2), p.wgmma(1, 64, 2, 3)}}
	case engine == byWarpgroup:
		return alike(p.wgmma(1, 64, 2, 3))
	case engine == byWarp && wide:
		return alike(mma(16, 64), mma(16, 32))
	case engine == byWarp && p.fills(128):
		return alike(mma(32, 32))
	case engine == byWarp:
		return alike(mma(16, 64))
	case p.fills(64):
		return alike(fma(4, 16, 32), fma(4, 8, 32), fma(4, 8, 16))
	}
	return alike(fma(4, 8, 32), fma(4, 8, 16))
}

// jointPlans returns those that compute all gradients in one launch.
func (p problem) jointPlans() []plan {
	if p.engine() != byFMA || p.op.Heads != p.op.KVHeads || p.wide() || p.fills(64) {
		return nil
	}
	return []plan{fma(8, 8, 32)}
}

// splitPlan is for one tile of queries on the tensor cores.
func (p problem) splitPlan() plan {
	if p.huge() {
		return p.hugePlans()[0]
	}
	if p.engine() == byWarpgroup {
		return p.wgmma(1, 64, 2, 2)
	}
	return mma(16, 64)
}

// splits returns among how many blocks to divide the keys of a head.
func (p problem) splits(plan plan) int {
	const leastSteps, most = 2, 64 // for a block to be worth its start, and the merge to stay short
	return min(plan.blocks*p.target.Multiprocessors/(p.op.Batch*p.op.Heads), p.op.Keys/plan.step/leastSteps, most)
}

// Up to alwaysDecode queries the decoder is the only choice, and up to maybeDecode it is one.
const alwaysDecode, maybeDecode = 4, 16

// decodePlans returns the plans to choose from. The keys are timed at whatever Length they have at
// first, so none may do badly when that grows.
func (p problem) decodePlans() []decodePlan {
	f := p.function("")
	if !p.decodes() {
		return nil
	}
	if p.decodesByTiles() {
		return []decodePlan{p.tilePlan(f)}
	}
	rows := min(f.group()*p.op.Queries, 4)
	whole := decodePlan{warps: 8, rows: rows, depth: 8 / min(rows, 2), splits: 1}
	for whole.warps > 2 && whole.round(f) >= 2*p.op.Keys {
		whole.warps /= 2
	}
	split := decodePlan{warps: 8, rows: rows, depth: 4}
	split.splits = min(asm.CeilDiv(p.op.Keys, split.round(f)), 2*p.target.Multiprocessors/split.jobs(f))
	switch rounds := asm.CeilDiv(p.op.Keys, whole.round(f)); {
	case rounds <= 2 || split.splits < 2:
		return []decodePlan{whole}
	case rounds <= 3:
		return []decodePlan{split, whole}
	}
	return []decodePlan{split}
}

// decodesByTiles reports whether the decoder can use the tensor cores. A tile must lie in one page.
func (p problem) decodesByTiles() bool {
	return p.engine() != byFMA && p.op.PageSize%tileKeys == 0
}

// tilePlan gives each warp one tile if the device has room for them all, and otherwise as many bytes at once as its registers hold.
func (p problem) tilePlan(f *function) decodePlan {
	const resident = 16 // warps on a multiprocessor
	d := decodePlan{warps: 8, rows: min(f.group()*p.op.Queries, tensorRows), depth: 1, splits: 1, tensor: true}
	tiles, room := asm.CeilDiv(p.op.Keys, tileKeys), max(resident*p.target.Multiprocessors/d.jobs(f), 1) // warps for a job
	if !p.wide() && (tiles > room || d.warps < tiles && tiles <= 4*d.warps) {
		d.depth = 2
	}
	warps := min(asm.CeilDiv(tiles, d.depth), room)
	if d.warps = min(d.warps, max(asm.FloorPow2(room), 2), max(asm.CeilPow2(warps), 2)); asm.CeilDiv(tiles, d.depth*d.warps) > 2 {
		d.splits = max(min(asm.CeilDiv(warps, d.warps), room/d.warps), 1)
	}
	return d
}

// decodes reports whether the decoder can run p.
func (p problem) decodes() bool {
	return p.op.Queries <= maybeDecode && p.op.Dropout == 0 && p.function("").crew() <= 32 && p.all((*array).aligned)
}
