package ptx_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx"
)

var h100 = ptx.Target{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10, MaxCluster: 8, CUDA: 12010}

// One generator serves all cases, so that it has the chance to take one's code for another's.
func TestGeneralPrograms(t *testing.T) {
	t.Parallel()
	cases := slices.Concat(kerneltest.LoopCases(), kerneltest.LongLoopCases(), kerneltest.MatMulCases(), kerneltest.FusedCases(), kerneltest.ScatterCases(),
		kerneltest.ColumnSumsCases()[:4])
	cases = append(cases, kerneltest.ResizedCases(130, 17, 70, 3)...)
	for seed := range *randomLoops {
		cases = append(cases, kerneltest.RandomLoop(uint64(seed), 1<<(8+seed%10)))
	}
	kerneltest.Run(t, kerneltest.General(ptxsim.New(smallHopper)), cases)
}

// withScalarsMoved returns nil if a kernel has none.
func withScalarsMoved(kernel backend.Kernel, by int) backend.Kernel {
	switch k := kernel.(type) {
	case *backend.Fused:
		if tail, ok := withScalarsMoved(k.Tail, by).(*backend.Loop); ok {
			return &backend.Fused{Head: k.Head, Tail: tail, Keep: k.Keep}
		}
	case *backend.Loop:
		l := &backend.Loop{Axes: k.Axes, Args: slices.Clone(k.Args), Body: k.Body}
		for i, o := range l.Args {
			if o.Extent == 0 && slices.Equal(o.Strides, make([]int, len(o.Strides))) {
				l.Args[i].Offset += by + i
			}
		}
		if !reflect.DeepEqual(l, k) {
			return l
		}
	}
	return nil
}

// A deterministic target leaves a generator no choice, so its programs must be those that are printed afresh.
func TestSketchesFindTheSourceThatWouldBePrinted(t *testing.T) {
	t.Parallel()
	cases := slices.Concat(
		kerneltest.OpCases(33), kerneltest.OpCases(64), kerneltest.LoopCases(), kerneltest.MatMulCases(), kerneltest.ConvCases(), kerneltest.FusedCases(),
		kerneltest.TiledCases(), kerneltest.TiledConvCases(), kerneltest.ScatterCases(), kerneltest.ScanCases(), kerneltest.SortCases(),
		kerneltest.AttentionCases(backend.BF16), kerneltest.AttentionCases(backend.F32), kerneltest.ColumnSumsCases()[:6],
	)
	for n := 2; n < 100; n++ {
		cases = append(cases, kerneltest.Softmax(backend.BF16, 40, n), kerneltest.BiasGrad(backend.F32, 7*n, 64+n, true), kerneltest.CrossEntropy(backend.F32, n, 200+n))
	}
	for seed := range *randomLoops {
		cases = append(cases, kerneltest.RandomLoop(uint64(seed), 1<<(8+seed%10)))
	}
	twins := 0
	for _, c := range cases {
		for _, by := range []int{1, 6} {
			if k := withScalarsMoved(c.Kernel, by); k != nil {
				cases, twins = append(cases, kerneltest.Case{Name: c.Name + ", moved", Kernel: k}), twins+1
			}
		}
	}
	if twins < 20 {
		t.Errorf("only %d cases have their scalars moved", twins)
	}
	target := smallHopper
	target.Deterministic = true
	g := ptx.NewGenerator(target)
	for _, c := range cases {
		printed, err := ptx.Generate(c.Kernel, target)
		for range 2 {
			got, generalErr := g.General(c.Kernel)
			if (err == nil) != (generalErr == nil) || err == nil && !reflect.DeepEqual(got, printed[0]) {
				t.Fatalf("%s has another program, or the error %v", c.Name, generalErr)
			}
		}
	}
}

func TestVaryingSizesShareTheirCode(t *testing.T) {
	for name, kernel := range map[string]func(rows int) kerneltest.Case{
		"chain":      func(rows int) kerneltest.Case { return kerneltest.Chain(backend.F32, rows, 768) },
		"layer norm": func(rows int) kerneltest.Case { return kerneltest.LayerNorm(backend.BF16, rows, 768, true) },
		"norm grad":  func(rows int) kerneltest.Case { return kerneltest.NormGrad(backend.BF16, rows, 768) },
		"column sum": func(rows int) kerneltest.Case { return kerneltest.BiasGrad(backend.BF16, rows, 3072, true) },
	} {
		g, sources := ptx.NewGenerator(h100), map[string]bool{}
		for rows := 200; rows < 20_000; rows += 131 {
			program, err := g.General(kernel(rows).Kernel)
			if err != nil {
				t.Fatal(err)
			}
			for _, l := range program.Launches {
				sources[l.Source] = true
			}
		}
		if len(sources) > 2 {
			t.Errorf("%s has %d sources", name, len(sources))
		}
	}
}

func TestShortTextsAndWholeTilesNeedNoNewCode(t *testing.T) {
	for name, kernel := range map[string]func(length int) backend.Kernel{
		"matmul":  func(n int) backend.Kernel { return kerneltest.MatMul(backend.F32, "nt", 1, n, 768, 768) },
		"pooling": func(n int) backend.Kernel { return kerneltest.BiasGrad(backend.F32, n, 768, false).Kernel },
		"attention": func(n int) backend.Kernel {
			shape := kerneltest.AttentionShape{Batch: 1, Heads: 12, KVHeads: 12, Queries: n, Keys: n, Dim: 64, ValueDim: 64}
			return &kerneltest.NewAttention(backend.F32, shape, false).Attention
		},
	} {
		g, sources := ptx.NewGenerator(h100), map[string]bool{}
		for i, length := range []int{388, 42, 2, 3, 4, 9, 64, 224} {
			program, err := g.General(kernel(length))
			if err != nil {
				t.Fatal(err)
			}
			for _, l := range program.Launches {
				if i >= 2 && !sources[l.Source] {
					t.Errorf("%s of length %d has new code", name, length)
				}
				sources[l.Source] = true
			}
		}
	}
}
