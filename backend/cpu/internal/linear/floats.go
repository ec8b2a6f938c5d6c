package linear

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// The engines of this file compute in F32, and give the bits that a matmul by the same weight in the rows' type does.

func floats(set *simd.Set, k *backend.Linear, local int) engine {
	return engine{rowBytes: 4 * floatRow(k).Row, unit: width, local: local, speed: set.VectorBytes / 2}
}

// plain multiplies by a weight of the rows' own type.
func plain(set *simd.Set, k *backend.Linear) engine {
	w := simd.Layout{Type: k.W.DType, Row: k.W.Strides[2], Col: k.W.Strides[1]}
	rows := gemm.NewRows(set, sums, floatRow(k), w, k.In, k.Out, gemm.Depth(set, k.X.DType, k.In))
	e := floats(set, k, rows.Local)
	e.multiply = func(worker *pool.Worker, local, y, x, weight unsafe.Pointer, m, first, n int) {
		rows.Multiply(worker, local, y, x, w.At(weight, 0, first), m, n)
	}
	return e
}

// widening returns an engine that has widen write terms of each band to a panel of F32, whose layout it is given, for the usual tiles.
// Spare is memory for widen's own use.
func widening(set *simd.Set, k *backend.Linear, spare int, widen func(panel simd.Layout) widener) engine {
	depth, x := gemm.Depth(set, k.X.DType, k.In), floatRow(k)
	panels := gemm.InPlace(set, simd.Dense(backend.F32, 0))
	panels.Row, panels.Next = panels.Width, depth*panels.Width
	var local pool.Space
	panelsAt, spareAt := local.Take(4*depth*width), local.Take(spare)
	block, band := gemm.NewBlock(set, x, panels, sums, true), widen(panels.Layout)
	e, stored, lines := floats(set, k, int(local)), simd.Dense(k.W.DType, backend.Band), spec.WeightShape(k)[2]
	e.multiply = func(w *pool.Worker, local, y, rows, weight unsafe.Pointer, m, first, n int) {
		b := unsafe.Add(local, panelsAt)
		w.Ahead.Reset()
		w.Ahead.Add(stored, weight, (first+n)/backend.Band*lines, 0, width/backend.Band*lines, backend.Band)
		for at := 0; at < k.In; at += depth {
			terms := min(depth, k.In-at)
			for j := 0; j < n; j += backend.Band {
				band(panels.Element(b, 0, j), unsafe.Add(local, spareAt), weight, first+j, at, terms)
			}
			block.Multiply(w, y, x.At(rows, 0, at), b, m, n, terms, true)
		}
	}
	return e
}

// A widener writes some terms, from at on, of the band that starts with a column.
type widener func(dst, spare, weight unsafe.Pointer, column, at, terms int)

// manyRows is from where on it pays to widen halves once, and not in every tile.
const manyRows = 128

// halves multiplies by bands of F16 or BF16.
func halves(set *simd.Set, k *backend.Linear) engine {
	stored, tiles := simd.Dense(k.W.DType, backend.Band), &set.BandTiles[k.W.DType]
	address := func(weight unsafe.Pointer, column, at int) unsafe.Pointer {
		return stored.At(weight, column/backend.Band*k.In+at, 0)
	}
	e := widening(set, k, 0, func(panel simd.Layout) widener {
		widen := set.Copy(panel, stored)
		return func(dst, _, weight unsafe.Pointer, column, at, terms int) {
			widen.Unary(dst, address(weight, column, at), terms, backend.Band)
		}
	})
	if tiles[1][1] == nil {
		return e
	}
	depth, x, widened := gemm.Depth(set, k.X.DType, k.In), floatRow(k), e.multiply
	columns, band := set.TileVectors*set.VectorBytes/4, 2*backend.Band*k.In
	e.multiply = func(w *pool.Worker, local, y, rows, weight unsafe.Pointer, m, first, n int) {
		if m >= manyRows {
			widened(w, local, y, rows, weight, m, first, n)
			return
		}
		for j := 0; j < n; j += columns {
			// The tiles of these bands fetch the next.
			bands := pool.Blocks(min(columns, n-j), backend.Band)
			fetches := (bands + 1) / 2
			ahead, pace := uintptr(address(weight, first+j, 0))+uintptr(bands*band), pool.Blocks(bands*band, pool.Blocks(m, simd.TileRows)*k.In*fetches)
			for at := 0; at < k.In; at += depth {
				terms := min(depth, k.In-at)
				gemm.Strips(m, simd.TileRows, func(i, count int) {
					tiles[count][bands](sums.At(y, i, j), x.At(rows, i, at), address(weight, first+j, at), 4*sums.Row, 4*x.Row, band, terms, ahead, pace)
					ahead += uintptr(terms * fetches * pace)
				})
			}
		}
	}
	return e
}

// dequantized multiplies by a quantised weight without rounding the rows.
func dequantized(set *simd.Set, k *backend.Linear) engine {
	q, routines := newQuantized(k), set.IntegersOf(k.Format)
	offset, size := float32(routines.Offset), simd.PanelBytes(q.Format)
	e := widening(set, k, q.panelBytes, func(panel simd.Layout) widener {
		return func(dst, unpacked, weight unsafe.Pointer, column, at, terms int) {
			for end := at + terms; at < end; {
				within := at % q.Block
				groups := pool.Blocks(min(q.Block-within, end-at), q.Group)
				routines.Unpack(unpacked, q.at(weight, column, at/q.Block), 1, uintptr(weight), 0)
				routines.Dequantize(dst, unsafe.Add(unpacked, within/q.Group*size), 4*panel.Row, groups, &offset)
				dst, at = panel.At(dst, groups*q.Group, 0), at+groups*q.Group
			}
		}
	})
	row, columns, depth, widened := set.FloatRows[q.Format], set.FloatRowBands*backend.Band, gemm.Depth(set, k.X.DType, k.In), e.multiply
	if row == nil || k.In%q.Block != 0 {
		return e
	}
	e.multiply = func(w *pool.Worker, local, y, rows, weight unsafe.Pointer, m, first, n int) {
		if m > fewRows || pool.RoundUp(n, backend.Band)%columns != 0 {
			widened(w, local, y, rows, weight, m, first, n)
			return
		}
		for j := 0; j < n; j += columns {
			for at := 0; at < k.In; at += depth {
				for i := range m {
					row(sums.At(y, i, j), unsafe.Add(rows, i*e.rowBytes+4*at), q.at(weight, first+j, at/q.Block), q.blocks*q.blockBytes, min(depth, k.In-at)/q.Block)
				}
			}
		}
	}
	return e
}

// fewRows is up to where it pays to dequantise the weights again for each row, in registers.
const fewRows = 4
