package wgemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

const (
	sharedBytes = 227 << 10 // what a block can have on these devices
	panel       = asm.PanelBytes / 2
	finishers   = 7 // warps
)

// A pipeline is the frame of every kernel here. One block stays on each multiprocessor and works
// through jobs, each the sum for a tile of the result, with three kinds of warp that meet only at
// gates:
//
//	loader          ring of stages        multipliers        handover         finishers
//	1 warp  ──────▶ ┌─────┬────────┐ ───▶ 2 or 3       ────▶ ┌────────┐ ────▶ 7 warps: the tail,
//	orders boxes    │  A  │   B    │      warpgroups         │ halves │       row by row
//	                └─────┴────────┘                         └────────┘
//
// The tensor cores thus go on to the next tile while the last gets its bias and activation and is
// written. If the depth is split there is no handover: multipliers write their f32 sums to scratch.
type pipeline struct {
	*asm.Kernel
	frame

	steps func(job asm.Value) asm.Value // at least 1
	bias  *stagedBias                   // or nil

	stages          int
	ring            asm.Value // stage 0
	full, empty     asm.Value // a gate for each stage
	handed, taken   asm.Gate
	warp, neighbour asm.Value // the latter is the block's place in its cluster

	// So many bytes of each stage are the same on every lap of the ring, and are loaded only while firstLap holds.
	lasting  int
	firstLap asm.Value

	// If whole is set, a step for which it does not hold has only its first few parts.
	whole func(step, steps asm.Value) asm.Value
	few   int
}

// A frame gives the sizes of a pipeline.
type frame struct {
	dtype      backend.DType
	groups     int // of multipliers
	width      int // columns of each group's 64 rows of sums
	stageBytes int // a multiple of asm.SwizzleAlign
	handover   asm.Tile
	spare      int // bytes that the kernel reserves for itself
	blocks     int // in a cluster, which may load into each other's stages
	jobs       int // of all clusters

	// If this is set, jobs that are so far apart have the same columns, and each block gets only such. The finishers then
	// keep in registers what a tail has for each column, and the totals of its column sums.
	period int

	// A warp stalls in issuing MMAs until most of the earlier ones are done. If eager is set, it frees the stage of the last
	// step after the first part of this one and not after all, which gives the loader nearly a step more to refill it.
	eager bool
}

// room returns the number of stages that fit.
func (f frame) room() int {
	const gates = 256 // bytes, more than enough
	return min((sharedBytes-f.handover.Bytes()-f.spare-gates)/f.stageBytes, 8)
}

func index(n int) asm.Value { return asm.Int(asm.U32, n) }

// newPipeline starts a kernel whose jobs all take the same steps, unless the caller changes that.
func newPipeline(target asm.Target, name string, f frame, steps int) *pipeline {
	g := &pipeline{Kernel: asm.New(target, name), frame: f, stages: f.room()}
	count := g.Size(steps)
	g.steps = func(asm.Value) asm.Value { return count }
	g.MinBlocks, g.Cluster = 1, f.blocks
	g.ring = g.Shared(g.stages*f.stageBytes, asm.SwizzleAlign)
	g.handover.Base = g.Shared(f.handover.Bytes(), asm.ChunkBytes)
	reserve := func(n int) asm.Value { return g.Shared(n*asm.GateBytes, asm.GateBytes) }
	g.full, g.empty = reserve(g.stages), reserve(g.stages)
	g.handed, g.taken = g.Gate(reserve(1), 0), g.Gate(reserve(1), 0)
	g.warp, g.neighbour = g.Warp(), g.Rem(g.Block(0), f.blocks)
	return g
}

func (g *pipeline) multipliers() int { return 4 * g.groups }
func (g *pipeline) group() asm.Value { return g.Div(g.warp, 4) }

// crowded reports whether the 128 registers of each thread in a block of four warpgroups are too few
// for the multipliers. They can take some from the other warps, but no one instruction may need
// more than 128, so they multiply 128 columns at a time.
func (f frame) crowded() bool { return f.handover.Rows > 0 && f.width > 192 }

// launch gives each kind of warp its part. There are finishers only if there is a handover.
func (g *pipeline) launch(load, multiply, finish func()) asm.Launch {
	g.If(g.Eq(g.Thread(), 0), func() {
		for stage := range g.stages {
			g.InitGate(g.Gate(g.full, stage), 1)
			g.InitGate(g.Gate(g.empty, stage), g.multipliers()*g.blocks)
		}
		g.InitGate(g.handed, 32*g.multipliers())
		g.InitGate(g.taken, 32*finishers)
		g.PublishGates()
	})
	if g.blocks > 1 {
		g.ClusterBarrier()
	} else {
		g.Barrier()
	}
	g.Emit("griddepcontrol.wait") // up to here, the kernel before may still be running

	warps := g.multipliers() + 1
	g.IfElse(g.Lt(g.warp, g.multipliers()), func() {
		if g.crowded() {
			g.GrowRegisters(160)
		}
		multiply()
	}, func() {
		if g.crowded() {
			g.ShrinkRegisters(96)
		}
		if g.handover.Rows == 0 {
			load()
			return
		}
		warps += finishers
		g.IfElse(g.Eq(g.warp, g.multipliers()), load, finish)
	})
	return g.Launch(32*warps, g.grid(g.Target))
}

