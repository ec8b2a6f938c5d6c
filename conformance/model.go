package conformance

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

// A modeller writes a step that trains a small network. The compiler has rewrites for the patterns
// of real models, which a random graph would seldom hit upon.
type modeller struct {
	weaver
	master       ops.DType // of the parameters, which are cast to the theme
	vars, values []tensor  // each parameter, and its value in this step
}

func drawModel(g *gen) {
	m := &modeller{weaver: newWeaver(g)}
	g.data, m.master = smooth, pick(g, m.theme, m.theme.Compute())
	logits := pick(g, m.transformer, m.transformer, m.convolutional)()
	last := len(logits.Shape) - 1
	loss := m.do(method.Mean, m.do(method.CrossEntropy, logits, m.input(ops.I64, below(logits.Shape[last]), logits.Shape[:last]...)))

	var assignments program.Assignments
	grads, rate, momentum := m.differentiate(loss, m.values), m.number(m.master, domain{lo: 0.01, hi: 0.1, strict: true}), m.oneIn(2)
	watched := slices.Clone(m.vars)
	for i, step := range grads {
		if momentum {
			velocity := m.variable(step.Shape, 0.01, apply(ops.WithoutPrevious))
			step = m.do(method.Add, m.do(method.Mul, m.do((*ops.Var).Tensor, velocity), 0.5), step)
			assignments, watched = append(assignments, [2]program.Ref{velocity.Ref, step.Ref}), append(watched, velocity)
		}
		assignments = append(assignments, [2]program.Ref{m.vars[i].Ref, m.do(method.Sub, m.values[i], m.do(method.Mul, step, rate)).Ref})
	}
	results := []tensor{loss}
	if !momentum { // A gradient shows a fault better than the parameter that it moves a little.
		results = append(results, grads...)
	}
	m.effect(ops.Update, assignments, results)
	for _, x := range slices.Concat(results, watched) {
		m.read(x, false)
	}
}

// variable makes a Var whose elements start within bound of zero.
func (m *modeller) variable(shape []int, bound float64, options ...any) tensor {
	start := m.input(m.master, domain{lo: -bound, hi: bound}, shape...)
	m.last().Once = true
	v := m.do(ops.NewVar, start, options)
	m.last().Once = true
	return v
}

// parameter returns a new parameter's value. Its first axis counts its outputs.
func (m *modeller) parameter(shape ...int) tensor {
	v := m.variable(shape, 1.5/math.Sqrt(float64(graph.Size(shape[1:]))))
	value := m.do((*ops.Var).Tensor, v)
	m.vars, m.values = append(m.vars, v), append(m.values, value)
	return m.do(method.Cast, value, m.theme)
}

func (m *modeller) linear(x tensor, out int) tensor {
	var bias any
	if m.oneIn(2) {
		bias = m.parameter(out)
	}
	return m.do(method.Linear, x, m.parameter(out, x.Shape[len(x.Shape)-1]), bias)
}

func (m *modeller) activate(x tensor) tensor {
	return m.do(pick[any](m.gen, method.ReLU, method.GELUTanh, method.SiLU, method.SquaredReLU), x)
}

func (m *modeller) norm(x tensor) tensor {
	width := x.Shape[len(x.Shape)-1]
	if m.oneIn(2) {
		return m.do(method.RMSNorm, x, 1, m.parameter(width), 1e-2)
	}
	return m.do(method.LayerNorm, x, 1, m.parameter(width), m.parameter(width), 1e-2)
}

