package nn_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func names(model any) (all []string) {
	for _, p := range nn.Parameters(model) {
		all = append(all, p.Name)
	}
	return all
}

func snapshot(t *testing.T, x any) nn.State {
	t.Helper()
	state, err := nn.StateDict(x)
	testenv.Must(t, err)
	return state
}

func wantState(t *testing.T, x any, want nn.State, tolerance float64) {
	t.Helper()
	got := snapshot(t, x)
	if !slices.Equal(got.Names(), want.Names()) {
		t.Fatalf("the state has %v, want %v", got.Names(), want.Names())
	}
	for name := range want {
		oracle.Near(t, name, got[name], want[name], tolerance)
	}
}

type base struct{ Scale *ops.Var }

// A tangle holds its parameters in every way that a model can.
type tangle struct {
	base
	LMHead, FC1, QProj *nn.Linear
	Renamed            nn.Linear `weft:"wte"`
	Heads              map[string]nn.Layer
	Pair               [2]*ops.Var
	Nested             [][]any
	Flat               nn.Sequence `weft:",inline"`
	Count              *ops.Var    `weft:",buffer"`
	Table              *ops.Tensor
	Absent             *nn.Linear
	Other              *nn.Linear `weft:"-"`
	Self               *tangle

	logger *slog.Logger
	rng    *ops.RNG
}

func newTangle(rng *ops.RNG) *tangle {
	linear := func() *nn.Linear { return nn.NewLinear(rng, 2, 2, nn.WithoutBias()) }
	vector := func() *ops.Var { return ops.NewVar(rng.RandN(ops.F32, 2)) }
	m := &tangle{
		base: base{vector()}, LMHead: linear(), FC1: linear(), Renamed: *linear(),
		Heads: map[string]nn.Layer{"value": linear(), "policy": linear(), "none": nil},
		Pair:  [2]*ops.Var{1: vector()}, Nested: [][]any{{3, "text", *linear()}},
		Flat: nn.Sequential(nn.NewDropout(rng, 0.5), linear()), Count: vector(), Table: rng.RandN(ops.F32, 2), Other: linear(),
		logger: slog.Default(), rng: rng,
	}
	m.QProj, m.Self = &nn.Linear{Weight: m.FC1.Weight}, m
	return m
}

func TestDiscovery(t *testing.T) {
	m := newTangle(oracle.RNG(t))
	want := []string{"scale", "lm_head.weight", "fc1.weight", "wte.weight", "heads.policy.weight", "heads.value.weight", "pair.1", "nested.0.2.weight", "1.weight"}
	if got := names(m); !slices.Equal(got, want) {
		t.Errorf("the parameters are %v, want %v", got, want)
	}
	if got := names(nn.Parameters(m)[2:]); !slices.Equal(got, want[2:]) {
		t.Errorf("a list of parameters has the names %v", got)
	}
	want = append(want, "count", "q_proj.weight")
	if got := snapshot(t, m).Names(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the state has %v", got)
	}
}

func TestUnreachableLayersAreRefused(t *testing.T) {
	type hidden struct {
		Seen   *nn.Linear
		secret any
	}
	rng := oracle.RNG(t)
	layer := nn.NewLinear(rng, 1, 1)
	for _, secret := range []any{layer.Weight, *layer, map[int][]nn.Layer{0: {layer}}, nn.NewDropout(rng, 0.1), nn.NewLSTM(rng, 1, 1)} {
		m := hidden{nn.NewLinear(rng, 1, 1), secret}
		for _, use := range []func(){func() { optim.NewSGD(m, 1) }, func() { nn.Eval(&m) }, func() { snapshot(t, m) }} {
			testenv.WantError(t, ops.Try(use), "hidden.secret is unexported")
		}
	}
}

func TestViewsShareVarsAndNotModes(t *testing.T) {
	m := newTangle(oracle.RNG(t))
	view := nn.Mixed(nn.Eval(m), ops.BF16)
	same := func(a, b nn.Parameter) bool { return a.Name == b.Name && a.Var == b.Var }
	if !slices.EqualFunc(nn.Parameters(view), nn.Parameters(m), same) || view.Self != view || view.Other != m.Other || view.rng != m.rng {
		t.Errorf("the view is %+v of %+v", view, m)
	}
	for model, want := range map[*tangle]nn.Mode{m: {}, view: {Eval: true, Precision: ops.BF16}, nn.Train(view): {Precision: ops.BF16}} {
		modes := nn.Modes(model)
		for name, mode := range modes {
			if mode != want || len(modes) != 9 {
				t.Errorf("%s, one of %d, has %+v, want %+v", name, len(modes), mode, want)
			}
		}
	}
}

