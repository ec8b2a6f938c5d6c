package gemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

var fmaTiles = []tiled{
	{core: fma{8, 8, true}, rows: 128, columns: 128, step: 16, stages: 3, slices: 1, blocks: 2, rate: 102},
	{core: fma{8, 4, false}, rows: 64, columns: 64, step: 16, stages: 4, slices: 1, blocks: 4, rate: 84},
	{core: fma{8, 4, false}, rows: 64, columns: 32, step: 32, stages: 4, slices: 2, blocks: 3, rate: 82},
	{core: fma{8, 4, false}, rows: 32, columns: 32, step: 64, stages: 3, slices: 4, blocks: 3, rate: 76},
	{core: fma{8, 4, true}, rows: 128, columns: 32, step: 16, stages: 3, slices: 1, blocks: 4, rate: 76},
}

var exactTiles = []tiled{
	{core: wide{asm.F64, 32, 32}, rows: 128, columns: 64, step: 32, stages: 3, slices: 1, blocks: 2, rate: 116},
	{core: wide{asm.F64, 32, 32}, rows: 64, columns: 64, step: 16, stages: 4, slices: 1, blocks: 3, rate: 114},
	{core: wide{asm.F64, 32, 32}, rows: 64, columns: 32, step: 32, stages: 4, slices: 2, blocks: 3, rate: 108},
	{core: wide{asm.F64, 32, 32}, rows: 32, columns: 32, step: 64, stages: 4, slices: 4, blocks: 2, rate: 92},
}

// slimTile returns the tile for a batch of up to 48 rows that would leave half of another empty, as in a recurrent layer.
func slimTile(p *problem, target asm.Target) (_ tiled, ok bool) {
	rows := asm.CeilDiv(p.M(), 16) * 16
	if rows != 16 && rows != 48 || min(p.M(), p.N()) <= 2 || !slices.Contains(slices.Concat(tilesFor(p, target)...), exactTiles[0]) {
		return tiled{}, false
	}
	t := tiled{core: wide{asm.F64, rows, 32}, rows: rows, columns: 32, step: 32, stages: 5, slices: 4, blocks: 2, rate: 108}
	a, _ := t.layouts(p)
	return t, a.deep // Otherwise the core would read 32 rows at a time.
}

// thinTile is for a convolution in F32 whose result is a picture, with up to four channels.
var thinTile = tiled{core: fma{4, 4, false}, rows: 128, columns: 4, step: 32, stages: 3, slices: 4, blocks: 3, rate: 48, parts: 1}

// thin reports whether p has enough rows of such a result to fill the device with that tile.
func (p *problem) thin(target asm.Target) bool {
	return p.A.DType == backend.F32 && len(p.A.Bounds) > 0 && p.A.Run(depth) >= quad && p.Batch == 1 &&
		p.N() <= thinTile.columns && p.K() >= thinTile.step && p.M() >= thinTile.rows*target.Multiprocessors/2
}

// longTiles replace exactTiles in a GEMM that lasts. The others are as fast for a moment, but read
// more for each sum, and the card then lowers its clock to keep within its power.
var longTiles = []tiled{
	{core: wide{asm.F64, 32, 64}, rows: 128, columns: 128, step: 32, stages: 4, slices: 1, blocks: 1, rate: 118},
	{core: wide{asm.F64, 64, 32}, rows: 128, columns: 64, step: 32, stages: 3, slices: 1, blocks: 2, rate: 116},
}

// lasts reports whether p takes half a millisecond or more in F32, in tiles that are large and deep.
func (p *problem) lasts(target asm.Target) bool {
	return min(p.M(), p.N(), p.K()) >= 1024 && float64(p.Batch*p.M())*float64(p.N()*p.K()) >= float64(target.Multiprocessors<<27)
}

var tf32Tiles = []tiled{
	{core: wide{asm.F32, 64, 32}, rows: 128, columns: 128, step: 16, stages: 4, slices: 1, blocks: 2, rate: 350},
	{core: wide{asm.F32, 32, 32}, rows: 64, columns: 64, step: 16, stages: 4, slices: 1, blocks: 4, rate: 250},
	{core: wide{asm.F32, 32, 32}, rows: 32, columns: 32, step: 64, stages: 3, slices: 4, blocks: 3, rate: 130},
}

