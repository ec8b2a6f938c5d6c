package cpu_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/kernel/spec"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
)

const f32 = backend.F32

// runOn runs k with the given contents of its spans, and returns the contents afterwards.
func runOn(t *testing.T, b backend.Backend, k backend.Kernel, data ...[]float64) [][]float64 {
	t.Helper()
	e, spans := prepare(t, b, k)
	arrays := spec.Arrays(k)
	for i, values := range data {
		dtype, bytes := arrays[i].DType, make([]byte, spans[i].Size)
		for j, v := range values {
			scalar.Store(dtype, bytes[j*dtype.Size():], scalar.FromFloat(dtype, v))
		}
		if err := spans[i].Buffer.Write(0, bytes); err != nil {
			t.Fatal(err)
		}
	}
	if err := e.Run(spans); err != nil {
		t.Fatal(err)
	}
	results := make([][]float64, len(arrays))
	for i, a := range arrays {
		bytes := make([]byte, a.Bytes())
		if err := spans[i].Buffer.Read(0, bytes); err != nil {
			t.Fatal(err)
		}
		for element := range slices.Chunk(bytes, a.DType.Size()) {
			results[i] = append(results[i], scalar.ToFloat(a.DType, scalar.Load(a.DType, element)))
		}
	}
	return results
}

func conv1d(result backend.ConvResult) *backend.Conv {
	return &backend.Conv{
		Result: result, Batch: 1, In: 1, Out: 1, Groups: 1,
		InSize: [2]int{1, 6}, OutSize: [2]int{1, 2}, Window: [2]int{1, 3}, Stride: [2]int{1, 2}, Dilation: [2]int{1, 1},
		X: kt.Dense(f32, 1, 1, 1, 6), W: kt.Dense(f32, 1, 1, 1, 3), Y: kt.Dense(f32, 1, 1, 1, 2),
	}
}

func TestReferenceKnownAnswers(t *testing.T) {
	softmax := kt.NewLoop(2, -2)
	x := softmax.Load(f32)
	e := softmax.Op(backend.Exp, softmax.Op(backend.Sub, x, softmax.Op(backend.ReduceMax, x)))
	sum := softmax.Op(backend.ReduceSum, e)
	softmax.Store(softmax.Op(backend.Div, e, sum))
	softmax.Store(sum, 1, 0)

	gather := kt.NewLoop(3)
	gather.Store(gather.Gather(f32, gather.Load(backend.I32), 2, 1, 0))

	attention := backend.Attention{
		Batch: 1, Heads: 1, KVHeads: 1, Queries: 2, Keys: 3, Dim: 1, ValueDim: 1, Scale: 1, Causal: true,
		Q: kt.Dense(f32, 1, 1, 2, 1), K: kt.Dense(f32, 1, 1, 3, 1), V: kt.Dense(f32, 1, 1, 3, 1),
		Out: kt.Dense(f32, 1, 1, 2, 1), LogSum: kt.Dense(f32, 1, 1, 2),
	}
	type rows = [][]float64
	ramp, ones, nan := []float64{1, 2, 3, 4, 5, 6}, []float64{1, 1, 1}, math.NaN()
	for name, c := range map[string]struct {
		kernel     backend.Kernel
		data, want rows // want is the last operands, where not nil
	}{
		"softmax": {softmax.Loop, rows{{0, math.Log(3), 1000, 1000}}, rows{{.25, .75, .5, .5}, {4. / 3, 2}}},
		"gather":  {gather.Loop, rows{{1, 2, 0}, {5, 7}}, rows{{7, 0, 5}}},
		"matmul": {
			&backend.MatMul{Batch: 1, M: 3, N: 2, K: 2, A: kt.Strided(f32, 0, 1, 3), B: kt.Dense(f32, 1, 2, 2), C: kt.Dense(f32, 1, 3, 2)},
			rows{ramp, {1, 0, 1, 1}}, rows{{5, 4, 7, 5, 9, 6}},
		},
		"conv":      {conv1d(backend.ConvY), rows{ramp, ones}, rows{{6, 12}}},
		"conv dx":   {conv1d(backend.ConvX), rows{ramp, ones, {1, 1}}, rows{{1, 1, 2, 1, 1, 0}, nil, nil}},
		"conv dw":   {conv1d(backend.ConvW), rows{ramp, ones, {1, 1}}, rows{{4, 6, 8}, nil}},
		"attention": {&attention, rows{nil, nil, {1, 2, 3}}, rows{{1.5, 2}, {math.Log(2), math.Log(3)}}},
		"attention gradient": {
			&backend.AttentionGrad{Attention: attention, DOut: attention.Out, DQ: attention.Q, DK: attention.K, DV: attention.V},
			rows{nil, {1, 0, 0}, {1, 2, 3}, {1.5, 2}, {math.Log(2), math.Log(3)}, {2, 3}},
			rows{{-.5, -1}, {0, 0, 0}, {2, 2, 1}},
		},
		"scatter": {
			&backend.Scatter{
				Shape: []int{4}, Add: true, Index: kt.Dense(backend.I64, 4), Src: kt.Dense(f32, 4),
				Dst: backend.Operand{DType: f32, Strides: []int{0}, IndexStride: 1, Extent: 3},
			},
			rows{{0, 0, 2, 3}, {1, 2, 4, 8}, {0, 9, 0}}, rows{{3, 9, 4}},
		},
		"scan": {&backend.Scan{Rows: 2, N: 3, Src: kt.Dense(f32, 2, 3), Dst: kt.Dense(f32, 2, 3)}, rows{ramp}, rows{{1, 3, 6, 4, 9, 15}}},
		"sort": {
			&backend.Sort{Rows: 1, N: 5, Descending: true, Keys: kt.Dense(f32, 1, 5), Order: kt.Dense(backend.I64, 1, 5)},
			rows{{math.Copysign(0, -1), nan, 0, math.Inf(1), nan}}, rows{{1, 4, 3, 0, 2}},
		},
	} {
		got := runOn(t, cpu.Reference(), c.kernel, c.data...)
		for i, got := range got[len(got)-len(c.want):] {
			if c.want[i] != nil && !slices.EqualFunc(got, c.want[i], func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
				t.Errorf("%s: got %v, want %v", name, got, c.want[i])
			}
		}
	}
}

func TestMalformedLoopsAreRefused(t *testing.T) {
	for want, build := range map[string]func(b kt.Builder){
		"no add from [f16 f16]": func(b kt.Builder) { b.Op(backend.Add, b.Load(backend.F16), b.Load(backend.F16)) },
		"no exp from [i32]":     func(b kt.Builder) { b.Op(backend.Exp, b.Load(backend.I32)) },
		"no earlier value":      func(b kt.Builder) { b.Op(backend.Add, 5, b.Load(f32)) },
		"points share":          func(b kt.Builder) { b.Store(b.Load(f32), 1, 0) },
		"rows share":            func(b kt.Builder) { b.Store(b.Load(f32), 0, 1) },
		"read and written":      func(b kt.Builder) { b.Store(b.Load(f32)); b.Loop.Body[1].Index = 0 },
		"before its span":       func(b kt.Builder) { b.Load(f32); b.Loop.Args[0].Offset = -1 },
		"no indexed axis":       func(b kt.Builder) { b.Gather(f32, b.Load(backend.I32), 0, 0) },
	} {
		b := kt.NewLoop(2, -3)
		build(b)
		if _, err := cpu.Reference().Compile(b.Loop); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
	if _, err := cpu.Reference().Compile(&backend.Loop{Body: []backend.Instr{{Op: 200}}}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an unknown op gives %v", err)
	}
}
