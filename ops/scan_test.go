package ops_test

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

type (
	list     = []*ops.Tensor
	scanBody = func(carry, x list) (next, y list)

	// A scanner is Scan over the first axis, or the loop that it stands for.
	scanner func(body scanBody, carry, xs list, reverse bool) (last, ys list)
)

func scanned(body scanBody, carry, xs list, reverse bool) (last, ys list) {
	if reverse {
		return ops.Scan(body, carry, xs, ops.ScanReverse())
	}
	return ops.Scan(body, carry, xs)
}

func looped(body scanBody, carry, xs list, reverse bool) (last, ys list) {
	n := xs[0].Size(0)
	steps := make([]list, n)
	for t := range n {
		if reverse {
			t = n - 1 - t
		}
		var x list
		for _, all := range xs {
			x = append(x, all.Select(0, t))
		}
		carry, steps[t] = body(carry, x)
	}
	for i := range steps[0] {
		var column list
		for _, y := range steps {
			column = append(column, y[i])
		}
		ys = append(ys, ops.Stack(0, column...))
	}
	return carry, ys
}

// scanBodies take two carries and one input of [rows, 4], a weight [4, 4] and a bias [4].
var scanBodies = map[string]func(scan scanner, w, b *ops.Tensor) scanBody{
	"cell": func(_ scanner, w, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			gates := x[0].Linear(w, b).Add(c[0].Linear(w, b)).Chunk(1, 2)
			cell := ops.Concat(1, gates[1].Sigmoid(), gates[0].Tanh()).Mul(c[1])
			h := cell.Tanh()
			return list{h, cell}, list{h, h, c[1]}
		}
	},
	"weights that come from one another": func(_ scanner, w, b *ops.Tensor) scanBody {
		scaled := w.Mul(b)
		return func(c, x list) (list, list) {
			h := c[0].MatMul(scaled).Add(c[1].MatMul(w.Transpose(0, 1))).Add(x[0].Mul(w.Sum(0))).Tanh()
			return list{h, h}, list{h.Sum()}
		}
	},
	"a matmul that ends the step": func(_ scanner, w, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			z := c[0].Add(x[0]).Tanh()
			return list{z.Linear(w, b).Mul(c[1]).Add(c[0]).Div(z.Add(2)), z}, list{c[0], z}
		}
	},
	"carries that swap": func(_ scanner, _, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) { return list{c[1], c[0].Mul(x[0]).Add(b)}, nil }
	},
	"results that are arguments": func(_ scanner, w, _ *ops.Tensor) scanBody {
		return func(c, x list) (list, list) { return list{c[0], x[0]}, list{x[0], w, c[0], c[1].Transpose(0, 1)} }
	},
	"a carry that is reset": func(_ scanner, _, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			return list{b.Expand(c[0].Shape()...), c[1].Detach().Add(c[0].Mul(x[0]))}, list{c[1].Mul(0.5).Softmax(-1)}
		}
	},
	"indices": func(_ scanner, w, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			h := w.IndexSelect(0, c[0].Add(x[0]).Sin().Abs().Max(1).Mul(3).Cast(ops.I64)).Mul(c[1]).LayerNorm(1, b, b, 1e-5)
			return list{h, c[1].CumSum(1).Sin()}, list{h}
		}
	},
	"a custom gradient": func(_ scanner, _, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			z := c[0].Mul(x[0]).Add(b)
			slope := z.Cos()
			h := ops.WithGradient("sine", z.Sin(), func(g *ops.Tensor) list { return list{g.Mul(slope)} }, z)
			return list{h, c[1].Add(h)}, nil
		}
	},
	"Recompute": func(_ scanner, w, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			h := ops.Recompute(func(h *ops.Tensor) *ops.Tensor { return h.Linear(w, b).Add(x[0]).Tanh() }, c[0])
			return list{h, c[1]}, list{h}
		}
	},
	"attention": func(_ scanner, _, _ *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			head := func(t *ops.Tensor) *ops.Tensor { return t.Reshape(1, 1, -1, 4) }
			return list{head(c[0]).Attention(head(x[0]), head(c[1])).Reshape(-1, 4), c[0]}, nil
		}
	},
	"a scan within": func(scan scanner, w, b *ops.Tensor) scanBody {
		return func(c, x list) (list, list) {
			last, rows := scan(func(h, row list) (list, list) {
				next := h[0].Linear(w, b).Add(row[0]).Mul(c[1].Mean(0)).Tanh()
				return list{next}, list{next}
			}, list{c[0].Sum(0)}, x, true)
			return list{rows[0], c[1].Add(last[0])}, last
		}
	},
}

