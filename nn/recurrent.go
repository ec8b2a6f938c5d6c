package nn

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// Bidirectional has each recurrent layer also run from the last token to the first, which doubles
// the width of its output.
func Bidirectional() Option {
	return named("Bidirectional", func(s *settings) { s.bidirectional = true })
}

// Lengths gives the number of tokens in each sequence of a padded batch. The padding then has no
// effect, and the outputs there are zero, as with PyTorch's packed sequences.
func Lengths(lengths ...int) Option {
	return named("Lengths", func(s *settings) { s.lengths = append([]int{}, lengths...) })
}

// recurrent is what the recurrent layers have in common.
type recurrent struct {
	// Weights has "weight_ih_l0", "weight_hh_l0", "bias_ih_l0" and "bias_hh_l0", and likewise for each
	// further layer, and with "_reverse" appended for the other direction.
	Weights map[string]*ops.Var `weft:",inline"`
	Dropout *Dropout            // between layers
	Mode    Mode

	hidden, layers, directions int
}

const recurrentOptions = "Layers Bidirectional WithDropout WithoutBias"

func newRecurrent(s *settings, rng *ops.RNG, gates, in, hidden int) recurrent {
	r := recurrent{Weights: map[string]*ops.Var{}, Dropout: NewDropout(rng, s.dropout), hidden: hidden, layers: s.layers, directions: 1}
	if s.bidirectional {
		r.directions = 2
	}
	for layer := range r.layers {
		for direction := range r.directions {
			s.addCell(r.Weights, suffix(layer, direction), rng, gates, in, hidden)
		}
		in = r.directions * hidden
	}
	return r
}

func suffix(layer, direction int) string {
	return fmt.Sprintf("_l%d%s", layer, [...]string{"", "_reverse"}[direction])
}

// run returns the last layer's outputs and the final states. A first state that is nil is zeros.
func (r *recurrent) run(op string, step update, x *ops.Tensor, first []*ops.Tensor, options []Option) (*ops.Tensor, []*ops.Tensor) {
	s := configure(op, "Lengths", settings{}, options)
	wantDim(op, x, 3, 3, "[batch, tokens, features]")
	x = cellInput(op, r.Mode, x, r.Weights["weight_ih_l0"])
	dtype := x.DType()
	first = firstState(op, "[layers·directions, batch, hidden]", x, []int{r.layers * r.directions, x.Size(0), r.hidden}, first)
	present := s.present(x)
	last := make([][]*ops.Tensor, len(first))
	for layer := range r.layers {
		if layer > 0 {
			x = r.Dropout.Forward(x)
		} else if present != nil {
			x = ops.Where(present, x, 0)
		}
		outputs := make([]*ops.Tensor, r.directions)
		for direction := range outputs {
			state := make([]*ops.Tensor, len(first))
			for i, t := range first {
				state[i] = t.Select(0, layer*r.directions+direction)
			}
			outputs[direction], state = r.scan(step, layer, direction, x, present, state)
			for i, t := range state {
				last[i] = append(last[i], t)
			}
		}
		x = ops.Concat(2, outputs...).Cast(dtype)
	}
	for i := range first {
		first[i] = ops.Stack(0, last[i]...)
	}
	return x, first
}

// present returns which tokens of x are not padding, as [batch, tokens, 1], or nil for all.
func (s *settings) present(x *ops.Tensor) *ops.Tensor {
	if s.lengths == nil {
		return nil
	}
	batch, tokens := x.Size(0), x.Size(1)
	s.Require(len(s.lengths) == batch && !slices.ContainsFunc(s.lengths, func(n int) bool { return n < 0 || n > tokens }),
		"the lengths %v must be %d numbers from 0 to %d", s.lengths, batch, tokens)
	return ops.Arange(x.Device(), ops.I64, 0, tokens, 1).Unsqueeze(1).Lt(ops.FromSlice(x.Device(), s.lengths, batch, 1, 1))
}