func (m *modeller) transformer() tensor {
	batch, length, vocabulary, width := m.between(1, 2), pick(m.gen, 1, 5, 8), pick(m.gen, 7, 16), pick(m.gen, 8, 12, 16)
	batch, length = batch+m.stretch, length+3*m.stretch
	embedding := m.parameter(vocabulary, width)
	x := m.do(method.Embedding, m.input(ops.I32, below(vocabulary), batch, length), embedding)
	if m.oneIn(2) {
		x = m.do(method.Add, x, m.do(method.Narrow, m.parameter(length+2, width), 0, 0, length))
	}
	x = m.do(method.Add, x, m.linear(m.selfAttention(m.norm(x)), width))
	if m.oneIn(2) {
		hidden := m.linear(m.norm(x), 2*width)
		if halves := m.emit(apply(method.Chunk, hidden.Ref, -1, 2)); m.oneIn(2) {
			hidden = m.do(method.Mul, m.activate(halves[0]), halves[1])
		} else {
			hidden = m.do(method.Dropout, m.activate(hidden), m.rng(), pick(m.gen, 0, 0.25))
		}
		x = m.do(method.Add, x, m.linear(hidden, width))
	}
	if m.oneIn(2) {
		return m.linear(x, vocabulary)
	}
	return m.do(method.Linear, m.norm(x), embedding, nil)
}

// selfAttention cuts queries, keys and values from one projection of x [batch, length, width].
func (m *modeller) selfAttention(x tensor) tensor {
	batch, length, groups, dim := x.Shape[0], x.Shape[1], m.between(1, 2), pick(m.gen, 4, 8, 32)
	heads := groups * m.between(1, 2)
	all := m.linear(x, (heads+2*groups)*dim)
	var parts []tensor
	if heads == groups && m.oneIn(2) {
		stacked := m.do(method.Permute, m.do(method.Reshape, all, batch, length, 3, heads, dim), 2, 0, 3, 1, 4)
		parts = slices.Clone(m.emit(apply(method.Unbind, stacked.Ref, 0)))
	} else {
		for _, part := range m.emit(apply(method.SplitSizes, all.Ref, -1, heads*dim, groups*dim, groups*dim)) {
			parts = append(parts, m.do(method.Transpose, m.do(method.Reshape, part, batch, length, -1, dim), 1, 2))
		}
	}
	if m.oneIn(4) { // rotary positions
		cos, sin := m.input(m.theme, fractions, length, dim), m.input(m.theme, fractions, length, dim)
		for i, part := range parts[:2] {
			halves := m.emit(apply(method.Chunk, part.Ref, -1, 2))
			turned := m.do(ops.Concat, -1, m.do(method.Neg, halves[1]), halves[0])
			parts[i] = m.do(method.Add, m.do(method.Mul, part, cos), m.do(method.Mul, turned, sin))
		}
	}
	y := m.do(method.Attention, parts, m.maybe(apply(ops.Causal)))
	return m.do(method.Reshape, m.do(method.Transpose, y, 1, 2), batch, length, -1)
}

func (m *modeller) convolutional() tensor {
	x := m.input(m.theme, reals, m.between(2, 3)+m.stretch, pick(m.gen, 1, 3), 4+m.stretch, pick(m.gen, 4, 6)+2*m.stretch)
	channels := pick(m.gen, 3, 8)
	if x = m.activate(m.convolve(x, channels, m.between(1, 2))); m.oneIn(2) {
		x = m.activate(m.do(method.Add, m.convolve(x, channels, 1), x))
	}
	switch pick(m.gen, "max", "mean", "none") {
	case "max":
		x = m.do(method.MaxPool2d, x, [2]int{2, 2})
	case "mean":
		x = m.do(method.Mean, x, 2, 3)
	}
	return m.linear(m.do(method.Flatten, x, 1, -1), 5)
}

// convolve is a convolution with a bias or a batch norm.
func (m *modeller) convolve(x tensor, out, stride int) tensor {
	weight, options := m.parameter(out, x.Shape[1], 3, 3), args(apply(ops.Stride, stride), apply(ops.Padding, 1))
	if m.oneIn(2) {
		return m.do(method.Conv2d, x, weight, m.parameter(out), options)
	}
	y := m.do(method.Cast, m.do(method.Standardize, m.do(method.Conv2d, x, weight, nil, options), 1e-2, 0, 2, 3), m.theme)
	return m.do(method.Add, m.do(method.Mul, y, m.parameter(out, 1, 1)), m.parameter(out, 1, 1))
}