func scanDevice(t *testing.T, b backend.Backend, options ...ops.DeviceOption) *ops.RNG {
	dev := ops.NewDevice(b, options...)
	t.Cleanup(func() { dev.Close() })
	return ops.NewRNG(dev, 1)
}

func float64s(t *testing.T, x *ops.Tensor) []float64 {
	t.Helper()
	values, err := ops.ToSlice[float64](x.Cast(ops.F64))
	testenv.Must(t, err)
	return values
}

func wantClose(t *testing.T, got, want list) {
	t.Helper()
	testenv.Must(t, ops.Eval(got...))
	testenv.Must(t, ops.Eval(want...))
	for i := range want {
		g, w := float64s(t, got[i]), float64s(t, want[i])
		if !slices.Equal(got[i].Shape(), want[i].Shape()) || !slices.EqualFunc(g, w, func(a, b float64) bool { return math.Abs(a-b) <= 1e-9*(1+math.Abs(b)) }) {
			t.Errorf("result %d is %v %v, want %v %v", i, got[i].Shape(), g, want[i].Shape(), w)
		}
	}
}

// withDerivatives returns results, and the first and second derivatives of a sum of them.
func withDerivatives(results, by list) list {
	wrt := make([]ops.Value, len(by))
	for i, x := range by {
		wrt[i] = x
	}
	all := results
	for range 2 {
		total := ops.Zeros(by[0].Device(), ops.F64)
		for i, y := range results {
			total = total.Add(y.Mul(0.1).Add(i).Sin().Sum())
		}
		results = autograd.Grad(total, wrt...)
		all = slices.Concat(all, results)
	}
	return all
}

func TestScanIsItsLoop(t *testing.T) {
	devices := map[string]*ops.RNG{
		"fast": scanDevice(t, cpu.New()), "reference": scanDevice(t, cpu.Reference()), "literal": scanDevice(t, cpu.New(), ops.WithoutOptimization()),
		"watched": scanDevice(t, cpu.New(), ops.NaNCheck()),
	}
	for name, body := range scanBodies {
		for _, c := range []struct {
			device      string
			steps, rows int
			reverse     bool
		}{{"fast", 1, 3, true}, {"fast", 4, 8, false}, {"reference", 3, 8, true}, {"literal", 2, 1, false}, {"watched", 2, 1, true}} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				normal := func(shape ...int) *ops.Tensor { return devices[c.device].RandN(ops.F64, shape...) }
				in := list{normal(c.rows, 4), normal(c.rows, 4), normal(c.steps, c.rows, 4), normal(4, 4), normal(4)}
				testenv.Must(t, ops.Eval(in...))
				run := func(scan scanner) list {
					last, ys := scan(body(scan, in[3], in[4]), in[:2], in[2:3], c.reverse)
					return withDerivatives(slices.Concat(last, ys), in)
				}
				wantClose(t, run(scanned), run(looped))
			})
		}
	}
}

// elman returns the outputs of a plain recurrent layer over x [steps, rows, width].
func elman(scan scanner, x *ops.Tensor, w ops.Value) *ops.Tensor {
	_, ys := scan(func(h, x list) (list, list) {
		next := list{h[0].Linear(w, nil).Add(x[0].Linear(w, nil)).Tanh()}
		return next, next
	}, list{x.Select(0, 0)}, list{x}, false)
	return ys[0]
}

