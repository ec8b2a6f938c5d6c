// Package linear generates a [backend.Linear]: rows by a weight that is quantised, in bands of halves, or chosen for each row.
// From capability 9.0 on, it also has the GEMV for a few rows by a plain weight. It imports asm, body, loop, nest, scan and spec.
//
// Each thread dequantises, in registers, a span of two neighbouring rows of the weight. A warp is one band by four spans:
//
//	              span 0    span 1    span 2    span 3
//	rows 0, 1     lane 0    lane 1    lane 2    lane 3
//	rows 2, 3     lane 4    ...
//
// So a thread reads whole blocks of the format, at fixed offsets. That is also how the tensor cores want their A, given that
// the order of a sum's terms is free. Rows of halves go to those, eight at a time, and others to FMAs.
//
// A few rows leave columns of B unused. Each span then gets two to itself, which are zero for the other spans, so a lane's C has the
// sums of its own terms alone. The codes can go in as they are, and the scales be applied to sums, at half the instructions.
package linear

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

const (
	warpSize = 32
	warps    = 8
	threads  = warps * warpSize
	spans    = 4 // in a turn of a warp
	piece    = 8 // weights of a row that are taken at a time: 16 bytes of halves

	maxTiles = 65535 // the limit of a grid's second axis
)

// A problem is a kernel, and how it is shared out. Sizes are parameters of the code, but for those here.
type problem struct {
	*backend.Linear
	target asm.Target
	fused  *backend.Fused // if set, its tail takes the place of storing Y

	whole  bool // whether the code may count on all turns being full
	span   int  // weights of a row that a thread takes in a turn
	tensor bool // whether it uses the tensor cores
	apart  bool // and has them sum the spans apart
	height int  // the rows of X in a tile
	sorted bool // whether the rows are sorted into tiles by their expert

	scratch                     int // bytes
	slotsAt, expertsAt, stageAt int
}

// Generate returns the program for k. With many rows that dequantises the weight once, and goes on as one of those that gemm returns.
func Generate(k *backend.Linear, target asm.Target, gemm func(*backend.MatMul) ([]asm.Program, error)) ([]asm.Program, error) {
	p := newProblem(k, target)
	if !p.readable() {
		return nil, fmt.Errorf("ptx: a linear with unaligned or strided rows, or of this size: %w", errors.ErrUnsupported)
	}
	if program, ok := p.byGEMV(); ok {
		return []asm.Program{program}, nil
	}
	if p.manyRows() {
		if programs, err := p.byGEMM(gemm); err == nil && len(programs) > 0 {
			return programs, nil
		}
	}
	if p.byWarpgroups() {
		return p.groupedProgram()
	}
	var launches []asm.Launch
	if p.sorted {
		p.slotsAt, p.expertsAt = p.take(4*p.tiles()*p.height), p.take(4*p.tiles())
		launches = append(launches, p.sort())
	}
	if p.staged() {
		p.stageAt = p.take(2 * p.tiles() * p.height * p.turns() * spans * p.span)
		launches = append(launches, p.stage())
	}
	return []asm.Program{{Name: fmt.Sprintf("tiles of %d rows", p.height), Scratch: p.scratch, Launches: append(launches, p.multiply())}}, nil
}

// Certain reports whether k has a program on every target.
func Certain(k *backend.Linear) bool { return newProblem(k, asm.Target{}).readable() }

func newProblem(k *backend.Linear, target asm.Target) *problem {
	p := &problem{Linear: k, target: target, span: 32, tensor: asm.HasMMA(target, body.Halves[k.X.DType])}
	if f := k.Format; f.Quantized() {
		p.span = f.Block * asm.CeilDiv(128, f.Block)
	}
	rows, heights := k.Rows, []int{1, 4}
	if p.tensor {
		heights = []int{8, 16, 24, 32, 48, 64}
	}
	if p.tensor && p.codesFit() {
		heights = append([]int{1, 2, 4}, heights...)
	}
	if p.byWarpgroups() {
		heights = groupedHeights
	}
	if k.Expert.Present() {
		if p.sorted = k.Rows > max(2, k.Experts/2); p.sorted {
			rows = min(rows, asm.CeilDiv(3*rows, 2*k.Experts)) // Experts are not chosen equally often.
		} else {
			heights = []int{1} // Few rows share an expert.
		}
	}
	i, _ := slices.BinarySearch(heights, asm.CeilDiv(rows, asm.CeilDiv(rows, slices.Max(heights))))
	p.height = heights[i]
	p.apart = p.tensor && p.codesFit() && p.height <= 4
	return p
}

// codesFit reports whether the weight has codes that the digits of X's type hold.
func (p *problem) codesFit() bool {
	f := p.Format
	return f.Quantized() && f.Float == backend.F16 && (p.X.DType == backend.F16 || p.X.DType == backend.BF16 && f.Bits < 8 && !f.Tabled())
}

