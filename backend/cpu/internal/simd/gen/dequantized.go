package main

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
)

// floatRows defines a simd.FloatRow for each format that is multiplied without rounding the rows, which are those of ONNX.
func (g *generator) floatRows() {
	const vectors = 4 // of sums, which hide each other's latency
	fmt.Fprintf(&g.entries, "s.FloatRows, s.FloatRowBands = map[backend.Format]FloatRow{}, %d\n", vectors*g.width()/line)
	for _, t := range []quant.Type{quant.Q4_0F, quant.Q4_1F, quant.Q8_1F} {
		g.routine(fmt.Sprintf("FloatRows[quant.%v.Format()]", t), fmt.Sprint("floatRow", t), "y, x, w unsafe.Pointer, band, blocks int", func() {
			g.floatRow(t.Format(), vectors)
		})
	}
}

// floatRow dequantises each weight in a register, with the roundings of dequantize. A block has one group.
func (g *generator) floatRow(f backend.Format, vectors int) {
	parts := line / g.width()
	sums, x, bands := g.values(vectors, f32, 0), g.param("x"), []word{g.param("w")}
	for len(bands) < vectors/parts {
		bands = append(bands, g.locate(address{bands[len(bands)-1], g.param("band"), 1, 0}))
	}
	if g.spare > vectors {
		g.hold(func(g *generator) { g.value(i32, float64(int(1)<<f.Bits-1)); g.value(f32, float64(f.Zero)) })
	}
	decoderOf := func(v int) *decoder {
		return &decoder{g, f, g.locate(at(bands[v/parts], v%parts*g.width())), map[int]vector{}, map[int]vector{}}
	}
	g.repeat(g.param("blocks"), 1, func() {
		decoders, scales, minimums := make([]*decoder, vectors), make([]vector, vectors), make([]vector, vectors)
		for v := range decoders {
			decoders[v] = decoderOf(v)
			if scales[v] = decoders[v].factor(0, 0); f.Min {
				minimums[v] = decoders[v].factor(1, 0)
			}
		}
		for i := range f.Block {
			for _, band := range bands {
				if i < f.Words() {
					g.prefetch(at(band, i*line+fetchDistance/2), 1)
				}
			}
			term := g.splat(at(x, 4*i), f32)
			for v, d := range decoders {
				clear(d.words)
				level := g.do("ToFloat", d.field(f.Codes(), i, 1))
				if f.Zero != 0 {
					level = g.do("Sub", level, g.value(f32, float64(f.Zero)))
				}
				weight := g.do("Mul", level, scales[v])
				if f.Min {
					weight = g.do("Sub", weight, minimums[v])
				}
				g.accumulate(sums[v], term, weight)
			}
		}
		g.add(x, 4*f.Block)
		for _, band := range bands {
			g.add(band, f.Words()*line)
		}
	})
	y := g.param("y")
	for v, sum := range sums {
		g.put(at(y, v*g.width()), g.do("Add", sum, g.load(at(y, v*g.width()), f32, f32)), f32)
	}
}
