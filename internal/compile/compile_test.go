package compile_test

// That plans give the right values is the business of package conformance. These tests hold the
// compiler to making good ones, and run that suite where it would not reach by itself.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// A picky backend has a limit on operands, and declines some kernels.
type picky struct {
	backend.Backend
	operands  int
	declines  func(backend.Kernel) bool
	autotunes bool
}

func (p picky) Info() backend.Info {
	info := p.Backend.Info()
	info.MaxOperands, info.Autotunes = p.operands, p.autotunes
	return info
}

func (p picky) Compile(k backend.Kernel) (backend.Executable, error) {
	if l, ok := k.(*backend.Loop); ok && p.operands > 0 && len(l.Args) > p.operands {
		return nil, fmt.Errorf("a loop has %d operands:\n%v", len(l.Args), l)
	}
	if p.declines != nil && p.declines(k) {
		return nil, errors.ErrUnsupported
	}
	return p.Backend.Compile(k)
}

func newDevice(t *testing.T, b backend.Backend, options ...ops.DeviceOption) (dev *ops.Device, input func(shape ...int) *ops.Tensor) {
	dev = ops.NewDevice(b, options...)
	t.Cleanup(func() { dev.Close() })
	rng := ops.NewRNG(dev, 1)
	return dev, func(shape ...int) *ops.Tensor {
		x := rng.RandN(ops.F32, shape...)
		testenv.Must(t, ops.Eval(x))
		return x
	}
}

// kinds returns a word for each kernel of the plan for ts, with a + after one that has an epilogue.
func kinds(t *testing.T, ts ...*ops.Tensor) (string, *ops.Report) {
	r, err := ops.Explain(ts[0], ts[1:]...)
	testenv.Must(t, err)
	var words []string
	for _, k := range r.Kernels {
		word := strings.TrimSuffix(strings.Fields(k.String())[0], ":")
		if _, fused := k.Kernel.(*backend.Fused); fused {
			word += "+"
		}
		words = append(words, word)
	}
	return strings.Join(words, " "), r
}

func TestWhatFuses(t *testing.T) {
	dev, in := newDevice(t, cpu.New())
	x, y, w, b := in(64, 48), in(64, 48), in(48, 48), in(48)
	labels := ops.FromSlice(dev, make([]int32, 64))
	loss := x.CrossEntropy(labels).Sum().Div(labels.Ne(-100).Cast(ops.F32).Sum())
	projected, qkvBias := in(2, 8, 3*48), in(3*48)
	qkv := projected.Add(qkvBias).Unflatten(2, 3, 4, -1).Permute(2, 0, 3, 1, 4).Unbind(0)
	attended := qkv[0].Attention(qkv[1], qkv[2])
	image, filter := in(2, 8, 6, 6), in(8, 8, 3, 3)
	convolved := image.Conv2d(filter, nil).ReLU().Conv2d(filter, nil)
	packed := func(storage quant.Type, rows int) *ops.Var {
		v, err := ops.NewPackedVar(dev, ops.F32, storage, bytes.NewReader(make([]byte, rows*storage.Bytes(64))), []int{rows, 64})
		testenv.Must(t, err)
		return v
	}
	joined := ops.JoinPacked(packed(quant.Q4_0, 48), packed(quant.Q8_0, 20))

	for name, c := range map[string]struct {
		results []*ops.Tensor
		want    string
	}{
		"views and elementwise work":   {[]*ops.Tensor{x.Transpose(0, 1).Narrow(0, 3, 7).Exp().Flip(1).Add(1)}, "loop"},
		"residual and LayerNorm":       {[]*ops.Tensor{x.Add(y), x.Add(y).LayerNorm(1, b, b, 1e-5)}, "loop"},
		"softmax with its gradient":    {autograd.Grad(x.Softmax(1).Mul(y).Sum(), x), "loop"},
		"cross-entropy in one pass":    {append(autograd.Grad(loss, x), loss), "loop loop loop"},
		"bias and activation":          {[]*ops.Tensor{x.Linear(w, b).GELU()}, "matmul+"},
		"a transposed product":         {[]*ops.Tensor{x.MatMul(w).Transpose(0, 1)}, "matmul"},
		"a shared product":             {[]*ops.Tensor{x.MatMul(w).Add(x.MatMul(w))}, "matmul+"},
		"heads cut from one array":     {[]*ops.Tensor{attended.Transpose(1, 2)}, "loop attention"},
		"and their gradients joined":   {autograd.Grad(attended.Square().Sum(), qkvBias), "loop attention loop gradient loop"},
		"channels stay last":           {[]*ops.Tensor{convolved.Sum(2, 3)}, "loop conv+ conv loop"},
		"the parts of a joined weight": {[]*ops.Tensor{in(3, 64).Linear(joined, nil).Exp()}, "linear linear loop"},
		"a product with a lone column": {[]*ops.Tensor{x.Exp().MatMul(b)}, "loop"},
	} {
		if got, r := kinds(t, c.results...); got != c.want {
			t.Errorf("%s: got %q, want %q:\n%v", name, got, c.want, r)
		}
	}
}

