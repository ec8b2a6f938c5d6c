package kerneltest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A LinearShape is the sizes of a [backend.Linear]. With no Experts it has no operand that chooses one.
type LinearShape struct{ Rows, Out, In, Experts int }

// Linear returns a kernel on dense operands, whose weight is plain if the storage is zero. It may round if it is quantised.
func Linear(t backend.DType, storage quant.Type, s LinearShape) *backend.Linear {
	k := &backend.Linear{Rows: s.Rows, In: s.In, Out: s.Out, Experts: max(s.Experts, 1), X: Dense(t, s.Rows, s.In), Y: Dense(t, s.Rows, s.Out)}
	if storage != 0 {
		t, _ = storage.NewPacker(s.In).Lines()
		k.Banded, k.Format, k.Round = true, storage.Format(), storage.Format().Quantized()
	}
	if k.W = Dense(t, spec.WeightShape(k)...); s.Experts > 0 {
		k.Expert = Dense(backend.I32, s.Rows)
	}
	return k
}

// LinearCase names a [Linear], after some changes.
func LinearCase(t backend.DType, storage quant.Type, s LinearShape, changes ...func(*backend.Linear) string) Case {
	k, name := Linear(t, storage, s), fmt.Sprintf("%v-%v-%dx%dx%d", t, storage, s.Rows, s.Out, s.In)
	if storage == 0 {
		name = fmt.Sprintf("%v-%dx%dx%d", t, s.Rows, s.Out, s.In)
	}
	if s.Experts > 0 {
		name += fmt.Sprintf("-%d-experts", s.Experts)
	}
	for _, change := range changes {
		name += "-" + change(k)
	}
	return Case{Name: name, Kernel: k}
}

// Unrounded is a change that forbids rounding the rows.
func Unrounded(k *backend.Linear) string {
	k.Round = false
	return "unrounded"
}

// ExactTerms is how many products of [ExactRows] and [ExactWeight] F32 sums exactly, in any order.
const ExactTerms = 256

// ExactRows gives whole numbers that 8 bits hold: any 16 that make a group have a greatest magnitude of 127.
func ExactRows(r *rand.Rand, t backend.DType, i int) uint64 {
	if i%16 == i/16%16 {
		return scalar.FromFloat(t, 127*sign(r))
	}
	return scalar.FromFloat(t, float64(r.IntN(7)-3))
}

func sign(r *rand.Rand) float64 { return float64(1 - 2*r.IntN(2)) }

// exactWeight gives whole numbers: in a quantised weight, any codes and sub-scales with floats of ±1.
func exactWeight(k *backend.Linear) Source {
	if k.Format.Quantized() {
		return blocks(k, sign)
	}
	return func(r *rand.Rand, t backend.DType, _ int) uint64 {
		return scalar.FromFloat(t, float64(r.IntN(255)-127))
	}
}

// ExactWeight returns rows of ExactTerms whole numbers, as a file has them.
func ExactWeight(storage quant.Type, rows int, seed uint64) []byte {
	k, packer := Linear(backend.F32, storage, LinearShape{Rows: 1, Out: backend.Band, In: ExactTerms}), storage.NewPacker(ExactTerms)
	w := spec.Arrays(k)[1]
	band, file := make([]byte, w.Bytes()), make([]byte, rows*storage.Bytes(ExactTerms))
	for some := range slices.Chunk(file, backend.Band*storage.Bytes(ExactTerms)) {
		fill(band, w, exactWeight(k), seed)
		packer.Unpack(some, band)
		seed++
	}
	return file
}

// ExactLinearCase leaves no room for rounding, even where the kernel allows it.
func ExactLinearCase(storage quant.Type, rows int) Case {
	c := LinearCase(backend.F32, storage, LinearShape{Rows: rows, Out: 40, In: ExactTerms})
	c.Name, c.Exact, c.Data = c.Name+"-exact", true, map[int]Source{0: ExactRows, 1: exactWeight(c.Kernel.(*backend.Linear))}
	return c
}

// linearSource returns the default source of an operand of k that is not of floats.
func linearSource(k *backend.Linear, operand int) Source {
	if operand != 1 {
		return Uniform(-1, float64(k.Experts+1))
	}
	most := math.Ldexp(4, -k.Format.Bits-k.Format.SubBits)
	return blocks(k, func(r *rand.Rand) float64 { return most * (0.1 + r.Float64()) * sign(r) })
}

// blocks gives the words of a quantised weight, which are random but for their floats.
func blocks(k *backend.Linear, float func(*rand.Rand) float64) Source {
	f := k.Format
	floats, words := f.Floats(), f.Words()
	return func(r *rand.Rand, _ backend.DType, i int) (word uint64) {
		if i/backend.Band%words >= floats.End() {
			return uint64(r.Uint32())
		}
		for shift := 0; shift < 32; shift += floats.Bits {
			if x := float(r); f.Float == backend.U8 {
				word |= uint64(128+math.Ilogb(x)) << shift
			} else {
				word |= scalar.FromFloat(f.Float, x) << shift
			}
		}
		return word
	}
}