// scan runs one direction of one layer.
func (r *recurrent) scan(step update, layer, direction int, x, present *ops.Tensor, state []*ops.Tensor) (*ops.Tensor, []*ops.Tensor) {
	xs, options := []*ops.Tensor{x}, []ops.ScanOption{ops.ScanAxis(1)}
	if present != nil {
		xs = append(xs, present)
	}
	if direction == 1 {
		options = append(options, ops.ScanReverse())
	}
	state, ys := ops.Scan(func(state, token []*ops.Tensor) (next, y []*ops.Tensor) {
		next = step.apply(r.Weights, suffix(layer, direction), r.Mode, token[0], state)
		if present != nil {
			for i := range next {
				next[i] = ops.Where(token[1], next[i], state[i])
			}
		}
		return next, next[:1]
	}, state, xs, options...)
	if present != nil {
		return ops.Where(present, ys[0], 0), state
	}
	return ys[0], state
}

// An RNN is a stack of plain (Elman) recurrent layers, laid out like an [LSTM].
type RNN struct {
	recurrent
	Activation Layer
}

// NewRNN returns an RNN. It takes the options of [NewLSTM], and [WithActivation] for another than [Tanh].
func NewRNN(rng *ops.RNG, in, hidden int, options ...Option) *RNN {
	s := configureLayer("NewRNN", recurrentOptions+" WithActivation", settings{layers: 1, activation: Tanh}, options, in, hidden)
	return &RNN{newRecurrent(s, rng, 1, in, hidden), s.activation}
}

// Forward returns the outputs of Run from a zero state.
func (r *RNN) Forward(x *ops.Tensor) *ops.Tensor {
	y, _ := r.Run(x, nil)
	return y
}

// Run is [LSTM.Run] with one state.
func (r *RNN) Run(x, h *ops.Tensor, options ...Option) (y, hN *ops.Tensor) {
	y, last := r.run("RNN", rnnUpdate(r.Activation), x, []*ops.Tensor{h}, options)
	return y, last[0]
}

// An LSTM is a stack of long short-term memory layers. The batch is the first axis of its input.
// Its map Weights has the Vars under PyTorch's names, such as "weight_ih_l0".
type LSTM struct{ recurrent }

// NewLSTM returns an LSTM. It takes [Layers], [Bidirectional], [WithDropout] and [WithoutBias].
func NewLSTM(rng *ops.RNG, in, hidden int, options ...Option) *LSTM {
	s := configureLayer("NewLSTM", recurrentOptions, settings{layers: 1}, options, in, hidden)
	return &LSTM{newRecurrent(s, rng, 4, in, hidden)}
}

// Forward returns the outputs of Run from zero states.
func (l *LSTM) Forward(x *ops.Tensor) *ops.Tensor {
	y, _, _ := l.Run(x, nil, nil)
	return y
}

// Run reads x [batch, tokens, in] from the states h and c, which are [layers·directions, batch, hidden]
// or nil for zeros. It returns the outputs [batch, tokens, directions·hidden] and the final states,
// which are at least F32. It takes [Lengths].
func (l *LSTM) Run(x, h, c *ops.Tensor, options ...Option) (y, hN, cN *ops.Tensor) {
	y, last := l.run("LSTM", lstmUpdate, x, []*ops.Tensor{h, c}, options)
	return y, last[0], last[1]
}

// A GRU is a stack of gated recurrent layers, laid out like an [LSTM].
type GRU struct{ recurrent }

// NewGRU returns a GRU. It takes the options of [NewLSTM].
func NewGRU(rng *ops.RNG, in, hidden int, options ...Option) *GRU {
	s := configureLayer("NewGRU", recurrentOptions, settings{layers: 1}, options, in, hidden)
	return &GRU{newRecurrent(s, rng, 3, in, hidden)}
}

// Forward returns the outputs of Run from a zero state.
func (g *GRU) Forward(x *ops.Tensor) *ops.Tensor {
	y, _ := g.Run(x, nil)
	return y
}

// Run is [LSTM.Run] with one state.
func (g *GRU) Run(x, h *ops.Tensor, options ...Option) (y, hN *ops.Tensor) {
	y, last := g.run("GRU", gruUpdate, x, []*ops.Tensor{h}, options)
	return y, last[0]
}