func TestScanCompilesItsBodyOnce(t *testing.T) {
	rng := scanDevice(t, cpu.New())
	w := ops.NewVar(rng.RandN(ops.F32, 16, 16))
	var sizes []int
	for _, steps := range []int{3, 5000} {
		x := rng.RandN(ops.F32, steps, 8, 16)
		testenv.Must(t, ops.Eval(x))
		report, err := ops.Explain(gradOfSum(elman(scanned, x, w), w))
		testenv.Must(t, err)
		repeated := 0
		for _, k := range report.Kernels {
			if k.Repeats == steps {
				repeated++
			}
		}
		if sizes = append(sizes, len(report.Kernels)); repeated == 0 || repeated > 3 || sizes[0] != len(report.Kernels) {
			t.Errorf("want at most a kernel a step forward and two backward, in a plan of %d:\n%v", sizes[0], report)
		}
	}
}

func TestScanWithinRecompute(t *testing.T) {
	rng := scanDevice(t, cpu.New())
	in := list{rng.RandN(ops.F64, 3, 2, 4), rng.RandN(ops.F64, 4, 4)}
	again := ops.Recompute(func(x *ops.Tensor) *ops.Tensor { return elman(scanned, x, in[1]) }, in[0])
	wantClose(t, withDerivatives(list{again}, in), withDerivatives(list{elman(looped, in[0], in[1])}, in))
}

func TestGradientOfScanWithinRecompute(t *testing.T) {
	rng := scanDevice(t, cpu.New())
	in := list{rng.RandN(ops.F64, 3, 2, 4), rng.RandN(ops.F64, 4, 4)}
	y := elman(scanned, in[0], in[1])
	again := ops.Recompute(func(x *ops.Tensor) *ops.Tensor { return gradOfSum(y, x) }, in[0])
	wantClose(t, withDerivatives(list{again}, in), withDerivatives(list{gradOfSum(elman(looped, in[0], in[1]), in[0])}, in))
}

// The numbers are small and whole, so that halves hold them and their gradients exactly.
func TestScanRoundsACarry(t *testing.T) {
	dev := scanDevice(t, cpu.New()).Device()
	first, x := ops.FromSlice(dev, []float32{1, 2}), ops.FromSlice(dev, []float32{1, 2, -1, 1, 2, 3}, 3, 2)
	run := func(scan scanner) list {
		last, ys := scan(func(c, x list) (list, list) {
			half := c[0].Cast(ops.BF16)
			return list{half.Mul(x[0].Cast(ops.BF16)).Cast(ops.F32).Add(c[0])}, list{half}
		}, list{first}, list{x}, false)
		return slices.Concat(last, ys, autograd.Grad(last[0].Add(ys[0].Cast(ops.F32)).Sum(), first, x))
	}
	wantClose(t, run(scanned), run(looped))
}

func TestScanTakesNewNumbersAndUpdatesItsOwnWeight(t *testing.T) {
	rng := scanDevice(t, cpu.New())
	first := rng.RandN(ops.F64, 4, 4)
	testenv.Must(t, ops.Eval(first))
	run := func(scan scanner) list {
		w := ops.NewVar(first)
		for i := range 4 {
			last, _ := scan(func(c, x list) (list, list) {
				return list{c[0].MatMul(w).Add(x[0]).Mul(1 + i).Tanh()}, nil
			}, list{w.Tensor()}, list{first}, false)
			testenv.Must(t, w.Assign(last[0]))
		}
		return list{w.Tensor()}
	}
	wantClose(t, run(scanned), run(looped))
}