// The user of this norm takes a row as two halves, as rotary positions do.
func TestARowsSumDoesNotDependOnWhatFusesWithIt(t *testing.T) {
	_, in := newDevice(t, cpu.New())
	x, signs := in(50, 200), in(2, 1).Sign()
	testenv.Must(t, ops.Eval(signs))
	alone, err := ops.ToSlice[float32](x.RMSNorm(1, nil, 1e-5).Abs())
	testenv.Must(t, err)
	fused, err := ops.ToSlice[float32](x.RMSNorm(1, nil, 1e-5).Unflatten(1, 2, 100).Mul(signs).Abs())
	testenv.Must(t, err)
	if !slices.Equal(alone, fused) {
		t.Error("the bits differ")
	}
}

func TestAResidualThatIsStoredIsAddedInTheEpilogue(t *testing.T) {
	compile.TreatAllAsLarge(t)
	layers := func(b backend.Backend) (plan string, values []float32) {
		_, in := newDevice(t, b)
		x, w, bias := in(6, 16), in(16, 16).Cast(ops.BF16), in(16)
		testenv.Must(t, ops.Eval(w))
		for range 3 {
			x = x.Add(x.RMSNorm(1, nil, 1e-5).Cast(ops.BF16).Linear(w, bias).Cast(ops.F32))
		}
		x = x.RMSNorm(1, nil, 1e-5) // Only this needs the last sum.
		_, r := kinds(t, x)
		for _, k := range r.Kernels {
			if fused, ok := spec.Inner(k.Kernel).(*backend.Fused); ok {
				plan += fmt.Sprint(fused.Tail.Args[len(fused.Tail.Args)-1].DType, " ")
			}
		}
		values, err := ops.ToSlice[float32](x)
		testenv.Must(t, err)
		return plan, values
	}
	_, plain := layers(cpu.Reference())
	if stored, values := layers(picky{Backend: cpu.Reference(), autotunes: true}); stored != "f32 f32 bf16 " || !slices.Equal(values, plain) {
		t.Errorf("the epilogues store %q, and the results are\n%v, want\n%v", stored, values, plain)
	}
}

func TestSimplification(t *testing.T) {
	dev, in := newDevice(t, cpu.New())
	x, y := in(100), in(100)
	two := ops.Ones(dev, ops.F32, 100).Add(ops.Ones(dev, ops.F32))
	x.Log() // dead
	_, r := kinds(t, x.Mul(ops.Ones(dev, ops.F32)).Neg().Neg().Div(two).Add(y.Exp()).Sub(y.Exp()))
	if got, want := r.Kernels[0].String(), "loop 100: load×2 exp fma sub store"; got != want || len(r.Kernels) != 1 {
		t.Errorf("got\n%v\nwant %s", r, want)
	}
}

func TestHalvesAreNotStoredWide(t *testing.T) {
	_, in := newDevice(t, cpu.New())
	half := func(shape ...int) *ops.Tensor {
		x := in(shape...).Cast(ops.BF16).Detach()
		testenv.Must(t, ops.Eval(x))
		return x
	}
	a, b, c, w := half(256, 64), half(256, 64), half(256, 64), in(64)
	scaled := a.Add(b).Add(c).Cast(ops.F32).Mul(w)
	for name, y := range map[string]*ops.Tensor{
		"joined": ops.Stack(1, a.Cast(ops.F32).Exp(), b.Cast(ops.F32).Sin()).Flatten(1, 2).Cast(ops.BF16),
		"shared": scaled.Sub(scaled.Mean(0)).Cast(ops.BF16),
	} {
		if _, r := kinds(t, y); r.Arena >= 256*64*4 {
			t.Errorf("%s takes %d bytes:\n%v", name, r.Arena, r)
		}
	}
}

