package conformance

import (
	"bytes"
	"cmp"
	"math/rand/v2"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ops"
)

// packedProperties has a property for each type in which a weight can be stored. Its cases take turns: through package ops, which
// decomposes what the backend declines; then the kernel on rows that it may round, on rows that it may not, and on halves.
func packedProperties() []property {
	var all []property
	for _, storage := range quant.Types() {
		all = append(all, property{name: "packed/" + storage.String(), cases: 4, try: func(b *bench, c trial) error {
			m := maker{Rand: rand.New(rand.NewPCG(c.seed, 0)), dev: b.target.Device, dtype: ops.F32}
			s := kerneltest.LinearShape{Rows: m.among(1, 1, 2, 3, 7, 20), Out: m.among(5, 16, 33, 70), In: m.among(256, 512), Experts: m.among(0, 0, 3)}
			switch c.index % 4 {
			case 0:
				return exactlyPacked(m, storage, s.Rows, s.Out)
			case 1:
				return b.runsKernel(kerneltest.LinearCase(ops.F32, storage, s))
			case 2:
				return b.runsKernel(kerneltest.LinearCase(ops.F32, storage, s, kerneltest.Unrounded))
			default:
				return b.runsKernel(kerneltest.LinearCase([]ops.DType{ops.BF16, ops.F16}[m.IntN(2)], storage, s))
			}
		}})
	}
	return all
}

// exactlyPacked checks all that reads a packed Var, on whole numbers that leave no room for rounding.
func exactlyPacked(m maker, storage quant.Type, rows, out int) error {
	const in, experts = kerneltest.ExactTerms, 3
	file, weights := kerneltest.ExactWeight(storage, experts*out, m.Uint64()), make([]float32, experts*out*in)
	storage.Dequantize(weights, file)
	matrix, err := ops.NewPackedVar(m.dev, ops.F32, storage, bytes.NewReader(file), []int{experts * out, in})
	if err != nil {
		return err
	}
	defer matrix.Free()
	stack, err := ops.NewPackedVar(m.dev, ops.F32, storage, bytes.NewReader(file), []int{experts, out, in})
	if err != nil {
		return err
	}
	defer stack.Free()

	data, ids, chosen := make([]float32, rows*in), make([]int, rows), make([]int, rows)
	for i := range data {
		data[i] = float32(scalar.ToFloat(backend.F32, kerneltest.ExactRows(m.Rand, backend.F32, i)))
	}
	for i := range rows {
		ids[i], chosen[i] = m.IntN(experts*out), m.IntN(experts)
	}
	x := ops.FromSlice(m.dev, data, rows, in)
	product := func(row, column int) float32 { return float32(dot(data[row*in:][:in], weights[column*in:])) }
	y := x.Linear(matrix, nil)

	// Eight bits do not hold this gradient, so it shows if it is rounded.
	const large = 300
	seed := ops.FromSlice(m.dev, ids).OneHot(experts * out).Cast(ops.F32).Mul(large - 1).Add(1)
	sums := make([]float32, in)
	for i, w := range weights {
		sums[i%in] += w
	}
	return cmp.Or(
		expect("Linear", y, func(i int) float32 { return product(i/(experts*out), i%(experts*out)) }),
		expect("Embedding", ops.FromSlice(m.dev, ids).Embedding(matrix), func(i int) float32 { return weights[ids[i/in]*in+i%in] }),
		expect("ExpertLinear", x.ExpertLinear(stack, ops.FromSlice(m.dev, chosen)), func(i int) float32 { return product(i/out, chosen[i/out]*out+i%out) }),
		expect("the gradient of Linear", autograd.Grad(y.Mul(seed).Sum(), x)[0], func(i int) float32 { return sums[i%in] + (large-1)*weights[ids[i/in]*in+i%in] }))
}
