package linear

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// maxCopy is the most bytes of scratch that a dequantised weight may take.
const maxCopy = 256 << 20

// manyRows reports whether more than a few tiles would each dequantise the weight, which a GEMM then beats with a copy.
func (p *problem) manyRows() bool {
	tiles := 4
	if !p.tensor {
		tiles = 16
	}
	return p.Banded && !p.Expert.Present() && p.tiles() > tiles && p.In*p.Out*p.X.DType.Size() <= maxCopy && p.turns() <= maxTiles
}

// byGEMM returns programs that dequantise the weight to scratch, and multiply by that.
func (p *problem) byGEMM(gemm func(*backend.MatMul) ([]asm.Program, error)) ([]asm.Program, error) {
	batched := func(o backend.Operand) backend.Operand {
		o.Strides = append([]int{0}, o.Strides...)
		return o
	}
	programs, err := gemm(&backend.MatMul{
		Batch: 1, M: p.Rows, N: p.Out, K: p.In,
		A: batched(p.X), B: backend.Operand{DType: p.X.DType, Strides: []int{0, 1, p.In}}, C: batched(p.Y),
	})
	const weight, scratch = 1, 3 // the spans of both kernels
	size := asm.CeilDiv(p.In*p.Out*p.X.DType.Size(), backend.Align) * backend.Align
	first := p.dequantize()
	for i := range programs {
		program := &programs[i]
		program.Name, program.Scratch = "dequantise, then "+program.Name, program.Scratch+size
		program.Launches = slices.Concat([]asm.Launch{first}, program.Launches)
		for j := 1; j < len(program.Launches); j++ {
			params := slices.Clone(program.Launches[j].Params)
			for at, param := range params {
				if param.Address && param.Span == scratch {
					params[at].Value += uint64(size)
				} else if param.Address && param.Span == weight {
					params[at].Span = scratch
				}
			}
			program.Launches[j].Params = params
		}
	}
	return programs, err
}

// dequantize writes the weight to scratch, row-major and in X's type.
func (p *problem) dequantize() asm.Launch {
	k, t := p.start("linear_dequantize"), p.X.DType
	band, at := k.MulAdd(k.Block(0), warps, k.warp()), k.placeIn(k.Block(1))
	reader, out := k.newReader(k.operand(1), band), k.Size(p.Out)
	var rows [2]asm.Address
	for r := range rows {
		rows[r] = asm.Global.At(k.Index(k.step(k.scratchAt(0), k.Add(k.column(band), r), p.In*t.Size()), at.first, t.Size()))
	}
	k.unrolled(func() {
		weights := reader.read(at, p.span)
		for i := range p.span / piece {
			for r, floats := range weights(i) {
				words := k.narrow(t, floats)
				k.When(k.And(k.Lt(k.Add(k.column(band), r), out), at.has(i*piece)), func() {
					for w := 0; w < len(words); w += 4 {
						k.Store(rows[r].Plus(i*piece*t.Size()+4*w), words[w:w+4]...)
					}
				})
			}
		}
	})
	return k.Launch(threads, asm.CeilDiv(p.Out, warps*backend.Band), p.turns())
}