// roundingErrors returns how far rounding the rows of k can move each result: the sum of each weight's magnitude times the distance of
// its factor from a multiple of the step. That is at most half a step, and nothing for rows that 8 bits hold.
func (f *Fixture) roundingErrors(k *backend.Linear) []float64 {
	x, weights, errs := f.arrays[0].Floats(f.span(f.before, 0)), spec.Weights(k, f.span(f.before, 1)), make([]float64, k.Rows*k.Out)
	for g := 0; g < len(x); g += k.Format.Group {
		group, step := x[g:g+k.Format.Group], 0x1p-126
		for _, v := range group {
			step = max(step, math.Abs(v)/127)
		}
		for i, v := range group {
			group[i] = math.Abs(math.Remainder(v, step))
		}
	}
	experts := make([]float64, k.Rows)
	if k.Expert.Present() {
		experts = f.arrays[2].Floats(f.span(f.before, 2))
	}
	for i := range errs {
		if row, e := i/k.Out, int(experts[i/k.Out]); 0 <= e && e < k.Experts {
			for at, w := range weights[(e*k.Out+i%k.Out)*k.In:][:k.In] {
				errs[i] += x[row*k.In+at] * math.Abs(w)
			}
		}
	}
	return errs
}

// LinearCases covers every type of storage for one row and for many, with and without experts, at sizes that fill no band and no tile.
func LinearCases() (cases []Case) {
	const f32, bf16, f16 = backend.F32, backend.BF16, backend.F16
	for _, storage := range quant.Types() {
		in := 96
		if block, _ := storage.Block(); block == 256 {
			in = 768
		} else if block == 1 {
			in = 77
		}
		cases = append(cases, LinearCase(f32, storage, LinearShape{1, 53, in, 0}), LinearCase(f32, storage, LinearShape{11, 37, in, 0}),
			LinearCase(bf16, storage, LinearShape{1, 21, in, 0}), LinearCase(f16, storage, LinearShape{2 + 17*(int(storage)%2), 21, in, 0}))
		if storage.Format().Quantized() {
			cases = append(cases, ExactLinearCase(storage, 1), ExactLinearCase(storage, 7), LinearCase(f32, storage, LinearShape{3, 21, in, 0}, Unrounded))
		}
	}
	wide := func(k *backend.Linear) string {
		k.Y.DType = f32
		return "wide"
	}
	views := func(k *backend.Linear) string {
		k.X, k.Y = Strided(k.X.DType, k.In+3, 1), Strided(k.Y.DType, 1, k.Rows+1)
		k.X.Offset, k.Y.Offset = 1, 3
		return "views"
	}
	transposed := func(k *backend.Linear) string {
		k.W.Strides[1], k.W.Strides[2] = 1, k.Out
		return "transposed"
	}
	for _, storage := range []quant.Type{0, quant.BF16, quant.Q4_0, quant.Q6_K} {
		for _, t := range []backend.DType{f32, bf16} {
			cases = append(cases, LinearCase(t, storage, LinearShape{4, 70, 256, 5}), LinearCase(t, storage, LinearShape{45, 19, 256, 3}, wide),
				LinearCase(t, storage, LinearShape{5, 18, 256, 0}, views), LinearCase(t, storage, LinearShape{2, 17, 2304, 0}, wide),
				LinearCase(t, storage, LinearShape{261, 17, 256, 0}))
		}
	}
	return append(cases, LinearCase(f32, 0, LinearShape{9, 70, 45, 2}, transposed), LinearCase(f16, 0, LinearShape{3, 33, 50, 4}),
		LinearCase(f16, 0, LinearShape{2, 33, 72, 9}), LinearCase(f32, quant.Q8_0, LinearShape{3, 33, 96, 9}), LinearCase(bf16, quant.MXFP4, LinearShape{300, 20, 96, 7}))
}

// GEMVCases returns a few rows of halves by weights, plain and quantised, that are wide, tall, or end within a vector of lanes.
func GEMVCases() (cases []Case) {
	const bf16, f16 = backend.BF16, backend.F16
	for i, s := range [][3]int{{3, 67, 8}, {4, 40, 4616}, {3, 333, 512}, {5, 9, 776}, {8, 4500, 264}} {
		t := []backend.DType{bf16, f16}[i%2]
		cases = append(cases, MatMulCase(t, "nt", 1, s[0], s[1], s[2]),
			Case{Name: fmt.Sprintf("%v-%v-residual", t, s), Kernel: Fuse(MatMul(t, "nt", 1, s[0], s[1], s[2]), i%2 == 0, BiasResidual)})
	}
	for i, storage := range []quant.Type{quant.Q4_K, quant.Q6_K, quant.Q4_0, quant.Q8_0, quant.IQ4_XS} {
		for j, s := range []LinearShape{{1, 150, 2048, 0}, {2 + i, 37, 5376, 0}, {8, 21, 1024, 0}} {
			cases = append(cases, LinearCase([]backend.DType{bf16, bf16, f16}[(i+j)%3], storage, s, Unrounded))
		}
	}
	return cases
}

// BatchCases returns the rows of a batch of texts by quantised weights, for each height of a GPU's tiles. The rows of some end within a turn.
func BatchCases() (cases []Case) {
	for i, storage := range []quant.Type{quant.Q4_K, quant.Q6_K, quant.Q5_K, quant.Q2_K, quant.Q8_0, quant.IQ4_XS, quant.Q4_1} {
		s := LinearShape{Rows: []int{9, 17, 33, 64, 12, 70, 131}[i], Out: 150 - 19*i, In: []int{2048, 1280, 256}[i%3]}
		cases = append(cases, LinearCase([]backend.DType{backend.BF16, backend.F16}[i%2], storage, s, Unrounded))
	}
	return cases
}
