package nn

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// An update returns the next state, whose first tensor is the output, from the last and the projections
// of the input and of the last output.
type update func(input, recurrence *ops.Tensor, state []*ops.Tensor) []*ops.Tensor

func rnnUpdate(activation Layer) update {
	return func(input, recurrence *ops.Tensor, _ []*ops.Tensor) []*ops.Tensor {
		return []*ops.Tensor{activation.Forward(input.Add(recurrence))}
	}
}

func lstmUpdate(input, recurrence *ops.Tensor, state []*ops.Tensor) []*ops.Tensor {
	gates := input.Add(recurrence).Chunk(-1, 4) // input, forget, candidate, output
	c := gates[1].Sigmoid().Mul(state[1]).Add(gates[0].Sigmoid().Mul(gates[2].Tanh()))
	return []*ops.Tensor{gates[3].Sigmoid().Mul(c.Tanh()), c}
}

func gruUpdate(input, recurrence *ops.Tensor, state []*ops.Tensor) []*ops.Tensor {
	x, h := input.Chunk(-1, 3), recurrence.Chunk(-1, 3)
	reset, keep := x[0].Add(h[0]).Sigmoid(), x[1].Add(h[1]).Sigmoid()
	candidate := x[2].Add(reset.Mul(h[2])).Tanh()
	return []*ops.Tensor{candidate.Add(keep.Mul(state[0].Sub(candidate)))}
}

// apply takes one step, with the weights whose names have the given suffix. It multiplies in the mode's
// precision, and does the rest in at least F32.
func (u update) apply(weights map[string]*ops.Var, suffix string, mode Mode, x *ops.Tensor, state []*ops.Tensor) []*ops.Tensor {
	project := func(x *ops.Tensor, name string) *ops.Tensor {
		weight := mode.Cast(weights["weight_"+name])
		return wide(x.Cast(weight.DType()).Linear(weight, companion(weights["bias_"+name], weight)))
	}
	return u(project(x, "ih"+suffix), project(state[0], "hh"+suffix), state)
}

// addCell makes the weights of one cell, whose names get a suffix.
func (s *settings) addCell(weights map[string]*ops.Var, suffix string, rng *ops.RNG, gates, in, hidden int) {
	add := func(kind string, shape ...int) {
		weights[kind+suffix] = s.parameter(kind+suffix, uniform(rng, s.dtype, 1/math.Sqrt(float64(hidden)), shape...))
	}
	add("weight_ih", gates*hidden, in)
	if add("weight_hh", gates*hidden, hidden); !s.noBias {
		add("bias_ih", gates*hidden)
		add("bias_hh", gates*hidden)
	}
}

// cellInput returns x in the mode's precision, and checks it against the weight that it meets first.
func cellInput(op string, mode Mode, x *ops.Tensor, weight *ops.Var) *ops.Tensor {
	in := weight.Shape()[1]
	if x = mode.Cast(x); x.Size(-1) != in || mode.Precision == 0 && x.DType() != weight.DType() {
		panic(mistake(op, fmt.Sprintf("the input must have %d features, and the type of the weights", in), x))
	}
	return x
}

// firstState returns a state that was given with x, in the type that x is computed in. A nil tensor of it is zeros.
func firstState(op, layout string, x *ops.Tensor, shape []int, state []*ops.Tensor) []*ops.Tensor {
	for i, t := range state {
		if t == nil {
			t = ops.Zeros(x.Device(), x.DType(), shape...)
		} else if !slices.Equal(t.Shape(), shape) {
			panic(mistake(op, fmt.Sprintf("a state must be %s, which is %v", layout, shape), x, t))
		}
		state[i] = t.Cast(x.DType().Compute())
	}
	return state
}

// cell is what the cells have in common.
type cell struct {
	// Weights has "weight_ih", "weight_hh", "bias_ih" and "bias_hh".
	Weights map[string]*ops.Var `weft:",inline"`
	Mode    Mode
}

func newCell(s *settings, rng *ops.RNG, gates, in, hidden int) cell {
	c := cell{Weights: map[string]*ops.Var{}}
	s.addCell(c.Weights, "", rng, gates, in, hidden)
	return c
}

// step returns the next state. One that is nil is zeros.
func (c *cell) step(op string, u update, x *ops.Tensor, state ...*ops.Tensor) []*ops.Tensor {
	wantDim(op, x, 1, 2, "[batch, features] or [features]")
	x = cellInput(op, c.Mode, x, c.Weights["weight_ih"])
	shape := append(x.Shape()[:x.Dim()-1], c.Weights["weight_hh"].Shape()[1])
	return u.apply(c.Weights, "", c.Mode, x, firstState(op, "[batch, hidden]", x, shape, state))
}

// An RNNCell is one step of an [RNN], to call in a loop of your own or in the body of an [ops.Scan].
// Its map Weights has the Vars under PyTorch's names, such as "weight_ih".
type RNNCell struct {
	cell
	Activation Layer
}

// NewRNNCell returns an RNNCell. It takes [WithoutBias], and [WithActivation] for another than [Tanh].
func NewRNNCell(rng *ops.RNG, in, hidden int, options ...Option) *RNNCell {
	s := configureLayer("NewRNNCell", "WithoutBias WithActivation", settings{activation: Tanh}, options, in, hidden)
	return &RNNCell{newCell(s, rng, 1, in, hidden), s.activation}
}

// Forward is Step from a zero state.
func (r *RNNCell) Forward(x *ops.Tensor) *ops.Tensor { return r.Step(x, nil) }

// Step is [LSTMCell.Step] with one state.
func (r *RNNCell) Step(x, h *ops.Tensor) *ops.Tensor {
	return r.step("RNNCell", rnnUpdate(r.Activation), x, h)[0]
}

// An LSTMCell is one step of an [LSTM], laid out like an [RNNCell].
type LSTMCell struct{ cell }

// NewLSTMCell returns an LSTMCell. It takes [WithoutBias].
func NewLSTMCell(rng *ops.RNG, in, hidden int, options ...Option) *LSTMCell {
	return &LSTMCell{newCell(configureLayer("NewLSTMCell", "WithoutBias", settings{}, options, in, hidden), rng, 4, in, hidden)}
}

// Forward returns the first result of Step from zero states.
func (l *LSTMCell) Forward(x *ops.Tensor) *ops.Tensor {
	h, _ := l.Step(x, nil, nil)
	return h
}

// Step reads x [batch, in] in the states h and c, which are [batch, hidden] or nil for zeros, and returns the
// next states, which are at least F32. All three may also come without the batch.
func (l *LSTMCell) Step(x, h, c *ops.Tensor) (nextH, nextC *ops.Tensor) {
	next := l.step("LSTMCell", lstmUpdate, x, h, c)
	return next[0], next[1]
}

// A GRUCell is one step of a [GRU], laid out like an [RNNCell].
type GRUCell struct{ cell }

// NewGRUCell returns a GRUCell. It takes [WithoutBias].
func NewGRUCell(rng *ops.RNG, in, hidden int, options ...Option) *GRUCell {
	return &GRUCell{newCell(configureLayer("NewGRUCell", "WithoutBias", settings{}, options, in, hidden), rng, 3, in, hidden)}
}

// Forward is Step from a zero state.
func (g *GRUCell) Forward(x *ops.Tensor) *ops.Tensor { return g.Step(x, nil) }

// Step is [LSTMCell.Step] with one state.
func (g *GRUCell) Step(x, h *ops.Tensor) *ops.Tensor { return g.step("GRUCell", gruUpdate, x, h)[0] }