func TestTemporariesShareMemory(t *testing.T) {
	_, in := newDevice(t, cpu.Reference())
	x, w := in(64, 64), in(64, 64)
	for range 20 {
		x = x.MatMul(w).Softmax(1)
	}
	if _, r := kinds(t, x); r.Arena > 2*64*64*4 {
		t.Errorf("20 layers, of which two are alive at once, take %d bytes", r.Arena)
	}
}

func TestRowsOfHalfMatricesAreAligned(t *testing.T) {
	results := func(options ...ops.DeviceOption) []*ops.Tensor {
		dev, in := newDevice(t, cpu.New(), options...)
		x, w := in(2, 48, 72), in(1001, 72)
		loss := x.Cast(ops.BF16).Linear(w.Cast(ops.BF16), nil).CrossEntropy(ops.FromSlice(dev, make([]int32, 96), 2, 48)).Mean()
		return autograd.Grad(loss, x, w)
	}
	grads := results()
	_, r := kinds(t, grads...)
	products := 0
	for _, k := range r.Kernels {
		if fused, ok := k.Kernel.(*backend.Fused); ok {
			k.Kernel = fused.Head
		}
		if m, ok := k.Kernel.(*backend.MatMul); ok {
			products++
			if slices.ContainsFunc(m.Operands(), func(o backend.Operand) bool { return max(o.Strides[1], o.Strides[2])%8 != 0 }) {
				t.Errorf("%v has the operands %v", k, m.Operands())
			}
		}
	}
	if logits := 96 * 1024 * 2; products != 3 || r.Arena >= 3*logits {
		t.Errorf("want three products, with the logits' gradient in their place:\n%v", r)
	}
	for i, want := range results(ops.WithoutOptimization()) {
		want = want.Detach().To(grads[i].Device())
		if off, err := grads[i].Sub(want).Norm(2).Div(want.Norm(2)).Item(); !(off < 1.0/256) {
			t.Errorf("gradient %d is off by %v, %v", i, off, err)
		}
	}
}

func TestLargeActivationsAreRecomputed(t *testing.T) {
	_, in := newDevice(t, cpu.New())
	x, up, down, b := in(512, 16), in(256, 16), in(16, 256), in(256)
	gradients := func() []*ops.Tensor {
		y := x
		for range 6 {
			y = y.Linear(up, b).GELUTanh().Linear(down, nil).Tanh()
		}
		return autograd.Grad(y.Sum(), up, down, b)
	}
	_, kept := kinds(t, gradients()...)
	want, err := ops.ToSlice[float32](gradients()[1])
	testenv.Must(t, err)

	compile.TreatAllAsLarge(t)
	_, in = newDevice(t, cpu.New())
	x, up, down, b = in(512, 16), in(256, 16), in(16, 256), in(256)
	grads := gradients()
	if _, r := kinds(t, grads...); 4*r.Arena > 3*kept.Arena {
		t.Errorf("the arena went from %d bytes to %d", kept.Arena, r.Arena)
	}
	testenv.Must(t, ops.Eval(grads...))
	if got, _ := ops.ToSlice[float32](grads[1]); !slices.Equal(got, want) {
		t.Errorf("recomputing changed a gradient from %v to %v", want[:4], got[:4])
	}
}

func TestAnEpilogueRecomputesAGatedActivation(t *testing.T) {
	gradients := func() (values []float32, arena int) {
		_, in := newDevice(t, cpu.New())
		y, weights := in(512, 16), []ops.Value{}
		for range 6 {
			gate, up, down := in(256, 16), in(256, 16), in(16, 256)
			y, weights = y.Linear(gate, nil).SiLU().Mul(y.Linear(up, nil)).Linear(down, nil).Tanh(), append(weights, gate, up, down)
		}
		grads := autograd.Grad(y.Sum(), weights...)
		_, r := kinds(t, grads...)
		testenv.Must(t, ops.Eval(grads...))
		values, err := ops.ToSlice[float32](ops.Concat(0, grads[0], grads[2].Transpose(0, 1)))
		testenv.Must(t, err)
		return values, r.Arena
	}
	want, kept := gradients()
	compile.TreatAllAsLarge(t)
	if got, arena := gradients(); 5*arena > 4*kept || !slices.Equal(got, want) {
		t.Errorf("the arena went from %d bytes to %d, and a gradient from %v to %v", kept, arena, want[:4], got[:4])
	}
}

