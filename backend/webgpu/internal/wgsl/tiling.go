package wgsl

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

const (
	cores   = 128     // of the largest GPUs. Tiles that fill those fill any.
	maxPart = 1 << 14 // the most depth that one workgroup sums, for accuracy and a short run
)

// A shape is how a workgroup computes one tile of a GEMM's result. Its threads are a grid, and each keeps some blocks of
// 4 × 4 sums in registers. A workgroup has room for several small grids, the slices, which divide each slab's depth.
type shape struct {
	down, across  int // threads
	height, width int // blocks of a thread
	slab          int // depth

	// Nanoseconds on an H200, of which only the ratios matter: for one of the depth on a core that has other tiles to turn
	// to, what it waits besides if it has none, and for the rest of a tile.
	busy, idle, fixed float64
}

var shapes = []shape{
	{16, 16, 2, 2, 16, 112, 4, 3000},
	{16, 16, 1, 1, 16, 33, 12, 1100},
	{32, 8, 1, 1, 16, 35, 14, 1100},
	{16, 8, 1, 1, 32, 19, 6, 600},
	{8, 8, 1, 1, 64, 10.5, 1.5, 500},
	{4, 4, 1, 1, 128, 3.4, 0.6, 600},
}

func (s shape) slices() int      { return Threads / (s.down * s.across) }
func (s shape) tileRows() int    { return s.down * s.height * vector }
func (s shape) tileColumns() int { return s.across * s.width * vector }

// A tiling divides a GEMM among workgroups.
type tiling struct {
	*igemm.GEMM
	shape
	parts int // of the depth
}

func (t tiling) tiles() []int {
	return []int{t.Batch, ceilDiv(t.M(), t.tileRows()), ceilDiv(t.N(), t.tileColumns())}
}

// The other terms of a tiling's cost.
const (
	eachGathered   = 0.07   // nanoseconds for an element of an image, whose place and padding have to be found
	eachSum        = 0.0014 // for storing and loading a part of a sum
	secondDispatch = 2300   // for adding those up
	lastWave       = 0.4    // the share of a wave of tiles that stays empty, on a GPU with any number of cores
)

// cost estimates the nanoseconds that t takes.
func (t tiling) cost() float64 {
	depth, busy, idle := float64(ceilDiv(t.K(), t.slab*t.parts)*t.slab), t.busy, t.idle
	if gathered := min(len(t.A.Bounds), 1)*t.tileRows() + min(len(t.B.Bounds), 1)*t.tileColumns(); gathered > 0 {
		busy, idle = busy+eachGathered*float64(gathered), idle+busy/2
	}
	waves := float64(nest.Volume(t.tiles())*t.parts) / cores
	waves = min(math.Ceil(waves), max(waves+lastWave, 1))
	cost := waves*(depth*busy+t.fixed) + depth*idle
	if t.parts > 1 {
		cost += secondDispatch + eachSum*float64(t.parts*t.Batch*t.M()*t.N())
	}
	return cost
}

// chooseTiling returns the tiling that costs least. It tries splitting the depth so as to fill the cores up to 8 times.
func chooseTiling(p *igemm.GEMM) tiling {
	var all []tiling
	for _, s := range shapes {
		for waves := range 9 {
			t := tiling{GEMM: p, shape: s}
			t.parts = max(min(waves*cores/nest.Volume(t.tiles()), p.K()/s.slab), ceilDiv(p.K(), maxPart), 1)
			all = append(all, t)
		}
	}
	return slices.MinFunc(all, func(a, b tiling) int { return cmp.Compare(a.cost(), b.cost()) })
}