// grid returns the number of blocks.
func (f frame) grid(target asm.Target) int {
	const maxJobs = 32 // of a block that keeps totals, which bounds their error
	if f.period == 0 {
		return min(f.jobs, max(target.Multiprocessors/f.blocks, 1)) * f.blocks
	}
	wave := max(target.Multiprocessors/f.period, 1) * f.period
	return min(f.jobs, asm.CeilDiv(f.jobs, wave*maxJobs)*wave)
}

// eachJob loops over the jobs of the block's cluster. The parity alternates, from 0.
func (g *pipeline) eachJob(body func(job, parity asm.Value)) {
	parity := g.Var(index(0))
	g.For(g.Div(g.Block(0), g.blocks), g.Size(g.jobs), g.Div(g.Blocks(0), g.blocks), func(job asm.Value) {
		body(job, g.Copy(parity))
		g.Set(parity, g.Xor(parity, 1))
	})
}

// A cursor goes round the ring. Its lap is the parity of the phase of the stage's gates.
type cursor struct{ stage, lap asm.Value }

func (g *pipeline) cursor(lap int) cursor { return cursor{g.Var(index(0)), g.Var(index(lap))} }

func (g *pipeline) advance(c cursor) {
	wraps := g.Eq(c.stage, g.stages-1)
	g.Set(c.lap, g.Select(wraps, g.Xor(c.lap, 1), c.lap))
	g.Set(c.stage, g.Select(wraps, index(0), g.Add(c.stage, 1)))
}

// placed returns a tile that lies a number of bytes into a stage.
func (g *pipeline) placed(t asm.Tile, stage asm.Value, offset asm.Arg) asm.Tile {
	t.Base = g.Add(stage, offset)
	return t
}

// An order asks TMA for all of one step, to the stage at an address.
type order func(step, stage asm.Value, done asm.Gate)

// feed is the loader's part.
func (g *pipeline) feed(orders func(job asm.Value) order) {
	c, bytes := g.cursor(1), g.Var(index(g.stageBytes))
	g.Elect(func() {
		g.eachJob(func(job, _ asm.Value) {
			order := orders(job)
			g.For(index(0), g.steps(job), 1, func(step asm.Value) {
				full := g.Gate(g.full, c.stage)
				g.AwaitPhase(g.Gate(g.empty, c.stage), c.lap)
				if g.Announce(full, bytes); g.lasting > 0 {
					g.firstLap = g.Eq(bytes, g.stageBytes)
				}
				order(step, g.MulAdd(c.stage, g.stageBytes, g.ring), full)
				if g.advance(c); g.lasting > 0 {
					g.Set(bytes, g.Select(g.Eq(c.stage, 0), index(g.stageBytes-g.lasting), bytes))
				}
			})
		})
		if g.blocks > 1 { // the block's gates must outlast the last arrivals from its neighbour
			g.For(index(0), g.stages, 1, func(asm.Value) {
				g.AwaitPhase(g.Gate(g.empty, c.stage), c.lap)
				g.advance(c)
			})
		}
	})
}

// release tells the loaders of the cluster that this warp is done with a stage.
func (g *pipeline) release(stage asm.Value) {
	g.When(g.Lt(g.Lane(), g.blocks), func() {
		if gate := g.Gate(g.empty, stage); g.blocks > 1 {
			g.ArriveIn(g.Rem(g.Lane(), g.blocks), gate)
		} else {
			g.Arrive(gate)
		}
	})
}

// sum is the multipliers' part. A step has several parts that are 16 deep. For each, factors gives
// those of the group's sums from a column on. They begin at zero, unless there is a start to set them.
func (g *pipeline) sum(parts int, start func(sums []asm.Value, job asm.Value),
	factors func(stage asm.Value, part, col int) (a, b asm.Factor),
	done func(sums []asm.Value, job, parity asm.Value),
) {
	sums := make([]asm.Value, g.width/2)
	for i := range sums {
		sums[i] = g.Reg(asm.F32)
	}
	atOnce := g.width
	if g.crowded() {
		atOnce = 128
	}
	c, previous := g.cursor(0), g.Var(index(0))
	g.eachJob(func(job, parity asm.Value) {
		if start != nil {
			start(sums, job)
		}
		step, steps := g.Var(index(0)), g.steps(job)
		g.Do(func() asm.Value {
			stage, later := g.MulAdd(c.stage, g.stageBytes, g.ring), g.Gt(step, 0)
			g.AwaitPhase(g.Gate(g.full, c.stage), c.lap)
			releasePrevious := func() {
				g.AwaitMMAs(1)
				g.When(later, func() { g.release(previous) })
			}
			multiply := func(parts int) {
				g.BeginMMAs()
				for part := range parts {
					var add asm.Value // always
					if part == 0 && start == nil {
						add = later
					}
					for col := 0; col < g.width; col += atOnce {
						a, b := factors(stage, part, col)
						g.GroupMMA(body.Halves[g.dtype], sums[col/2:min(col+atOnce, g.width)/2], a, b, add)
					}
					if part == 0 && g.eager {
						g.CommitMMAs()
						releasePrevious()
					}
				}
				g.CommitMMAs()
			}
			if g.whole == nil {
				multiply(parts)
			} else {
				g.IfElse(g.whole(step, steps), func() { multiply(parts) }, func() { multiply(g.few) })
			}
			if !g.eager {
				releasePrevious()
			}
			g.Set(previous, c.stage)
			g.advance(c)
			g.Set(step, g.Add(step, 1))
			return g.Lt(step, steps)
		})
		g.AwaitMMAs(0)
		g.release(previous)
		done(sums, job, parity)
	})
}