var mmaTiles = []tiled{
	{core: mma{64, 64}, rows: 128, columns: 128, step: 32, stages: 4, slices: 1, blocks: 2, rate: 720},
	{core: mma{64, 32}, rows: 128, columns: 64, step: 32, stages: 4, slices: 1, blocks: 3, rate: 560},
	{core: mma{32, 32}, rows: 64, columns: 64, step: 32, stages: 4, slices: 1, blocks: 4, rate: 400},
	{core: mma{32, 32}, rows: 32, columns: 32, step: 64, stages: 4, slices: 4, blocks: 4, rate: 220},
}

// turingTiles have two stages, since without cp.async only one step can be on its way, in registers. Their rates are
// estimates.
var turingTiles = []tiled{
	{core: mma{32, 32}, rows: 128, columns: 64, step: 64, stages: 2, slices: 1, blocks: 1, rate: 300},
	{core: mma{32, 32}, rows: 64, columns: 64, step: 32, stages: 2, slices: 1, blocks: 3, rate: 240},
	{core: mma{32, 32}, rows: 32, columns: 32, step: 64, stages: 2, slices: 4, blocks: 3, rate: 130},
}

var wgmmaTiles = []tiled{
	{core: wgmma{rows: 64}, rows: 128, columns: 256, step: 64, stages: 4, slices: 1, blocks: 1, rate: 1700},
	{core: wgmma{rows: 128}, rows: 256, columns: 128, step: 64, stages: 4, slices: 1, blocks: 1, rate: 1600},
	{core: wgmma{rows: 64}, rows: 128, columns: 128, step: 64, stages: 3, slices: 1, blocks: 2, rate: 1250},
	{core: wgmma{rows: 64}, rows: 64, columns: 128, step: 64, stages: 4, slices: 1, blocks: 2, rate: 1100},
	{core: wgmma{rows: 64}, rows: 128, columns: 64, step: 64, stages: 4, slices: 1, blocks: 2, rate: 900},
	{core: wgmma{rows: 64}, rows: 64, columns: 64, step: 64, stages: 4, slices: 1, blocks: 3, rate: 850},
}

// tilesFor returns the tiles that can compute p, in families whose speeds compare in the same way
// on any card. The first family is the safe choice.
func tilesFor(p *problem, target asm.Target) [][]tiled {
	half := asm.HasMMA(target, body.Halves[p.A.DType])
	var families [][]tiled
	switch {
	case p.K() == 0 || p.sum() != backend.F32:
	case half && target.Capability < 80: // A GTX 16 has the instruction without the cores, so FMAs are tried too.
		families = [][]tiled{turingTiles, fmaTiles}
	case target.Capability < 80:
		families = [][]tiled{fmaTiles}
	case half && target.Capability == 90 && vectors(&p.A) && vectors(&p.B):
		families = [][]tiled{slices.Concat(wgmmaTiles, mmaTiles)}
	case half && vectors(&p.A) && vectors(&p.B):
		families = [][]tiled{mmaTiles}
	case half:
		families = [][]tiled{mmaTiles[1:]} // the copies need the registers
	case target.TF32:
		families = [][]tiled{tf32Tiles}
	case target.Capability == 90 && p.lasts(target):
		families = [][]tiled{fmaTiles, longTiles}
	case target.Capability == 90: // some cards of which have slow F64
		families = [][]tiled{fmaTiles, exactTiles}
	default:
		families = [][]tiled{fmaTiles}
	}
	for i, tiles := range families {
		families[i] = slices.DeleteFunc(slices.Clone(tiles), func(t tiled) bool { return t.mostSharedBytes(p) > target.SharedBytes })
	}
	return families
}

// vectors reports whether v can be copied four elements at a time.
func vectors(v *igemm.View) bool { return max(v.Run(outer), v.Run(depth)) >= quad }