func TestScanLengthsAndAxes(t *testing.T) {
	dev := scanDevice(t, cpu.New()).Device()
	sum := func(c, x list) (list, list) { return list{c[0].Add(x[0])}, list{c[0].Add(x[0])} }
	x, first := ops.Arange(dev, ops.F64, 0, 6, 1).Reshape(2, 3), ops.Ones(dev, ops.F64, 2)
	last, ys := ops.Scan(sum, list{first}, list{x}, ops.ScanAxis(-1))
	wantClose(t, list{last[0], ys[0]}, list{x.Sum(1).Add(1), x.CumSum(1).Add(1)})

	last, ys = ops.Scan(sum, list{first}, list{x.Narrow(1, 0, 0)}, ops.ScanAxis(1))
	wantClose(t, list{last[0], ys[0], gradOfSum(last[0], first)}, list{first, x.Narrow(1, 0, 0), first})

	empty := ops.Zeros(dev, ops.F64, 3, 0)
	last, ys = ops.Scan(sum, list{empty.Sum(0)}, list{empty})
	wantClose(t, list{last[0], ys[0], gradOfSum(ys[0], empty)}, list{empty.Sum(0), empty, empty})

	_, ys = ops.Scan(func(c, _ list) (list, list) { return list{c[1], c[0].Add(c[1])}, c[:1] },
		list{ops.Zeros(dev, ops.I64), ops.Ones(dev, ops.I64)}, nil, ops.ScanLength(7))
	wantClose(t, ys, list{ops.FromSlice(dev, []int64{0, 1, 1, 2, 3, 5, 8})})
}

func TestScanDrawsNewMasks(t *testing.T) {
	rng := scanDevice(t, cpu.New())
	x := ops.Ones(rng.Device(), ops.F64, 3, 3, 64)
	_, ys := ops.Scan(func(_, x list) (list, list) {
		return ops.Scan(func(_, x list) (list, list) { return nil, list{x[0].Dropout(rng, 0.5), rng.Rand(ops.F64, 64)} }, nil, x)
	}, nil, list{x})
	wantClose(t, list{gradOfSum(ys[0], x)}, ys[:1])
	seen := map[string]bool{}
	for row := range slices.Chunk(float64s(t, ops.Concat(0, ys...)), 64) {
		seen[fmt.Sprint(row)] = true
	}
	if len(seen) != 18 {
		t.Errorf("18 draws gave %d different rows", len(seen))
	}
}

func TestScanDrawsNewMasksForAttention(t *testing.T) {
	rng := scanDevice(t, cpu.New())
	q, v := rng.RandN(ops.F32, 1, 1, 16, 8), ops.Ones(rng.Device(), ops.F32, 2, 1, 1, 16, 8)
	_, ys := ops.Scan(func(_, v list) (list, list) {
		return nil, list{q.Attention(q, v[0], ops.AttentionDropout(rng, 0.5))}
	}, nil, list{v})
	if slices.Equal(float64s(t, ys[0].Select(0, 0)), float64s(t, ys[0].Select(0, 1))) {
		t.Error("two steps had one mask")
	}
	// The result is linear in v, so its gradient sums to the same if it has the same masks.
	if y, g := float64s(t, ys[0].Sum())[0], float64s(t, gradOfSum(ys[0], v).Sum())[0]; math.Abs(y-g) > 1e-5*y {
		t.Errorf("the result sums to %v, and its gradient to %v", y, g)
	}
}

func TestScanGivesNoGradientToAnUnusedCarry(t *testing.T) {
	x := ops.Zeros(scanDevice(t, cpu.New()).Device(), ops.F64, 3)
	last, _ := ops.Scan(func(c, x list) (list, list) { return list{c[0].Add(x[0]), x[0].Sqrt()}, nil }, list{x.Sum().Detach(), x.Sum().Detach()}, list{x})
	wantClose(t, list{gradOfSum(last[0], x)}, list{ops.OnesLike(x)})
}

func TestScanChecksIndices(t *testing.T) {
	dev := scanDevice(t, cpu.New()).Device()
	table := ops.NewVar(ops.Ones(dev, ops.F32, 4))
	for steps, want := range map[int]error{4: nil, 5: ops.ErrIndex} {
		last, _ := ops.Scan(func(c, _ list) (list, list) {
			return list{c[0].Add(1), c[1].Add(table.Tensor().IndexSelect(0, c[0]))}, nil
		}, list{ops.Zeros(dev, ops.I64, 1), ops.Zeros(dev, ops.F32, 1)}, nil, ops.ScanLength(steps))
		for _, y := range (list{gradOfSum(last[1], table), last[1]}) {
			if err := ops.Eval(y); !errors.Is(err, want) {
				t.Errorf("%d steps gave %v, want %v", steps, err, want)
			}
		}
	}
}

