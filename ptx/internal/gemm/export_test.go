package gemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// EveryTile returns a program for each tile that can compute a kernel, whatever its speed, and
// divides the depth among blocks for every other one.
func EveryTile(kernel backend.Kernel, target asm.Target, first int) ([]asm.Program, error) {
	return generate(kernel, target, func(p *problem, target asm.Target) (methods []method) {
		tiles := slices.Concat(tilesFor(p, target)...)
		if slices.Contains(tiles, exactTiles[0]) {
			tiles = append(tiles, longTiles...)
		}
		for i, t := range tiles {
			t.parts = 1 + (first+i)%2*2
			methods = append(methods, t)
		}
		return methods
	})
}

// ForFewRows returns the programs that have slim tiles.
func ForFewRows(kernel backend.Kernel, target asm.Target) ([]asm.Program, error) {
	return generate(kernel, target, forFewRows)
}
