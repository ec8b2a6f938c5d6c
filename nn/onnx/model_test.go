package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/rewrite"
	"github.com/weft-ml/weft/ops"
)

func tensorOf(dev *ops.Device, a array.Array) *ops.Tensor {
	return ops.FromBytes(dev, a.DType.Tensor(), a.Data, a.Shape...)
}

func arrayOf(t *testing.T, x *ops.Tensor) array.Array {
	t.Helper()
	data, err := ops.ToBytes(x)
	testenv.Must(t, err)
	return array.Array{DType: array.DType(x.DType()), Shape: x.Shape(), Data: data}
}

func TestWrongInputs(t *testing.T) {
	m := mustLoad(t, convNet())
	for want, in := range map[string]arrays{
		`"x" must be f32[n0 3 n2 n3], but it is f32[1 4 5 5]`: {"x": normal(1, 4, 5, 5)},
		`but it is f32[3 5 5]`:                                {"x": normal(3, 5, 5)},
		`but it is i64[1 3 5 5]`:                              {"x": integers[int64](0, 2, 1, 3, 5, 5)},
		`"x", f32[n0 3 n2 n3], is missing`:                    {},
		`no input ["z"]; it takes x: f32[n0 3 n2 n3]`:         {"x": normal(1, 3, 5, 5), "z": normal(1)},
	} {
		_, err := m.Run(t.Context(), in)
		testenv.WantError(t, err, want)
		tensors := map[string]*ops.Tensor{}
		for name, a := range in {
			tensors[name] = tensorOf(m.Device, a)
		}
		_, err = m.Call(t.Context(), tensors)
		testenv.WantError(t, err, want)
	}
	product := mustLoad(t, modelOf(port("x", wire.F32), node("y = MatMul x x"), port("y", wire.F32)))
	_, err := product.Run(t.Context(), arrays{"x": normal(2, 3)})
	testenv.WantError(t, err, `node "y", MatMul of [f32[2 3] f32[2 3]]`, "inner sizes")
}

// A recording made with good indices must still check those of later runs.
func TestIndicesAreCheckedInEachRun(t *testing.T) {
	m := mustLoad(t, modelOf(port("i", wire.I64), initializer("w", normal(100, 2)), node("y = Gather w i"), port("y", wire.F32)))
	mustRun(t, m, arrays{"i": array.FromSlice([]int{1, 99})})
	if _, err := m.Run(t.Context(), arrays{"i": array.FromSlice([]int{1, 100})}); !errors.Is(err, ops.ErrIndex) {
		t.Errorf("got %v, want ErrIndex", err)
	}
}

func TestInitializerThatIsAnInput(t *testing.T) {
	w := array.FromSlice([]float32{1, 2})
	m := mustLoad(t, modelOf(port("x", wire.F32), port("w", wire.F32), initializer("w", w), node("v = Neg w"), node("y = Add x v"), port("y", wire.F32)))
	for range 2 {
		compare(t, mustRun(t, m, arrays{"x": w}), arrays{"y": array.FromSlice([]float32{0, 0})}, 0, 0)
		compare(t, mustRun(t, m, arrays{"x": w, "w": array.FromSlice([]float32{0, 0})}), arrays{"y": w}, 0, 0)
	}
	if len(m.Inputs()) != 1 || len(m.Weights) != 1 {
		t.Errorf("the inputs are %v and the weights %v", m.Inputs(), m.Weights)
	}
}

func TestLoop(t *testing.T) {
	m := mustLoad(t, counter())
	in := func(n int, limit float32) arrays {
		return arrays{"x": scalarOf[float32](0), "n": scalarOf(n), "limit": scalarOf(limit)}
	}
	for _, c := range []struct{ n, limit, want int }{{5, 3, 3}, {5, 4, 4}, {2, 4, 2}, {0, 4, 0}} {
		want := arrays{"y": scalarOf(float32(c.want)), "all": array.FromSlice([]float32{1, 2, 3, 4}[:c.want])}
		compare(t, mustRun(t, m, in(c.n, float32(c.limit))), want, 0, 0)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := m.Run(ctx, in(math.MaxInt, float32(math.Inf(1)))); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an endless loop gave %v", err)
	}
}