func TestScanNamesTheFirstNaN(t *testing.T) {
	dev := scanDevice(t, cpu.New(), ops.NaNCheck()).Device()
	var line int
	run := func(xs ...float32) (y, x *ops.Tensor) {
		x = ops.FromSlice(dev, xs)
		last, _ := ops.Scan(func(c, x list) (list, list) {
			sum := c[0].Sin().Add(x[0])
			_, _, line, _ = runtime.Caller(0)
			return list{sum.Sqrt()}, nil
		}, list{ops.Zeros(dev, ops.F32)}, list{x})
		return last[0], x
	}
	testenv.Must(t, ops.Eval(gradOfSum(run(1, 2, 3))))
	y, _ := run(1, -5, 1)
	testenv.WantError(t, ops.Eval(y), fmt.Sprintf("scan_test.go:%d: ", line+1), "came from Sqrt")
	y, x := run(0, 1)
	testenv.WantError(t, ops.Eval(gradOfSum(y.Mul(0), x)), "the gradient of Sqrt")
}

func TestScanStaysWithinASmallBudget(t *testing.T) {
	rng := scanDevice(t, cpu.New(), ops.HistoryBudget(1<<20))
	w := ops.NewVar(rng.RandN(ops.F32, 2, 2).Mul(0.1))
	testenv.Must(t, ops.Eval(gradOfSum(elman(scanned, rng.RandN(ops.F32, 20000, 1, 2), w), w)))
}

func TestScanMistakes(t *testing.T) {
	dev := scanDevice(t, cpu.New()).Device()
	x, v := ops.Ones(dev, ops.F32, 3, 2), ops.NewVar(ops.Zeros(dev, ops.F32, 2))
	same := func(c, x list) (list, list) { return c, x }
	for want, f := range map[string]func(){
		"needs a body":           func() { ops.Scan(nil, list{x}, nil) },
		"a carry or an input":    func() { ops.Scan(same, nil, nil, ops.ScanLength(1)) },
		"is nil":                 func() { ops.Scan(same, list{nil}, list{x}) },
		"needs a ScanLength":     func() { ops.Scan(same, list{x}, nil) },
		"has 2 steps on axis 0":  func() { ops.Scan(same, nil, list{x, x.Transpose(0, 1)}) },
		"axis 2":                 func() { ops.Scan(same, nil, list{x}, ops.ScanAxis(2)) },
		"1 carries for 0":        func() { ops.Scan(func(_, x list) (list, list) { return x, nil }, nil, list{x}) },
		"the type of carry 0":    func() { ops.Scan(func(_, x list) (list, list) { return x, nil }, list{x}, list{x}) },
		"returned a nil":         func() { ops.Scan(func(_, _ list) (list, list) { return nil, list{nil} }, nil, list{x}) },
		"the body writes to Var": func() { ops.Scan(func(_, x list) (list, list) { return nil, list{v.Defer(x[0])} }, nil, list{x}) },
	} {
		testenv.WantError(t, ops.Try(f), "Scan", want)
	}
	count := ops.NewVar(ops.Zeros(dev, ops.F32))
	testenv.WantError(t, ops.Try(func() {
		ops.Scan(func(_, x list) (list, list) { return nil, list{x[0].After(count.Defer(count.Tensor().Add(1)))} }, nil, list{x})
	}), "the body writes to Var")
	var escaped *ops.Tensor
	ops.Scan(func(_, x list) (list, list) { escaped = x[0].Exp(); return nil, x }, nil, list{x})
	testenv.WantError(t, ops.Eval(escaped.Sum()), "body of a Scan")
	testenv.Must(t, v.Err())
}
