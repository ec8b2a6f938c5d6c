package linear

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// panelDepth is about how many terms of a few bands are unpacked at a time, to stay in the first-level cache.
const panelDepth = 512

// unpackCost is for about how many rows a panel is multiplied in the time that it takes to unpack.
const unpackCost = 3

// A quantized is the geometry of a quantised weight.
type quantized struct {
	backend.Format
	blocks, depth      int // in a row, and in a panel
	blockBytes         int // of a band
	panelBytes, xBytes int // of a block: unpacked, and of a rounded row
}

func newQuantized(k *backend.Linear) quantized {
	f := k.Format
	blocks := pool.Blocks(k.In, f.Block)
	return quantized{
		f, blocks, pool.Even(blocks, pool.Blocks(panelDepth*5/4, f.Block), 1),
		f.Words() * simd.Line, f.Groups() * simd.PanelBytes(f), f.Groups() * simd.RoundedBytes(f),
	}
}

// at returns the address of a block of the band that starts with the given column.
func (q *quantized) at(weight unsafe.Pointer, column, block int) unsafe.Pointer {
	return unsafe.Add(weight, (column/backend.Band*q.blocks+block)*q.blockBytes)
}

// integers rounds the rows to 8 bits. One row reads the weight as it is; more share a panel that it is unpacked to.
func integers(set *simd.Set, k *backend.Linear) engine {
	q, routines := newQuantized(k), set.IntegersOf(k.Format)
	offset, groups, columns := float32(routines.Offset), q.Groups(), routines.Bands*backend.Band
	e := engine{rowBytes: pool.RoundUp(q.blocks*q.xBytes, 2*simd.Line) + simd.Line, unit: columns, local: routines.Bands * q.depth * q.panelBytes, speed: 64}
	if k.Rows == 1 {
		e.unit = backend.Band
	}
	rounded := k.In / q.Group * simd.RoundedBytes(q.Format)
	e.ready = func(dst, row unsafe.Pointer) {
		routines.Round(dst, row, k.In/q.Group, &offset)
		clear(unsafe.Slice((*byte)(dst), q.blocks*q.xBytes)[rounded:])
	}
	e.multiply = func(_ *pool.Worker, panel, y, x, weight unsafe.Pointer, m, first, n int) {
		if m == 1 && routines.Dots != nil {
			routines.Dots(y, x, q.at(weight, first, 0), q.blocks, pool.Blocks(n, backend.Band))
		} else {
			e.direct(panel, y, matrix{y, sums}, x, weight, m, first, n)
		}
	}
	e.direct = func(panel, partial unsafe.Pointer, y matrix, x, weight unsafe.Pointer, m, first, n int) {
		// Memory must be busy all the time. So the work on these bands fetches the next, each part by its share of the time.
		size, steps, strips := routines.Bands*q.blocks*q.blockBytes, q.blocks*q.Block/4, pool.Blocks(m, len(routines.Tiles))
		tilePace := min(pool.Blocks(size*m, steps*strips*(m+unpackCost)), simd.Line)
		unpackPace := max(pool.Blocks(size-tilePace*steps*strips, steps*routines.Bands), 0)
		for j := 0; j < n; j += columns {
			ahead := uintptr(q.at(weight, first+j, 0)) + uintptr(size)
			for block := 0; block < q.blocks; block += q.depth {
				blocks, band := min(q.depth, q.blocks-block), q.depth*q.panelBytes
				bands := min(routines.Bands, pool.Blocks(n-j, backend.Band))
				for b := range bands {
					routines.Unpack(unsafe.Add(panel, b*band), q.at(weight, first+j+b*backend.Band, block), blocks, ahead, unpackPace)
					ahead += uintptr(unpackPace * blocks * q.Block / 4)
				}
				if bands == 1 { // A tile that takes two gets it twice.
					band = 0
				}
				from, to := matrix{partial, sums}, matrix{partial, sums}
				if block == 0 {
					from = matrix{gemm.Nothing(), simd.Dense(backend.F32, 0)}
				}
				if block+blocks == q.blocks {
					to = y
				}
				gemm.Strips(m, len(routines.Tiles), func(i, rows int) {
					x := unsafe.Add(x, i*e.rowBytes+block*q.xBytes)
					routines.Tiles[rows-1](to.at(i, j), from.at(i, j), x, panel, 4*to.Row, 4*from.Row, e.rowBytes, band, blocks*groups, ahead, tilePace)
					ahead += uintptr(tilePace * blocks * q.Block / 4)
				})
			}
		}
	}
	return e
}