func TestActivationsLieInThePreviousValuesOfParameters(t *testing.T) {
	const layers, width, weightBytes = 8, 64, 64 * 64 * 4
	train := func() (values []float32, peak int) {
		dev, in := newDevice(t, cpu.New())
		x, weights := in(width, width), make([]ops.Value, layers)
		for i := range weights {
			first := in(width, width)
			weights[i] = ops.NewVar(first.Mul(0.1))
			first.Free()
		}
		for range 3 {
			y := x
			for _, w := range weights {
				y = y.Linear(w, nil).Tanh()
			}
			var step []ops.Assignment
			for i, g := range autograd.Grad(y.Sum(), weights...) {
				step = append(step, ops.Assignment{Var: weights[i].(*ops.Var), Value: weights[i].Tensor().Sub(g.Mul(0.01))})
			}
			testenv.Must(t, ops.Update(step))
			peak = cmp.Or(peak, dev.Stats().InUse)
			late, err := ops.ToSlice[float32](y) // from the previous values
			testenv.Must(t, err)
			values = append(values, late...)
		}
		return values, peak
	}
	want, apart := train()
	compile.LendAll(t)
	got, shared := train()
	if !slices.Equal(got, want) {
		t.Errorf("a late read gives %v, want %v", got[:4], want[:4])
	}
	if apart-shared < layers/2*weightBytes {
		t.Errorf("a step took %d bytes, and takes %d", apart, shared)
	}
}

func TestRandomGraphsUnderOtherLimits(t *testing.T) {
	run := func(t *testing.T, b picky) {
		conformance.Run(t, func() (backend.Backend, error) {
			b := b
			b.Backend = cpu.Reference()
			return b, nil
		}, conformance.Only("^(graphs|updates)/"), conformance.Effort(0.5))
	}
	t.Run("large", func(t *testing.T) {
		compile.TreatAllAsLarge(t)
		run(t, picky{})
	})
	t.Run("5 operands", func(t *testing.T) { run(t, picky{operands: 5}) })
	t.Run("8 operands", func(t *testing.T) { run(t, picky{operands: 8}) })
}

// Only for such a backend are templates found by patterns.
func TestOtherSizesOnABackendThatAutotunes(t *testing.T) {
	conformance.Run(t, func() (backend.Backend, error) { return picky{Backend: cpu.Reference(), autotunes: true}, nil }, conformance.Only("^sizes/"), conformance.Effort(0.5))
}

func TestGathersOfGathersKeepToTheLimitOnOperands(t *testing.T) {
	dev, _ := newDevice(t, picky{Backend: cpu.Reference(), operands: 5})
	in := func(values ...int32) *ops.Tensor { return ops.FromSlice(dev, values) }
	i := in(0, 1, 2).Minimum(in(2, 2, 2)).Maximum(in(0, 0, 0))
	for range 4 {
		i = in(1, 2, 0).IndexSelect(0, i)
	}
	if got, err := ops.ToSlice[int32](i); err != nil || !slices.Equal(got, []int32{1, 2, 0}) {
		t.Errorf("got %v, %v", got, err)
	}
}

// As between two layers of a recurrent network.
func TestStackedStepsTakenApartCompileInLinearTime(t *testing.T) {
	const steps = 300
	dev, _ := newDevice(t, cpu.New())
	runningSums := func(x *ops.Tensor) *ops.Tensor {
		h, one := ops.Zeros(dev, ops.F64, 2, 2), ops.FromSlice(dev, []float64{1, 0, 0, 1}, 2, 2)
		var all []*ops.Tensor
		for _, step := range x.Unbind(0) {
			h = h.MatMul(one).Add(step)
			all = append(all, h)
		}
		return ops.Stack(0, all...)
	}
	y := runningSums(runningSums(ops.Ones(dev, ops.F64, steps, 2, 2)))
	if _, r := kinds(t, y); strings.Count(r.Graphviz(), "->") > 10*steps {
		t.Errorf("%d kernels wait for others %d times", len(r.Kernels), strings.Count(r.Graphviz(), "->"))
	}
	got, err := ops.ToSlice[float64](y)
	testenv.Must(t, err)
	for i, sum := range got {
		if n := i/4 + 1; sum != float64(n*(n+1)/2) {
			t.Fatalf("step %d gives %v", n, sum)
		}
	}
}

