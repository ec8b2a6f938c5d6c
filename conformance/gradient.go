package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/diff/fd"

	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// probedElements bounds the elements of each input that finite differences move.
const probedElements = 12

// tryGradient compares the operation's gradient with finite differences, both in F64 on the target.
// Every third case does so for the gradient of the gradient.
func (r row) tryGradient(b *bench, c trial) error {
	write := func(g *gen) {
		g.dtype = ops.F64
		ys, wrt := r.draw(g), g.floatInputs()
		ys = slices.DeleteFunc(slices.Clone(ys), func(y tensor) bool { return y.DType != ops.F64 })
		if len(ys) == 0 || len(wrt) == 0 {
			return
		}
		loss := g.loss(ys)
		if c.index%3 == 2 {
			loss = g.loss(g.differentiate(loss, wrt))
		}
		g.read(loss, false)
		for _, grad := range g.differentiate(loss, wrt) {
			g.read(grad, false)
		}
	}
	b.probe.Guard = false
	return b.search(c, style{sizes: tinySizes, limit: 24}, write, b.differentiates)
}

// differentiates checks a program that reads a loss and then gradients of it by inputs.
func (b *bench) differentiates(p program.Program) error {
	outputs, err := b.target.Run(p)
	if err != nil || len(outputs) < 2 {
		return err
	}
	reads := slices.IndexFunc(p.Statements, func(s program.Statement) bool { return s.Read })
	last := p.Statements[reads+1]
	if last.Read || last.Input != nil || last.Args[0] != p.Statements[reads].Args[0] {
		return nil // Pruning has taken the program apart.
	}
	forward := program.Program{Statements: p.Statements[:reads+1], Rounds: 1}.Live()
	for _, grad := range outputs[1:] {
		i := slices.IndexFunc(last.Results, func(r tensor) bool { return r.Ref == grad.Ref })
		if i < 0 || math.IsNaN(outputs[0].Float(0)) {
			continue
		}
		if err := b.compareSlopes(forward, last.Args[1+i].(program.Ref), grad, outputs[0].Float(0)); err != nil {
			return err
		}
	}
	return nil
}

// compareSlopes checks some elements of the gradient, by one input, of the loss that forward reads.
func (b *bench) compareSlopes(forward program.Program, input program.Ref, grad program.Output, loss float64) (err error) {
	at := slices.IndexFunc(forward.Statements, func(s program.Statement) bool { return s.Input != nil && s.Results[0].Ref == input })
	var data []byte
	if at >= 0 { // Otherwise the loss does not depend on it.
		data = slices.Clone(forward.Statements[at].Input.Data(0))
		forward.Statements = slices.Clone(forward.Statements)
		forward.Statements[at].Input = &program.Input{Data: func(int) []byte { return data }}
	}
	slope := func(i int, step float64) float64 {
		if at < 0 {
			return 0
		}
		x := scalar.Load(ops.F64, data[8*i:])
		defer scalar.Store(ops.F64, data[8*i:], x)
		return fd.Derivative(func(x float64) float64 {
			scalar.Store(ops.F64, data[8*i:], math.Float64bits(x))
			outputs, runErr := b.target.Run(forward)
			if runErr != nil {
				err = runErr
				return math.NaN()
			}
			return outputs[0].Float(0)
		}, math.Float64frombits(x), &fd.Settings{Formula: fd.Central, Step: step})
	}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(grad.Len())[:min(grad.Len(), probedElements)] {
		got, want := grad.Float(i), 0.0
		// A step can straddle a kink, so a shorter one gets a say, with more room for rounding.
		agrees := func(step float64) bool {
			want = slope(i, step)
			return math.Abs(got-want) <= 1e-6*(1+math.Abs(want))+1e-14*(10+math.Abs(loss))/step
		}
		if !agrees(1e-6) && !agrees(1e-8) && err == nil {
			return fmt.Errorf("element %d of %v, the gradient by %v, is %v, but finite differences give %v", i, grad.Ref, input, got, want)
		}
	}
	return err
}
