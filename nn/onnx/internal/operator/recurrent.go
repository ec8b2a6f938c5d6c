package operator

import (
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var recurrent = table{
	"RNN": {"xww|wxf", 2, func(a *Attributes) Kernel {
		return recurrenceOf(a, 1, 1, "Tanh").run(func(l *layer, x tensor, state []tensor) []tensor {
			return []tensor{l.gate(0, x.Add(state[0].Linear(l.r, l.rBias)))}
		})
	}, 0},
	"GRU":  {"xww|wxf", 2, gru, 0},
	"LSTM": {"xww|wxffw", 3, lstm, 0},
}

// A recurrence is what the recurrent operators share.
type recurrence struct {
	gates, states, hidden int
	direction             string
	batchFirst            bool
	clip                  float64
	activations           []func(tensor) tensor // of one direction, and then of the other
}

// A layer is one direction of a recurrence.
type layer struct {
	*recurrence
	r           tensor
	rBias       ops.Value
	peepholes   tensor
	activations []func(tensor) tensor
}

// gate applies one of the activations.
func (l *layer) gate(i int, x tensor) tensor {
	if l.clip > 0 {
		x = x.Clamp(-l.clip, l.clip)
	}
	return l.activations[i](x)
}

func recurrenceOf(a *Attributes, gates, states int, defaults ...string) *recurrence {
	r := &recurrence{
		gates: gates, states: states, hidden: a.int("hidden_size", 0), batchFirst: a.bool("layout", false), clip: a.float("clip", 0),
		direction: a.choice("direction", "forward", "reverse", "bidirectional"),
	}
	names := slices.Repeat(defaults, r.directions())
	if given := a.take("activations", wire.KindStrings); given != nil {
		a.check(len(given.Strings) >= len(names), "there are %d activations, and it takes %d", len(given.Strings), len(names))
		copy(names, given.Strings)
	}
	parameters := [2][]float64{a.floats("activation_alpha"), a.floats("activation_beta")}
	for _, name := range names {
		var f activation
		for known := range functions {
			if strings.EqualFold(known, name) {
				f = functions[known]
			}
		}
		if f.f == nil {
			a.refuse("the activation %q", name)
		}
		p := f.defaults
		for i := range f.names { // Each takes the next of those that it has a use for.
			if len(parameters[i]) > 0 {
				p[i], parameters[i] = parameters[i][0], parameters[i][1:]
			}
		}
		r.activations = append(r.activations, func(x tensor) tensor { return f.f(x, p[0], p[1]) })
	}
	return r
}

func (r *recurrence) directions() int {
	if r.direction == "bidirectional" {
		return 2
	}
	return 1
}

// A cell returns the next states, given the step's input times its weights, plus their bias.
type cell func(l *layer, x tensor, state []tensor) []tensor

func (r *recurrence) run(step cell) Kernel {
	return func(c *Call) {
		timeFirst := func(x tensor) tensor {
			if r.batchFirst {
				return x.Transpose(0, 1)
			}
			return x
		}
		x, hidden, directions := timeFirst(c.x(0)), c.x(2).Size(-1), r.directions()
		if want := []int{directions, r.gates * hidden, hidden}; x.Dim() != 3 || r.hidden != 0 && r.hidden != hidden || !slices.Equal(c.x(2).Shape(), want) {
			fail("the input must have three axes, and R be %v", want)
		}
		var ys []tensor
		lasts := make([][]tensor, r.states)
		for d := range directions {
			l := &layer{recurrence: r, r: c.x(2).Select(0, d), activations: r.activations[d*len(r.activations)/directions:]}
			var bias ops.Value
			if c.has(3) {
				both := c.x(3).Select(0, d).Reshape(2, -1)
				bias, l.rBias = both.Select(0, 0), both.Select(0, 1)
			}
			if c.has(7) {
				l.peepholes = c.x(7).Select(0, d)
			}
			state := repeat(ops.Zeros(c.Device(), x.DType(), x.Size(1), hidden), r.states)
			for i := range state {
				if c.has(5 + i) {
					state[i] = timeFirst(c.x(5+i)).Select(0, d)
				}
			}
			y, state := l.scan(step, x.Linear(c.x(1).Select(0, d), bias), state, c.x(4), d == 1 || r.direction == "reverse")
			ys = append(ys, y)
			for i, s := range state {
				lasts[i] = append(lasts[i], s)
			}
		}
		y := ops.Stack(1, ys...)
		if r.batchFirst {
			y = y.Permute(2, 0, 1, 3)
		}
		c.give(y)
		for _, last := range lasts {
			c.give(timeFirst(ops.Stack(0, last...)))
		}
	}
}

// scan runs the steps of x [time, batch, gates·hidden]. Past its length, a sequence keeps its state and gives zeros.
func (l *layer) scan(step cell, x tensor, state []tensor, lengths tensor, reverse bool) (y tensor, last []tensor) {
	xs := []tensor{x}
	if lengths != nil {
		xs = append(xs, positions(x, 0).Lt(along(lengths.Cast(ops.I64), 1, 3)))
	}
	body := func(state, x []tensor) (next, y []tensor) {
		if next = step(l, x[0], state); lengths == nil {
			return next, next[:1]
		}
		y = []tensor{ops.Where(x[1], next[0], 0)}
		for i := range next {
			next[i] = ops.Where(x[1], next[i], state[i])
		}
		return next, y
	}
	if x.Size(0) == 1 { // A model that streams takes one step at a time.
		for i := range xs {
			xs[i] = xs[i].Squeeze(0)
		}
		last, ys := body(state, xs)
		return ys[0].Unsqueeze(0), last
	}
	var options []ops.ScanOption
	if reverse {
		options = append(options, ops.ScanReverse())
	}
	last, ys := ops.Scan(body, state, xs, options...)
	return ys[0], last
}

func gru(a *Attributes) Kernel {
	resetLast := a.bool("linear_before_reset", false)
	return recurrenceOf(a, 3, 1, "Sigmoid", "Tanh").run(func(l *layer, x tensor, state []tensor) []tensor {
		h, n := state[0], state[0].Size(1)
		project := func(h tensor, first, gates int) tensor {
			var bias ops.Value
			if l.rBias != nil {
				bias = l.rBias.Tensor().Narrow(0, first*n, gates*n)
			}
			return h.Linear(l.r.Narrow(0, first*n, gates*n), bias)
		}
		gates := l.gate(0, x.Narrow(1, 0, 2*n).Add(project(h, 0, 2)))
		update, reset := gates.Narrow(1, 0, n), gates.Narrow(1, n, n)
		var past tensor
		if resetLast {
			past = project(h, 2, 1).Mul(reset)
		} else {
			past = project(h.Mul(reset), 2, 1)
		}
		fresh := l.gate(1, x.Narrow(1, 2*n, n).Add(past))
		return []tensor{fresh.Add(update.Mul(h.Sub(fresh)))}
	})
}

func lstm(a *Attributes) Kernel {
	const input, output, forget, candidate = 0, 1, 2, 3
	coupled := a.bool("input_forget", false)
	return recurrenceOf(a, 4, 2, "Sigmoid", "Tanh", "Tanh").run(func(l *layer, x tensor, state []tensor) []tensor {
		sums := x.Add(state[0].Linear(l.r, l.rBias)).Chunk(1, 4)
		gate := func(which int, c tensor) tensor {
			if l.peepholes == nil {
				return l.gate(0, sums[which])
			}
			return l.gate(0, sums[which].Add(c.Mul(l.peepholes.Reshape(3, -1).Select(0, which))))
		}
		i, f := gate(input, state[1]), gate(forget, state[1])
		if coupled {
			f = i.RSub(1)
		}
		c := f.Mul(state[1]).Add(i.Mul(l.gate(1, sums[candidate])))
		return []tensor{gate(output, c).Mul(l.activations[2](c)), c}
	})
}