func TestEachRunDrawsAnew(t *testing.T) {
	m := mustLoad(t, modelOf(port("x", wire.F32), node("y = RandomNormalLike x", "mean", 5.0), port("y", wire.F32)))
	in := arrays{"x": normal(1000)}
	first, second := mustRun(t, m, in)["y"], mustRun(t, m, in)["y"]
	if mean, err := tensorOf(m.Device, first).Mean().Item(); err != nil || math.Abs(mean-5) > 0.2 || slices.Equal(first.Data, second.Data) {
		t.Errorf("the mean is %v (%v), or two runs are the same", mean, err)
	}
}

func TestShapeArithmeticWaitsForNothing(t *testing.T) {
	m := mustLoad(t, convNet())
	call := func(shape ...int) *ops.Tensor { return m.Forward(tensorOf(m.Device, normal(shape...))) }
	before := m.Device.Stats().Evaluations
	if call(2, 3, 5, 6); m.Device.Stats().Evaluations != before {
		t.Errorf("building the graph made %d evaluations", m.Device.Stats().Evaluations-before)
	}
	for n := 4; n < 8; n++ {
		mustRun(t, m, arrays{"x": normal(n, 3, n+5, 2*n)})
	}
	before = m.Device.Stats().PlanMisses
	for n := 8; n < 14; n++ {
		mustRun(t, m, arrays{"x": normal(n, 3, n+5, 2*n)})
	}
	if misses := m.Device.Stats().PlanMisses - before; misses > 0 {
		t.Errorf("six more sizes compiled %d plans", misses)
	}
}

func TestFineTuning(t *testing.T) {
	m, x := mustLoad(t, convNet()), normal(4, 3, 6, 6)
	if got, want := slices.Sorted(maps.Keys(m.Weights)), []string{"bias", "gain", "head", "shift", "w"}; !slices.Equal(got, want) {
		t.Fatalf("the weights are %v, want %v", got, want)
	}
	input, target := tensorOf(m.Device, x), tensorOf(m.Device, normal(4, 1))
	opt, losses := optim.NewAdamW(m, 0.02), []float64{}
	for range 30 {
		// Run keeps the folded BatchNorm and the halved head, which each step must make it compute again.
		y := m.Forward(input)
		near(t, mustRun(t, m, arrays{"x": x}), arrays{"y": arrayOf(t, y)}, 1e-5)
		loss := nn.MSE(y, target)
		testenv.Must(t, opt.Minimize(loss))
		value, err := loss.Item()
		testenv.Must(t, err)
		losses = append(losses, value)
	}
	if losses[29] > losses[0]/2 {
		t.Errorf("the losses are %v", losses)
	}

	// A buffer that is changed counts too, and a copy has weights of its own.
	trained := mustRun(t, m, arrays{"x": x})
	clone, err := nn.Clone(m)
	testenv.Must(t, err)
	testenv.Must(t, clone.Buffers["mean"].Assign(clone.Buffers["mean"].Tensor().Sub(1)))
	if slices.Equal(mustRun(t, clone, arrays{"x": x})["y"].Data, trained["y"].Data) {
		t.Error("the copy does not see its new mean")
	}
	compare(t, mustRun(t, m, arrays{"x": x}), trained, 0, 0)

	path := filepath.Join(t.TempDir(), "trained.onnx")
	testenv.Must(t, m.Save(path))
	near(t, peer(t, path, arrays{"x": x})[0], trained, 1e-5)
}

func TestWeightsStayCompact(t *testing.T) {
	const n = 2048
	nBits := modelOf(port("x", wire.F32), initializer("codes", filled(func() uint8 { return 7 }, n, n/32, 16)), initializer("scales", normal(n, n/32)),
		node("y = com.microsoft.MatMulNBits x codes scales", "K", n, "N", n, "block_size", 32), port("y", wire.F32))
	nBits.Opsets["com.microsoft"] = 1
	convolution := modelOf(port("x", wire.F32), initializer("w", normal(n, n, 1)), node("y = Conv x w"), port("y", wire.F32))
	signed := initializer("w", filled(func() int8 { return 7 }, n, n, 1))
	signed.Type = wire.I8
	integers := modelOf(port("x", wire.U8), signed, node("y = ConvInteger x w"), port("y", wire.I32))
	for name, c := range map[string]struct {
		source *wire.Model
		x      array.Array
		most   float64 // bytes for a weight
	}{
		"Conv": {convolution, normal(1, n, 2), 5}, "QDQ": {quantizedLayer(n, n), normal(2, n), 3}, "MatMulNBits": {nBits, normal(2, n), 2},
		"ConvInteger": {integers, filled(func() uint8 { return 1 }, 1, n, 2), 4},
	} {
		dev := ops.NewDevice(cpu.New())
		defer dev.Close()
		m, err := loadBytes(dev, encode(t, c.source))
		testenv.Must(t, err)
		first := mustRun(t, m, arrays{"x": c.x})
		for range 3 {
			compare(t, mustRun(t, m, arrays{"x": c.x}), first, 0, 0)
		}
		if (name == "QDQ" || name == "ConvInteger") && trace.On(dev).IntegerProduct(ops.Ones(dev, ops.U8, 1, 4), ops.Ones(dev, ops.U8, 1, 1, 16, 4), 1) == nil {
			continue // This processor multiplies floats.
		}
		if each := float64(dev.Stats().InUse) / (n * n); each > c.most {
			t.Errorf("%s takes %.1f bytes for a weight, want at most %v", name, each, c.most)
		}
	}
}

