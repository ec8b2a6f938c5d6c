package nn_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

func TestAFailedLoadListsEverythingAndChangesNothing(t *testing.T) {
	rng := oracle.RNG(t)
	m, state := newTangle(rng), snapshot(t, newTangle(rng))
	before := snapshot(t, m)
	delete(state, "scale")
	delete(state, "count")
	state["extra"], state["more.weight"] = state["pair.1"], state["pair.1"]
	state["wte.weight"], state["pair.1"] = state["pair.1"], state["pair.1"].Cast(ops.I32)
	state["q_proj.weight"] = state["q_proj.weight"].Neg()

	var problems *nn.StateError
	if err := nn.LoadStateDict(m, state); !errors.As(err, &problems) {
		t.Fatalf("got %v", err)
	}
	got := slices.Concat(problems.Missing, problems.Unexpected, problems.Mismatched)
	want := []string{
		"scale", "count", "extra", "more.weight", "q_proj.weight differs from fc1.weight, to which it is tied",
		"wte.weight is f32[2] instead of f32[2 2]", "pair.1 is i32[2] instead of f32[2]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the problems are %q, want %q", got, want)
	}
	testenv.WantError(t, nn.LoadStateDict(m, state, nn.AllowMissing(), nn.AllowUnexpected()), "wte.weight")
	wantState(t, m, before, 0)
}

func TestAStateThatCannotBeReadChangesNothing(t *testing.T) {
	rng := oracle.RNG(t)
	all := map[string]any{"model": nn.NewLinear(rng, 2, 2), "rng": rng}
	other := snapshot(t, map[string]any{"model": nn.NewLinear(rng, 2, 2), "rng": ops.NewRNG(rng.Device(), 7)})
	before := snapshot(t, all)
	other["model.bias"].Free()
	if err := nn.LoadStateDict(all, other); !errors.Is(err, ops.ErrFreed) {
		t.Errorf("got %v", err)
	}
	wantState(t, all, before, 0)
}

func TestLoadTakesAnyFloatsAndOneOfTiedNames(t *testing.T) {
	rng := oracle.RNG(t)
	m, want, given := newTangle(rng), snapshot(t, newTangle(oracle.RNG(t))), nn.State{}
	for name, value := range want {
		given[name] = value.Cast(ops.BF16)
		want[name] = given[name].Cast(ops.F32)
	}
	delete(given, "fc1.weight")
	testenv.Must(t, nn.LoadStateDict(m, given))
	wantState(t, m, want, 0)
}

func TestAGeneratorResumes(t *testing.T) {
	rng := oracle.RNG(t)
	rng.SetState(ops.RNGState{Seed: 1<<64 - 3, Stream: 5})
	saved, want := snapshot(t, rng), rng.Rand(ops.F32, 4)
	other := ops.NewRNG(rng.Device(), 0)
	testenv.Must(t, nn.LoadStateDict(other, saved))
	oracle.Near(t, "the numbers", other.Rand(ops.F32, 4), want, 0)
}

func TestNothingInAMapIsLeftOutInSilence(t *testing.T) {
	rng, epoch, best := oracle.RNG(t), 3, 0.5
	all := map[string]any{"epoch": &epoch, "more": []any{&best, rng}}
	saved := snapshot(t, all)
	epoch, best = 0, 0
	if testenv.Must(t, nn.LoadStateDict(all, saved)); epoch != 3 || best != 0.5 || len(saved) != 3 {
		t.Errorf("%v gave back %v and %v", saved.Names(), epoch, best)
	}

	again := snapshot(t, saved)
	oracle.Is(t, "the copy", again["more.0"], 0, 0.5)
	again["more.0"].Free()
	oracle.Is(t, "the original", saved["more.0"], 0, 0.5)
	testenv.WantError(t, nn.LoadStateDict(saved, saved), "epoch", "load into a Var")

	for _, value := range []any{3, "text", new(int64), []float64{1}} {
		_, err := nn.StateDict(map[string]any{"rng": rng, "epoch": value})
		testenv.WantError(t, err, `"epoch"`, "*int")
	}
}