func TestCloneCopyAndBlend(t *testing.T) {
	rng := oracle.RNG(t)
	m := newTangle(rng)
	first := snapshot(t, m)
	clone, err := nn.Clone(m)
	testenv.Must(t, err)
	if clone.QProj.Weight != clone.FC1.Weight || clone.FC1.Weight == m.FC1.Weight {
		t.Error("the clone is not tied to itself alone")
	}
	other := newTangle(rng)
	testenv.Must(t, nn.Copy(m, other))
	second := snapshot(t, other)
	wantState(t, m, second, 0)
	wantState(t, clone, first, 0)

	testenv.Must(t, nn.Blend(clone, m, 0.25))
	for name := range first {
		first[name] = first[name].Mul(0.75).Add(second[name].Mul(0.25))
	}
	first["count"] = second["count"]
	wantState(t, clone, first, 1e-6)

	err = nn.Copy(nn.NewLinear(rng, 2, 3), map[string]*ops.Var{"weight": m.Scale, "gain": m.Scale})
	testenv.WantError(t, err, "missing: bias", "unexpected: gain", "weight is [2] instead of [3 2]")
	nn.Free(m)
	if _, err := nn.Clone(m); err == nil {
		t.Error("a freed model was cloned")
	}
}

func TestCloneToAnotherDeviceAndType(t *testing.T) {
	rng, there := oracle.RNG(t), oracle.RNG(t).Device()
	m := nn.Sequential(nn.NewLinear(rng, 3, 4), nn.NewBatchNorm1d(rng.Device(), 4), nn.NewDropout(rng, 0.5))
	x := rng.RandN(ops.F32, 5, 3)
	clone, err := nn.Clone(m, nn.On(there), nn.WithDType(ops.F64))
	testenv.Must(t, err)
	oracle.Near(t, "the output", clone.Forward(x.To(there).Cast(ops.F64)), m.Forward(x), 1e-5)
	wantState(t, clone, snapshot(t, m), 1e-6)
}

func TestListsOfParametersKeepTheirNamesApart(t *testing.T) {
	rng := oracle.RNG(t)
	a, b := nn.Parameters(nn.NewLinear(rng, 1, 1)), nn.Parameters(nn.NewLinear(rng, 1, 1))
	for want, model := range map[string]any{
		"weight bias 2.weight 3.bias":     slices.Concat(a, b),
		"a.weight a.bias b.weight b.bias": map[string]any{"a": a, "b": b},
	} {
		if got := strings.Join(names(model), " "); got != want {
			t.Errorf("the names are %s, want %s", got, want)
		}
		if state := snapshot(t, optim.NewAdam(model, 1)); len(state) != 2+4*3 {
			t.Errorf("the optimiser saves only %v", state.Names())
		}
	}
	_, err := nn.StateDict(optim.NewAdam(struct {
		*nn.Linear
		*nn.LayerNorm
	}{nn.NewLinear(rng, 1, 1), nn.NewLayerNorm(rng.Device(), 1)}, 1))
	testenv.WantError(t, err, `two of the optimiser's parameters have the name "weight"`)
}

func TestCloneMovesAModelsDevice(t *testing.T) {
	here, there := oracle.RNG(t).Device(), oracle.RNG(t).Device()
	clone, err := nn.Clone(struct{ Device *ops.Device }{here}, nn.On(there))
	if testenv.Must(t, err); clone.Device != there {
		t.Error("the clone makes its constants on the old device")
	}
}

func TestFreeOfAnOptimizerLeavesItsModel(t *testing.T) {
	p := ops.NewVar(ops.Ones(oracle.RNG(t).Device(), ops.F32))
	opt := optim.NewAdam(p, 1)
	nn.Free(opt)
	testenv.WantError(t, opt.Minimize(p.Tensor()), "after Free")
	oracle.Is(t, "the weight", p, 0, 1)
}
