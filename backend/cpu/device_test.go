package cpu_test

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/spec"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
)

// ofEachKind has a case for each way of planning a kernel, large enough for several tasks.
func ofEachKind() []kt.Case {
	attention := kt.NewAttention(f32, kt.AttentionShape{Batch: 2, Heads: 2, KVHeads: 2, Queries: 64, Keys: 64, Dim: 32, ValueDim: 32}, true)
	cases := []kt.Case{
		kt.Softmax(f32, 256, 256), kt.BiasGrad(f32, 4096, 64, true), kt.SparseAffine(f32, 64, 32, 100, 128),
		kt.MatMulCase(f32, "nt", 1, 1, 512, 512), kt.MatMulCase(f32, "tn", 1, 64, 64, 1024),
		{Name: "fused", Kernel: kt.Fuse(kt.MatMul(f32, "nt", 1, 128, 128, 64), false, kt.BiasReLU)},
		{Name: "attention", Kernel: &attention.Attention}, {Name: "attention gradient", Kernel: attention},
		kt.SparseAffineGrad(64, 32, 100, 128, true), kt.Scan(f32, 64, 256, false), kt.Sort(f32, 16, 256, false),
	}
	for result := range backend.ConvY + 1 {
		depthwise := kt.Conv(f32, result, 4, 16, 16, 12, 3, 1)
		depthwise.Groups = 16
		cases = append(cases, kt.ConvCase(f32, result, 4, 16, 16, 12, 3, 1), kt.Case{Name: "depthwise", Kernel: depthwise})
	}
	return cases
}

// prepare compiles k and allocates its spans.
func prepare(t *testing.T, b backend.Backend, k backend.Kernel) (backend.Executable, []backend.Span) {
	t.Helper()
	e, err := b.Compile(k)
	if err != nil {
		t.Fatal(err)
	}
	var spans []backend.Span
	add := func(size int) {
		buffer, err := b.Alloc(size)
		if err != nil {
			t.Fatal(err)
		}
		spans = append(spans, backend.Span{Buffer: buffer, Size: size})
	}
	for _, a := range spec.Arrays(k) {
		add(a.Bytes())
	}
	if e.Scratch() > 0 {
		add(e.Scratch())
	}
	return e, spans
}

func TestWarmRunAllocatesNothing(t *testing.T) {
	for _, c := range ofEachKind() {
		e, spans := prepare(t, devices[0], c.Kernel)
		if n := testing.AllocsPerRun(3, func() { _ = e.Run(spans) }); n != 0 {
			t.Errorf("%s makes %v allocations", c.Name, n)
		}
	}
}

func TestManyGoroutines(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	var wg sync.WaitGroup
	for _, c := range ofEachKind() {
		wg.Go(func() {
			f, err := kt.NewFixture(c)
			if err != nil {
				t.Error(err)
				return
			}
			want, _ := f.Result(alone)
			for range trials(8) {
				if got, err := f.Result(devices[0]); err != nil || !bytes.Equal(got, want) {
					t.Errorf("%s gives another result among others, with error %v", c.Name, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestInstructionSetIsCapped(t *testing.T) {
	for _, set := range cpu.InstructionSets() {
		t.Setenv("WEFT_CPU", set)
		if detail := cpu.New().Info().Detail; !strings.Contains(detail, set) {
			t.Errorf("capped to %s, the device is %q", set, detail)
		}
	}
	if detail := cpu.New(cpu.InstructionSet("amx")).Info().Detail; !strings.Contains(detail, cpu.InstructionSets()[0]) {
		t.Errorf("under the highest cap, the device is %q", detail)
	}
	t.Setenv("WEFT_CPU", "sse9")
	if _, err := cpu.New().Alloc(1); err == nil || !strings.Contains(err.Error(), `"sse9"`) {
		t.Errorf("an unknown instruction set gives %v", err)
	}
}

func TestMisuseIsAnError(t *testing.T) {
	for _, b := range []backend.Backend{cpu.New(), cpu.Reference()} {
		for want, spoil := range map[string]func(spans []backend.Span) []backend.Span{
			"2 spans":       func(s []backend.Span) []backend.Span { return s[:2] },
			"needs 64":      func(s []backend.Span) []backend.Span { s[2].Size--; return s },
			"no multiple":   func(s []backend.Span) []backend.Span { s[0].Offset = 4; return s },
			"outside":       func(s []backend.Span) []backend.Span { s[1].Offset = backend.Align; return s },
			"freed":         func(s []backend.Span) []backend.Span { s[1].Buffer.Free(); return s },
			"device's memo": func(s []backend.Span) []backend.Span { s[1].Buffer = nil; return s },
		} {
			e, spans := prepare(t, b, kt.MatMul(f32, "nn", 1, 4, 4, 4))
			if err := e.Run(spoil(spans)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", b.Info().Name, err, want)
			}
		}
		if _, err := b.Alloc(math.MaxInt); !errors.Is(err, backend.ErrOutOfMemory) {
			t.Errorf("%s: a huge allocation gives %v", b.Info().Name, err)
		}
	}
}

func TestOverflowIsRefused(t *testing.T) {
	product := func(spoil func(*backend.MatMul)) backend.Kernel {
		k := kt.MatMul(f32, "nn", 1, 5, 5, 5)
		spoil(k)
		return k
	}
	conv := kt.Conv(f32, backend.ConvY, 1, 1, 1, 5, 3, 1)
	conv.Stride[0] = 1 << 62
	for name, k := range map[string]backend.Kernel{
		"a stride that wraps to nothing": product(func(k *backend.MatMul) { k.A.Strides[1] = 1 << 62 }),
		"a negative stride":              product(func(k *backend.MatMul) { k.A.Strides[1] = math.MinInt }),
		"an offset in bytes":             product(func(k *backend.MatMul) { k.B.Offset = 1 << 62 }),
		"an indexed axis":                product(func(k *backend.MatMul) { k.B.Extent, k.B.IndexStride = 1<<32+1, 1<<32 }),
		"a count of points":              product(func(k *backend.MatMul) { k.K, k.A.Strides[2], k.B.Strides[1] = 1<<62, 0, 0 }),
		"a window's place":               conv,
	} {
		for _, b := range []backend.Backend{cpu.New(), cpu.Reference()} {
			if _, err := b.Compile(k); err == nil || !strings.Contains(err.Error(), "too large to address") {
				t.Errorf("%s: %s gives %v", b.Info().Name, name, err)
			}
		}
	}
}
