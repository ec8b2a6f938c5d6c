package linear

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// The most rows and columns of the block of an integer product that a tail takes at a time.
const blockRows, blockColumns = 96, 64

// Exact plans a product of bytes. If it is the head of a Fused, the plan includes the tail. Without instructions for bytes it
// declines, since the matmuls of F32 that stand in for it are then faster.
func Exact(target pool.Target, k *backend.IntegerMatMul, fused *backend.Fused) (pool.Plan, error) {
	tiles, a, c := target.Bytes, layoutOf(k.A), layoutOf(k.C)
	if tiles.Bands == 0 || a.Col != 1 || !spec.DenseBands(k) {
		return pool.Plan{}, fmt.Errorf("cpu: %w: a product of bytes with gaps, or on this processor", errors.ErrUnsupported)
	}
	height, band := pool.Even(k.M, blockRows, simd.TileRows), k.K*backend.Band
	down, across := pool.Blocks(k.M, height), pool.Blocks(k.N, blockColumns)
	block := simd.Dense(backend.I32, min(pool.RoundUp(k.N, backend.Band), blockColumns))
	var local pool.Space
	local.Take(4 * height * block.Row)
	var tail *loop.Tail
	var tailAt int
	if fused != nil {
		tail = loop.NewTail(target, fused, block.Row, block.Row)
		tailAt = local.Take(tail.Local)
	}
	store := target.Copy(c, block)

	// The larger factor is read once, and the other stays in the cache.
	corner := func(task int) (top, left int) {
		if k.M > k.N {
			return task / across * height, task % across * blockColumns
		}
		return task % down * height, task / down * blockColumns
	}
	multiply := func(sums matrix, a, b unsafe.Pointer, m, n int) {
		for j, bands := 0, 0; j < n; j += bands * backend.Band {
			routines := tiles.Wide
			if bands = tiles.Bands; n-j <= (bands-1)*backend.Band {
				routines, bands = tiles.Narrow, 1
			}
			// The tiles of these bands fetch the next.
			b, quads := unsafe.Add(b, j*k.K), k.K/4
			ahead, pace := uintptr(b)+uintptr(bands*band), min(pool.Blocks(bands*simd.Line, pool.Blocks(m, len(routines))), simd.Line)
			gemm.Strips(m, len(routines), func(i, rows int) {
				routines[rows-1](sums.at(i, j), unsafe.Add(a, i*k.A.Strides[0]), b, 4*sums.Row, k.A.Strides[0], band, quads, ahead, pace)
				ahead += uintptr(quads * pace)
			})
		}
	}
	cycles := (k.M + 4) * k.N * (k.K + 64) / 64
	return pool.Plan{Phases: []pool.Phase{target.Each(down*across, cycles, int(local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			top, left := corner(task)
			m, n := min(height, k.M-top), min(blockColumns, k.N-left)
			sums, result := matrix{w.Local, block}, matrix{c.At(start(args, 2, k.C), top, left), c}
			inPlace := tail == nil && c.Col == 1 && n%backend.Band == 0
			if inPlace {
				sums = result
			}
			multiply(sums, a.At(start(args, 0, k.A), top, 0), unsafe.Add(start(args, 1, k.B), left*k.K), m, n)
			if !inPlace && (tail == nil || fused.Keep) {
				store.Unary(result.start, w.Local, m, n)
			}
			if tail != nil {
				tail.Run(w, unsafe.Add(w.Local, tailAt), args, w.Local, top, left, m, n)
			}
		}
	})}}, nil
}