// readable reports whether the operands can be read in vectors, and counted in 32 bits.
func (p *problem) readable() bool {
	aligned := func(o backend.Operand, sizes ...int) bool {
		last := len(o.Strides) - 1
		for axis, stride := range o.Strides[:last] {
			if sizes[axis] > 1 && stride*o.DType.Size()%16 != 0 {
				return false
			}
		}
		return o.Strides[last] == 1 && o.Offset*o.DType.Size()%16 == 0
	}
	return p.In%p.grain() == 0 && aligned(p.X, p.Rows) && aligned(p.W, spec.WeightShape(p.Linear)...) && (!p.Banded || spec.DenseWeight(p.Linear)) &&
		p.tiles() <= maxTiles && max(p.In, p.Out, p.Experts) <= math.MaxInt32/2
}

// grain returns in what multiples the terms of a row exist or not.
func (p *problem) grain() int {
	if p.Format.Quantized() {
		return p.Format.Group
	}
	return piece
}

func (p *problem) turns() int { return asm.CeilDiv(p.In, spans*p.span) }

// tiles returns their number. When they are sorted, some are not used.
func (p *problem) tiles() int {
	if p.sorted {
		return p.Rows/p.height + p.Experts + 1
	}
	return asm.CeilDiv(p.Rows, p.height)
}

// staged reports whether X is first copied to the order in which warps read it. Each lane reads a row and a span of its own,
// which the cache bears only for a few rows.
func (p *problem) staged() bool { return p.tensor && (p.height > 8 || p.height == 8 && p.Rows > 4) }

// take returns the offset of some bytes of scratch.
func (p *problem) take(bytes int) int {
	at := p.scratch
	p.scratch += asm.CeilDiv(bytes, backend.Align) * backend.Align
	return at
}

// A kernel is a function under construction for a problem.
type kernel struct {
	*asm.Kernel
	*problem
	terms, lastBlock asm.Value // of a row
}

func (p *problem) start(name string) kernel {
	k := asm.New(p.target, name)
	return kernel{k, p, k.Size(p.In), k.Size((p.In - 1) / max(p.Format.Block, 1))}
}

// unrolled runs body, which is long and declares no parameter. A sketch only notes what it depends on.
func (k kernel) unrolled(body func()) {
	if !k.Sketching() {
		body()
		return
	}
	k.Note(spec.LinearAttr(&backend.Linear{Banded: k.Banded, Format: k.Format})...)
	k.Note(int(k.X.DType), int(k.W.DType), k.height, k.groupRows(), asm.Flag(k.whole), asm.Flag(k.staged()))
}

// groupRows returns the rows that are multiplied at once, and groups how many times that is in a tile.
func (p *problem) groupRows() int {
	switch {
	case p.apart:
		return 2
	case p.tensor:
		return 8
	}
	return 1
}

func (p *problem) groups() int { return asm.CeilDiv(p.height, p.groupRows()) }

func (k kernel) operand(span int) asm.Value {
	o := k.Operands()[span]
	return k.Pointer(span, o.Offset*o.DType.Size())
}

func (k kernel) scratchAt(offset int) asm.Value { return k.Pointer(len(k.Operands()), offset) }

// step returns base moved on i ≥ 0 times by a number of bytes, which is a parameter.
func (k kernel) step(base, i asm.Value, bytes int) asm.Value {
	return k.MulAdd(k.Convert(asm.U64, i.As(asm.U32)), k.Param(asm.Int(asm.U64, bytes)), base)
}

// pair returns which two rows of a band the lane has, and part which span of a turn.
func (k kernel) pair() asm.Value { return k.Div(k.Lane(), spans) }
func (k kernel) part() asm.Value { return k.Rem(k.Thread(), spans) }
func (k kernel) warp() asm.Value { return k.Div(k.Thread(), warpSize) }

// loadPiece returns the words of a piece of floats, or zeros unless it exists.
func (k kernel) loadPiece(t backend.DType, at asm.Address, exists asm.Value) (words []asm.Value) {
	k.When(exists, func() {
		for offset := 0; offset < piece*t.Size(); offset += 16 {
			words = append(words, k.LoadVector(asm.U32, 4, at.Plus(offset))...)
		}
	})
	return words
}

// total adds values in a balanced tree.
func (k kernel) total(values []asm.Value) asm.Value {
	if len(values) == 1 {
		return values[0]
	}
	return k.Add(k.total(values[:len(values)/2]), k.total(values[len(values)/2:]))
}

// acrossLanes adds v over each run of so many lanes.
func (k kernel) acrossLanes(v asm.Value, lanes int) asm.Value {
	for distance := 1; distance < lanes; distance *= 2 {
		v = k.Add(v, k.ShuffleXor(v, distance))
	}
	return v
}

// widen returns the floats in some words.
func (k kernel) widen(t backend.DType, words ...asm.Value) (floats []asm.Value) {
	for _, word := range words {
		if t == backend.F32 {
			floats = append(floats, word.As(asm.F32))
		} else {
			first, second := k.WidenPair(body.Halves[t], word)
			floats = append(floats, first, second)
		}
	}
	return floats
}

// narrow undoes widen, and rounds.
func (k kernel) narrow(t backend.DType, floats []asm.Value) (words []asm.Value) {
	if t == backend.F32 {
		return floats
	}
	for two := range slices.Chunk(floats, 2) {
		words = append(words, k.NarrowPair(body.Halves[t], two[0], two[1]))
	}
	return words
}