// A kernel that is declined leaves right results, and so only a profile shows it.
func TestCodesAreConvolvedAsBytes(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	if trace.On(dev).IntegerProduct(ops.Ones(dev, ops.U8, 1, 4), ops.Ones(dev, ops.U8, 1, 1, 16, 4), 1) == nil {
		t.Skip("this processor multiplies floats")
	}
	asymmetric := modelOf(port("x", wire.F32), initializer("w", filled(func() uint8 { return 7 }, 128, 3, 3, 3)), initializer("zero", scalarOf[uint8](9)),
		node("q, scale, low = DynamicQuantizeLinear x"), node("y = ConvInteger q w low zero"), port("y", wire.I32))
	for _, source := range []*wire.Model{quantizedConvs(), asymmetric} {
		m, err := loadBytes(dev, encode(t, source))
		testenv.Must(t, err)
		reports, err := dev.Profile(func() error {
			mustRun(t, m, arrays{"x": normal(1, 3, 8, 9)})
			return nil
		})
		if testenv.Must(t, err); strings.Count(fmt.Sprint(reports), "integer conv") != 2 {
			t.Errorf("want two convolutions of bytes in %v", reports)
		}
	}
}

func TestWarmRunsBuildNoGraph(t *testing.T) {
	for name, source := range map[string]*wire.Model{"floats": convNet(), "codes": quantizedConvs()} {
		m, x := mustLoad(t, source), arrays{"x": normal(1, 3, 8, 9)}
		for range 40 {
			mustRun(t, m, x)
		}
		before := trace.Now(m.Device)
		if mustRun(t, m, x); trace.Now(m.Device)-before > 6 {
			t.Errorf("with %s a warm run builds %d nodes, want only those of its input and output", name, trace.Now(m.Device)-before)
		}
	}
}

// A matmul keeps the packed codes of its weight, which must not be those that a branch gave in an earlier run.
func TestBranchesThatGiveCodes(t *testing.T) {
	branch := func(codes string) *wire.Graph {
		return graphOf(node(codes+"W = DequantizeLinear "+codes+" one"), port(codes+"W", wire.F32))
	}
	all := func(code uint8) array.Array { return filled(func() uint8 { return code }, 4, 32) }
	m := mustLoad(t, modelOf(port("x", wire.U8), port("first", wire.Bool), initializer("one", scalarOf[float32](1)), initializer("a", all(2)), initializer("b", all(3)),
		node("w = If first", "then_branch", branch("a"), "else_branch", branch("b")), node("d = DequantizeLinear x one"), node("y = MatMul d w"), port("y", wire.F32)))
	for first, want := range map[bool]float64{true: 20, false: 30} {
		if y := mustRun(t, m, arrays{"x": array.FromSlice([]uint8{1, 2, 3, 4}, 1, 4), "first": scalarOf(first)})["y"]; y.Float(0) != want {
			t.Errorf("with first = %v the product is %v, want %v", first, y.Float(0), want)
		}
	}
}

// An output that is an input, or a constant, must outlive the run that gave it.
func TestRunsKeepWhatTheyShare(t *testing.T) {
	w := normal(100)
	m := mustLoad(t, modelOf(port("x", wire.F32), initializer("w", w), node("same = Identity x"), node("v = Neg w"), node("u = Neg v"),
		node("flat = Flatten u"), port("same", wire.F32), port("w", wire.F32), port("u", wire.F32), port("flat", wire.F32)))
	for range 4 {
		x := normal(100)
		compare(t, mustRun(t, m, arrays{"x": x}), arrays{"same": x, "w": w, "u": w, "flat": {DType: w.DType, Shape: []int{100, 1}, Data: w.Data}}, 0, 0)
	}
}

