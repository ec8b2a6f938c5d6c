package gemm

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// maxIndex bounds each size of a problem, so that indices fit 31 bits even where blocks overshoot.
const maxIndex = math.MaxInt32 - 1<<24

// A form is one way to state a kernel: problems, and the copies that they need.
type form struct {
	name          string
	problems      []*problem
	before, after []asm.Launch
	scratch       place // the first that the copies leave free
}

// A chooser returns the methods to try for a problem.
type chooser func(*problem, asm.Target) []method

// Generate returns the programs for a MatMul, a Conv, or a Fused with either as its head.
func Generate(kernel backend.Kernel, target asm.Target) ([]asm.Program, error) {
	return generate(kernel, target, shortlist)
}

func generate(kernel backend.Kernel, target asm.Target, choose chooser) ([]asm.Program, error) {
	kernel = spec.Unwrap(kernel)
	head, scratch := kernel, place{span: len(kernel.Operands())}
	fused, _ := kernel.(*backend.Fused)
	if fused != nil {
		if err := body.Check(fused.Tail); err != nil {
			return nil, err
		}
		head = fused.Head
	}
	var forms []form
	switch k := head.(type) {
	case *backend.MatMul:
		forms = []form{{problems: []*problem{{GEMM: igemm.MatMul(k)}}, scratch: scratch}}
	case *backend.Conv:
		var err error
		if forms, err = convForms(k, fused != nil, target, scratch); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("ptx: a GEMM of type %T: %w", head, errors.ErrUnsupported)
	}
	c := asm.Candidates{Target: target}
	for _, f := range forms {
		for _, p := range f.problems {
			p.fused = fused
			p.simplify()
			if max(p.Batch*p.M()*asm.CeilDiv(p.N(), 16), p.M(), p.Batch*p.N(), p.K()) > maxIndex {
				return nil, fmt.Errorf("ptx: %d GEMMs of %d×%d×%d are too large: %w", p.Batch, p.M(), p.N(), p.K(), errors.ErrUnsupported)
			}
		}
		// The deepest problem decides which methods are tried.
		deepest := slices.MaxFunc(f.problems, func(p, q *problem) int { return p.K() - q.K() })
		for _, m := range choose(deepest, target) {
			c.Add(f.name+kind(m), func() []asm.Program { return []asm.Program{f.program(m, target)} })
		}
	}
	return c.Programs, nil
}

// program fits a method to all problems.
func (f form) program(m method, target asm.Target) asm.Program {
	program := asm.Program{Name: f.name + m.String(), Scratch: f.scratch.offset, Launches: slices.Clone(f.before)}
	for _, p := range f.problems {
		part := fit(m, p, target).program(p, target, f.scratch)
		program.Scratch, program.Launches = max(program.Scratch, part.Scratch), append(program.Launches, part.Launches...)
	}
	program.Launches = append(program.Launches, f.after...)
	return program
}
