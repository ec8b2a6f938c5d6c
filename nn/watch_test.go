package nn_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

type watchedBody struct {
	Layers nn.Sequence
}

type watchedNet struct {
	watchedBody
	Heads map[string]*nn.Linear
}

func (n *watchedNet) Forward(x *ops.Tensor) *ops.Tensor {
	return n.Heads["main"].Forward(n.Layers.Forward(x))
}

func TestWatchSeesOutputsAndGradients(t *testing.T) {
	rng := oracle.RNG(t)
	first, head := nn.NewLinear(rng, 2, 3), nn.NewLinear(rng, 3, 1)
	model := &watchedNet{watchedBody{nn.Sequential(first, nn.Func((*ops.Tensor).Tanh))}, map[string]*nn.Linear{"main": head}}
	var seen []*ops.Tensor
	keep := func(y *ops.Tensor) *ops.Tensor {
		seen = append(seen, y)
		return y
	}
	view := nn.Watch(nn.Watch(nn.Watch(model, "layers.1", keep), "layers.0", keep), "heads.main", (*ops.Tensor).Neg)
	x := rng.RandN(ops.F32, 1, 2)
	y, plain := nn.Eval(nn.Watch(view, "heads.main", keep)).Forward(x), model.Forward(x)
	if len(seen) != 3 {
		t.Fatalf("%d outputs were seen, want 3", len(seen))
	}
	oracle.Near(t, "the first output", seen[0], first.Forward(x), 1e-6)
	oracle.Near(t, "the second", seen[1], first.Forward(x).Tanh(), 1e-6)
	oracle.Near(t, "the replaced output", seen[2], plain.Neg(), 1e-6)
	oracle.Near(t, "the gradient by the second", autograd.Grad(y, seen[1])[0], head.Weight.Tensor().Neg(), 1e-6)

	names := func(m *watchedNet) []string {
		state, err := nn.StateDict(m)
		testenv.Must(t, err)
		return slices.Sorted(maps.Keys(state))
	}
	if !slices.Equal(names(view), names(model)) {
		t.Errorf("the view has the names %v", names(view))
	}
	for _, name := range []string{"layers", "layers.2", "layers.0.weight", "heads.other", ""} {
		if ops.Try(func() { nn.Watch(model, name, keep) }) == nil {
			t.Errorf("%q can be watched", name)
		}
	}
}

func TestEachListedLayerCanBeWatched(t *testing.T) {
	rng := oracle.RNG(t)
	dev := rng.Device()
	for i, layer := range []nn.Layer{
		nn.NewEmbedding(rng, 2, 2), nn.NewConv1d(rng, 2, 2, 1), nn.NewLayerNorm(dev, 2), nn.NewRMSNorm(dev, 2),
		nn.NewGroupNorm(dev, 1, 2), nn.NewBatchNorm1d(dev, 2), nn.Eval(nn.NewBatchNorm1d(dev, 2)),
	} {
		x := ops.Ones(dev, ops.F32, 2, 2, 2)
		if i == 0 {
			x = x.Cast(ops.I32)
		}
		if nn.Watch(layer, "", func(*ops.Tensor) *ops.Tensor { return x }).Forward(x) != x {
			t.Errorf("a %T did not call the function", layer)
		}
	}
}
