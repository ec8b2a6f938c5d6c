package optim_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

const tableRows = 200

func newTable(dev *ops.Device) *ops.Var {
	return ops.NewVar(ops.Arange(dev, ops.F32, 0, 2*tableRows, 1).Sin().Reshape(tableRows, 2))
}

// lookUp is the loss of oracle.py's function of that name. Rows repeat within a lookup and between the two.
func lookUp(table *ops.Var, step int) *ops.Tensor {
	dev := table.Device()
	first := ops.FromSlice(dev, []int32{int32(step), 7, 199, 7, int32(3 * step)}[:3+step%3]).Embedding(table)
	second := ops.FromSlice(dev, []int{7, 20 + step%2}).Embedding(table)
	return first.MatMul(second.Transpose(0, 1)).Sub(1).Square().Sum()
}

var sparseRecipes = map[string]recipe{
	"sparse SGD":     {optim.NewSGD, 0.05, nil},
	"sparse Adagrad": {optim.NewAdagrad, 0.1, nil},
	"SparseAdam":     {optim.NewSparseAdam, 0.1, with(optim.Betas(0.8, 0.9), optim.Epsilon(0.01))},
}

func TestSparseUpdatesAgainstPyTorch(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, r := range sparseRecipes {
		// Clipping, even to a limit that is never met, makes the update dense.
		for _, options := range [][]optim.Option{nil, with(optim.ClipValue(1e9))} {
			table := newTable(dev)
			opt := r.optimizer(table, options...)
			for step := range 8 {
				testenv.Must(t, opt.Minimize(lookUp(table, step)))
			}
			oracle.Near(t, name, table, oracle.Part(t, dev, name, "out")["0"], 2e-6)
		}
	}
}

func TestOptionsThatMoveEveryRowStillDo(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for _, option := range with(optim.Momentum(0.9), optim.L1(0.1), optim.L2(0.1), optim.DecoupledDecay(0.1), optim.ClampWeights(-0.5, 0.5), optim.Lookahead(2, 0.5)) {
		table, dense := newTable(dev), newTable(dev)
		a, b := optim.NewSGD(table, 0.01, option), optim.NewSGD(dense, 0.01, option, optim.ClipValue(1e9))
		for step := range 3 {
			testenv.Must(t, errors.Join(a.Minimize(lookUp(table, step)), b.Minimize(lookUp(dense, step))))
		}
		oracle.Near(t, "the table", table, dense, 1e-6)
	}
}

func TestSparseUpdatesTouchOnlyTheirRows(t *testing.T) {
	dev := oracle.RNG(t).Device()
	for name, r := range sparseRecipes {
		table := newTable(dev)
		opt := r.optimizer(table)
		step := func() error { return opt.Minimize(lookUp(table, 1)) }
		testenv.Must(t, errors.Join(step(), step()))
		reports, err := dev.Profile(step)
		testenv.Must(t, err)
		for _, report := range reports {
			for _, k := range report.Kernels {
				if _, isLoop := k.Kernel.(*backend.Loop); isLoop && slices.ContainsFunc(spec.Arrays(k.Kernel), func(a spec.Array) bool { return a.Len() >= tableRows }) {
					t.Errorf("%s goes over the whole table: %v", name, k)
				}
			}
		}
	}
}

// A temporary of a step is computed again from the table's previous version, which is patched and not copied.
func TestSparseUpdatesKeepThePreviousTable(t *testing.T) {
	dev := oracle.RNG(t).Device()
	table := newTable(dev)
	opt := optim.NewSGD(table, 0.05)
	for step := range 9 {
		switch step {
		case 3:
			testenv.Must(t, table.Assign(table.Tensor().Mul(0.5)))
		case 6:
			bad := ops.FromSlice(dev, []int{1, tableRows}).Embedding(table).Sum()
			if err := errors.Join(opt.Minimize(bad), opt.Err()); !errors.Is(err, ops.ErrIndex) {
				t.Errorf("got %v, want an ErrIndex", err)
			}
		}
		before, temporary := oracle.Values(t, table), table.Tensor().Neg()
		testenv.Must(t, opt.Minimize(lookUp(table, step), temporary.Sum()))
		oracle.Is(t, "the previous table", temporary.Neg(), 0, before...)
	}
}
