package nn_test

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/ops"
)

// kernelsPerToken counts those of a forward and a backward pass that run once for each of y's tokens.
func kernelsPerToken(t *testing.T, model any, y tensor) (count int) {
	var weights []ops.Value
	for _, p := range nn.Parameters(model) {
		weights = append(weights, p.Var)
	}
	report, err := ops.Explain(y, autograd.Grad(y.Square().Sum(), weights...)...)
	testenv.Must(t, err)
	t.Log(report)
	for _, k := range report.Kernels {
		if k.Repeats == y.Size(1) {
			count++
		}
	}
	return count
}

func TestRecurrentLayersLaunchFewKernelsForAToken(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	x, zeros := evaluated(t, rng.RandN(ops.F32, 8, 11, 32)), ops.Zeros(dev, ops.F32, 8, 64)
	rnn, gru, lstm, cell := nn.NewRNN(rng, 32, 64), nn.NewGRU(rng, 32, 64), nn.NewLSTM(rng, 32, 64), nn.NewLSTMCell(rng, 32, 64)
	padded, _, _ := lstm.Run(x, nil, nil, nn.Lengths(1, 2, 3, 4, 5, 6, 7, 8))
	_, own := ops.Scan(func(state, x tensors) (next, y tensors) {
		h, c := cell.Step(x[0], state[0], state[1])
		return list(h, c), list(h)
	}, list(zeros, zeros), list(x), ops.ScanAxis(1))
	for name, c := range map[string]struct {
		model any
		y     tensor
		most  int
	}{
		"RNN": {rnn, rnn.Forward(x), 2}, "GRU": {gru, gru.Forward(x), 3}, "LSTM": {lstm, lstm.Forward(x), 3},
		"LSTM with lengths": {lstm, padded, 3}, "LSTM in bf16": {lstm, nn.Mixed(lstm, ops.BF16).Forward(x), 4},
		"LSTMCell in a Scan": {cell, own[0], 3},
	} {
		t.Run(name, func(t *testing.T) {
			if n := kernelsPerToken(t, c.model, c.y); n == 0 || n > c.most {
				t.Errorf("a token takes %d kernels, want at most %d", n, c.most)
			}
		})
	}
}

func TestRecurrentLayerWithoutTokens(t *testing.T) {
	rng := oracle.RNG(t)
	first := rng.RandN(ops.F32, 4, 5, 3)
	y, last := nn.NewGRU(rng, 2, 3, nn.Layers(2), nn.Bidirectional()).Run(rng.RandN(ops.F32, 5, 0, 2), first)
	if oracle.Near(t, "the state", last, first, 0); !slices.Equal(y.Shape(), []int{5, 0, 6}) {
		t.Errorf("the output is %v", y.Shape())
	}
}