// Kokoro takes the phases of an STFT as torch.onnx spells atan2, and was trained with +π for a negative mean.
func TestPhaseOfANegativeMean(t *testing.T) {
	m := mustLoad(t, modelOf(port("x", wire.F32), initializer("n", scalarOf(4)), node("y = STFT x n _ n"), port("y", wire.F32)))
	y := mustRun(t, m, arrays{"x": array.FromSlice([]float32{-1, -2, -1, -3}, 1, 4)})["y"]
	if re, im := y.Float(0), y.Float(1); re != -7 || im <= 0 || im > 1e-30 {
		t.Errorf("the first frequency is %v%+vi, want -7 and a little above the axis", re, im)
	}
}

// transformer spells a block of one as exporters do.
func transformer() *wire.Model {
	number := func(name string, x float32) *wire.Tensor { return initializer(name, scalarOf(x)) }
	return modelOf(port("x", wire.F32, -1, 2, -1, 8), port("mask", wire.F32),
		initializer("gain", normal(8)), initializer("shift", normal(8)), initializer("w", normal(8, 8)), initializer("last", array.FromSlice([]int{-1})),
		number("two", 2), number("eps", 1e-5), number("root", 1.4142135), number("one", 1), number("half", 0.5), number("scale", 2.828),
		node("mean = ReduceMean x last"), node("d = Sub x mean"), node("squares = Pow d two"), node("variance = ReduceMean squares last"),
		node("v = Add variance eps"), node("deviation = Sqrt v"), node("z = Div d deviation"), node("g = Mul gain z"), node("q = Add g shift"),
		node("k = MatMul q w"), node("kT = Transpose k", "perm", []int{0, 1, 3, 2}), node("s = MatMul q kT"), node("scaled = Div s scale"),
		node("masked = Add mask scaled"), node("p = Softmax masked"), node("h = MatMul p x"),
		node("a = Div h root"), node("b = Erf a"), node("c = Add b one"), node("e = Mul h c"), node("y = Mul e half"), port("y", wire.F32))
}

func TestStandardRulesApply(t *testing.T) {
	var applied []string
	rules := rewrite.Standard()
	for i, r := range rules {
		rules[i].Replace = func(in ...*ops.Tensor) *ops.Tensor {
			applied = append(applied, r.Name)
			return r.Replace(in...)
		}
	}
	source, x, mask := transformer(), normal(3, 2, 5, 8), normal(3, 1, 1, 5)
	results := func(options ...Option) arrays {
		m := mustLoad(t, source, options...)
		input := tensorOf(m.Device, x).Mul(2) // It is not evaluated, and must get a gradient all the same.
		out, err := m.Call(t.Context(), map[string]*ops.Tensor{"x": input, "mask": tensorOf(m.Device, mask)})
		testenv.Must(t, err)
		grads := autograd.Grad(out["y"].Square().Sum(), input, m.Weights["w"], m.Weights["gain"])
		return arrays{"y": arrayOf(t, out["y"]), "dx": arrayOf(t, grads[0]), "dw": arrayOf(t, grads[1]), "dgain": arrayOf(t, grads[2])}
	}
	near(t, results(WithoutStandardRules(), WithRules(rules...)), results(WithoutStandardRules()), 1e-4)
	for _, name := range []string{"LayerNorm", "Attention", "GELU"} {
		if !slices.Contains(applied, name) {
			t.Errorf("%s is not among the rules that applied, %v", name, applied)
		}
	}
}

func TestGoroutines(t *testing.T) {
	m := mustLoad(t, convNet())
	inputs, wants := []arrays{{"x": normal(1, 3, 4, 4)}, {"x": normal(2, 3, 5, 7)}, {"x": normal(1, 3, 4, 4)}}, []arrays{}
	for _, in := range inputs {
		wants = append(wants, mustRun(t, m, in))
	}
	var wg sync.WaitGroup
	for g := range 6 {
		wg.Go(func() {
			for i := range 30 {
				got, err := m.Run(t.Context(), inputs[(g+i)%3])
				if err != nil {
					t.Error(err)
					return
				}
				near(t, got, wants[(g+i)%3], 1e-5)
			}
		})
	}
	clone, err := nn.Clone(m)
	testenv.Must(t, err)
	near(t, mustRun(t, clone, inputs[1]), wants[1], 1e-5)
	testenv.Must(t, m.Weights["gain"].Assign(m.Weights["gain"].Tensor())) // It has a new version, and the same value.
	wg.Wait()
}
