package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// LinearAttr returns the attributes of a node for a [backend.Linear], whose inputs are X, W and maybe Expert. Of k it takes
// Out, Banded, Format, Round and the type of Y.
func LinearAttr(k *backend.Linear) []int {
	f := k.Format
	attr := append(make([]int, 0, 29), linearNode, k.Out, flag(k.Banded), flag(k.Round), int(k.Y.DType),
		f.Block, f.Group, int(f.Float), flag(f.Min), f.SubBits, f.SubZero, f.Bits, f.Zero)
	for _, level := range f.Levels {
		attr = append(attr, int(level))
	}
	return attr
}

func buildLinear(attr []int, _ uint64, in []Array) backend.Kernel {
	x, w := in[0], in[1]
	k := &backend.Linear{
		Rows: x.Shape[0], In: x.Shape[1], Out: attr[0], Experts: w.Shape[0], Banded: attr[1] != 0, Round: attr[2] != 0,
		Format: backend.Format{
			Block: attr[4], Group: attr[5], Float: backend.DType(attr[6]), Min: attr[7] != 0,
			SubBits: attr[8], SubZero: attr[9], Bits: attr[10], Zero: attr[11],
		},
		X: x.Operand, W: w.Operand, Y: dense(backend.DType(attr[3]), []int{x.Shape[0], attr[0]}, 0, 1),
	}
	for i, level := range attr[12:] {
		k.Format.Levels[i] = int8(level)
	}
	if len(in) > 2 {
		k.Expert = in[2].Operand
	}
	return k
}

// WeightShape returns the shape of the operand W of k.
func WeightShape(k *backend.Linear) []int {
	if !k.Banded {
		return []int{k.Experts, k.Out, k.In}
	}
	lines := k.In
	if f := k.Format; f.Block > 0 && f.Group > 0 && f.Float.Valid() {
		lines = (k.In + f.Block - 1) / f.Block * f.Words()
	}
	return []int{k.Experts, (k.Out + backend.Band - 1) / backend.Band, lines, backend.Band}
}

// DenseWeight reports whether each expert's part of the operand W of k is row-major, with no gaps.
func DenseWeight(k *backend.Linear) bool {
	shape := WeightShape(k)
	shape[0] = 1
	return input(k.W, shape...).dense()
}

type linear struct{ *backend.Linear }

func (k linear) arrays() []Array {
	return []Array{input(k.X, k.Rows, k.In), input(k.W, WeightShape(k.Linear)...), input(k.Expert, k.Rows), output(k.Y, k.Rows, k.Out)}
}

func (k linear) check() error {
	x, w, f := k.X.DType, k.W.DType, k.Format
	err := errors.Join(
		need(x.Valid() && x.Compute() == backend.F32 && (k.Y.DType == x || k.Y.DType == backend.F32), "no %v result from rows of %v", k.Y.DType, x),
		need(k.Expert.DType == backend.I32 || !k.Expert.Present() && k.Experts == 1, "%d experts are chosen by i32", k.Experts),
		need(f.Quantized() || !k.Round && f == backend.Format{}, "only a quantised weight has a format, and lets rows be rounded"))
	switch {
	case f.Quantized():
		return errors.Join(err, need(k.Banded && w == backend.U32, "a quantised weight is in bands of u32"), checkFormat(f, k.In))
	case k.Banded:
		return errors.Join(err, need(w == backend.F16 || w == backend.BF16, "no bands of %v", w))
	}
	return errors.Join(err, oneType(k.X, k.W))
}

func checkFormat(f backend.Format, columns int) error {
	fits := func(bits, zero int) bool { return 0 <= bits && bits <= 8 && 0 <= zero && zero < 1<<bits }
	return need((f.Group == 16 || f.Group == 32) && f.Block > 0 && f.Block%32 == 0 && columns%f.Group == 0 &&
		(f.Float == backend.F16 || f.Float == backend.F32 || f.Float == backend.U8) &&
		f.Bits > 0 && fits(f.Bits, f.Zero) && fits(f.SubBits, f.SubZero) && (!f.Tabled() || f.Bits == 4 && f.Zero == 0),
		"%+v is no format for rows of %d", f, columns)
}

func (k linear) describe() string {
	weight := k.W.DType.String()
	if f := k.Format; f.Quantized() {
		weight = fmt.Sprintf("%d bits in groups of %d", f.Bits, f.Group)
	}
	if k.Expert.Present() {
		weight += fmt.Sprintf(", %d experts", k.Experts)
	}
	return fmt.Sprintf("linear %v %d×%d·%[3]d×%d (%s)", k.X.DType, k.Rows, k.In, k.Out, weight)
}

// Weights returns the matrices [Experts, Out, In] that the span of k's operand W stands for.
func Weights(k *backend.Linear, span []byte) []float64 {
	w := memory{input(k.W, WeightShape(k)...), span}
	if !k.Banded {
		return w.floats()
	}
	stored, bands, lines, f := w.floats(), w.Shape[1], w.Shape[2], k.Format
	weights := make([]float64, 0, k.Experts*k.Out*k.In)
	words, block := make([]uint32, lines), make([]float32, f.Block)
	for i := range k.Experts * k.Out {
		lane := stored[(i/k.Out*bands+i%k.Out/backend.Band)*lines*backend.Band+i%k.Out%backend.Band:]
		for line := range lines {
			if f.Quantized() {
				words[line] = uint32(lane[line*backend.Band])
			} else {
				weights = append(weights, lane[line*backend.Band])
			}
		}
		for at := 0; f.Quantized() && at < k.In; at += f.Block {
			block := block[:min(f.Block, k.In-at)]
			f.Dequantize(block, words[at/f.Block*f.Words():])
			for _, x := range block {
				weights = append(weights, float64(x))
			}
		}
	}
	return weights
}

func (k linear) run(s Summing, arrays []memory) {
	x, weights, y, sum := arrays[0].floats(), Weights(k.Linear, arrays[1].bytes), arrays[len(arrays)-1], s.adder(backend.F32)
	experts := make([]int64, k.Rows)
	if k.Expert.Present() {
		experts = arrays[2].ints()
	}
	totals := make([]total, k.Rows*k.Out)
	for i, e := range experts {
		for n := 0; n < k.Out && 0 <= e && e < int64(k.Experts); n++ {
			for at, w := range row(weights, int(e)*k.Out+n, k.In) {
				sum.add(&totals[i*k.Out+n], x[i*k.In+at]*w)
			}
		}
	}
	y.setFloats(values(totals))
}