func TestDeclinedKernels(t *testing.T) {
	product := func(t *testing.T, declines func(backend.Kernel) bool, options ...ops.DeviceOption) (*ops.Device, *ops.Tensor) {
		dev, _ := newDevice(t, picky{Backend: cpu.Reference(), declines: declines}, options...)
		a := ops.FromSlice(dev, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
		return dev, a.Transpose(0, 1).MatMul(ops.FromSlice(dev, []float32{1, 0, 1, 1}, 2, 2)).Square().Sqrt()
	}
	sqrt := func(k backend.Kernel) bool { return strings.Contains(spec.Describe(k), "sqrt") }
	for want, c := range map[string]struct {
		declines  func(backend.Kernel) bool
		fallbacks int
	}{
		"matmul loop": {func(k backend.Kernel) bool { _, ok := k.(*backend.Fused); return ok }, 0},
		"loop":        {func(k backend.Kernel) bool { _, ok := k.(*backend.Loop); return !ok }, 0},
		"loop matmul+": {func(k backend.Kernel) bool {
			m, ok := k.(*backend.MatMul)
			return ok && m.A.Strides[2] != 1
		}, 0},
		"matmul loop (on the fallback)": {sqrt, 1},
	} {
		dev, y := product(t, c.declines, ops.WithFallback(cpu.New()))
		got, r := kinds(t, y)
		if r.Kernels[len(r.Kernels)-1].Fallback {
			got += " (on the fallback)"
		}
		values, err := ops.ToSlice[float32](y)
		if got != want || err != nil || !slices.Equal(values, []float32{5, 4, 7, 5, 9, 6}) || dev.Stats().Fallbacks != c.fallbacks {
			t.Errorf("got %q with %v, %v and %+v; want %q", got, values, err, dev.Stats(), want)
		}
	}

	_, y := product(t, sqrt)
	err := ops.Eval(y)
	if testenv.WantError(t, err, "declines", "sqrt", "no fallback"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v is not ErrUnsupported", err)
	}
}

func TestProfileAndGraphviz(t *testing.T) {
	dev, in := newDevice(t, cpu.New())
	x := in(32, 32)
	reports, err := dev.Profile(func() error {
		for range 3 {
			if _, err := x.MatMul(x).Softmax(0).Max().Item(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(reports) != 1 || reports[0].Runs != 3 {
		t.Fatalf("got %v, %v", reports, err)
	}
	r := reports[0]
	if slices.ContainsFunc(r.Kernels, func(k ops.KernelReport) bool { return k.Time <= 0 }) {
		t.Errorf("a kernel has no time:\n%v", r)
	}
	if dot := r.Graphviz(); !strings.Contains(dot, `k0 [label="0: matmul`) || !strings.Contains(dot, "k0 -> k1") {
		t.Errorf("got\n%s", dot)
	}
}

// One loop writes both borders, through spans of the result that start at different offsets.
func TestFallbackWritesThroughSpansThatOverlap(t *testing.T) {
	all := func(backend.Kernel) bool { return true }
	dev, _ := newDevice(t, picky{Backend: cpu.Reference(), declines: all}, ops.WithFallback(cpu.New()))
	var rows, want []float32
	for row := range 2 {
		for i := range 257 {
			rows = append(rows, float32(1+1000*row+i))
		}
		last := rows[257*row:]
		want = slices.Concat(want, last[:1], last, last[256:])
	}
	got, err := ops.ToSlice[float32](ops.FromSlice(dev, rows, 1, 2, 257).PadReplicate(1, 1))
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

// A recorder says that it overlaps steps.
type recorder struct{ backend.Backend }

func (recorder) Info() backend.Info { return backend.Info{Name: "recorder"} }

func (recorder) Record([]backend.Step) (backend.Replay, error) { return nil, errors.ErrUnsupported }

// Small temporaries rest before their memory is reused, but not so many that it shows in a model's peak.
func TestRestingMemoryIsBounded(t *testing.T) {
	const rows, width, bytes = 1 << 18, 8, 8 << 20
	dev, in := newDevice(t, recorder{cpu.New()})
	x, w := ops.Zeros(dev, ops.F32, rows, width), in(width, width)
	for range 30 {
		x = x.MatMul(w)
	}
	if _, r := kinds(t, x); r.Arena < 4*bytes || r.Arena > 12*bytes {
		t.Errorf("a chain of temporaries of 8 MiB takes %d MiB", r.Arena>>20)
	}
}
