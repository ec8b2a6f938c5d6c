// Package attention generates [backend.ExtendedAttention] and its gradient as kernels that never store the
// scores. It imports only backend, spec, asm, body and libm.
//
// The algorithm is written once, in flash.go and gradient.go, over an engine that multiplies tiles
// (FMA, mma.sync or wgmma) and a feed that brings them in (cp.async or TMA).
// A few queries against many keys divide those among blocks, in decode.go and split.go. Types, head
// sizes, the size of a group, the kind of mask and which options there are make the source; all other
// sizes and all strides are parameters.
package attention

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

const (
	maxDim  = 256
	maxGrid = 1<<16 - 1 // blocks on the second and third axes

	// maxRows keeps the tiles of a head within maxGrid, under every plan.
	maxRows  = 16 * maxGrid
	maxHeads = 1 << 28 // of all batches
)

// A problem is a kernel and the device for it. A forward kernel has only op.ExtendedAttention.
type problem struct {
	op     *backend.ExtendedAttentionGrad
	target asm.Target

	contrary bool // whether to choose tiles as if it did not fill the device when it does, and the other way round
}

func (p problem) function(name string) *function { return newFunction(p.op, p.target, name) }

// Forward returns the programs for a kernel that has no DOut, the best guess first.
func Forward(op *backend.ExtendedAttentionGrad, target asm.Target) ([]asm.Program, error) {
	p := problem{op: op, target: target}
	if err := p.check(); err != nil {
		return nil, err
	}
	if p.splitsKeys() && !op.Pages.Present() {
		p := p.stacked()
		if program, err := p.firstFitting(generators([]plan{p.splitPlan()}, p.split)); err == nil {
			return program, nil
		}
	}
	var programs []asm.Program
	if short := op.Keys == op.Queries && !op.Pages.Present() && op.Batch*op.Heads <= target.Multiprocessors; !short || !asm.SizesVary(target) { // A short text shares the code of longer ones.
		for _, plan := range p.decodePlans() {
			programs = append(programs, p.decode(plan))
		}
	}
	if len(programs) > 0 && (op.Queries <= alwaysDecode || op.Pages.Present()) {
		return programs, nil
	}
	program, err := p.tiled(func(p problem) []func() asm.Program {
		return generators(append(p.forwardPlans(), p.lastPlans()...), p.forward)
	})
	return append(programs, program...), err
}

// Gradient returns the program for a gradient, which is deterministic.
func Gradient(op *backend.ExtendedAttentionGrad, target asm.Target) ([]asm.Program, error) {
	p := problem{op: op, target: target}
	if err := p.check(); err != nil {
		return nil, err
	}
	return p.tiled(func(p problem) []func() asm.Program {
		pairs := append(p.gradientPlans(), alike(p.lastPlans()...)...)
		return append(generators(p.jointPlans(), p.jointGradient), generators(pairs, p.gradient)...)
	})
}

// kind says which way the choice of tiles goes.
func (p problem) kind() string {
	if p.engine() == byFMA {
		return strconv.FormatBool(p.fills(64))
	}
	return strconv.FormatBool(p.fills(128))
}

// tiled returns the first program of a list that fits. Where sizes vary, the tiles for other sizes will do too.
func (p problem) tiled(list func(problem) []func() asm.Program) (programs []asm.Program, err error) {
	c := asm.Candidates{Target: p.target}
	for _, p.contrary = range []bool{false, true} {
		if !p.contrary || asm.SizesVary(p.target) {
			c.Add(p.kind(), func() []asm.Program {
				programs, err = p.firstFitting(list(p))
				return programs
			})
		}
	}
	if c.Programs != nil {
		return c.Programs, nil
	}
	return nil, err
}

// Certain reports whether an attention or its gradient has a program whatever the device's shared memory.
func Certain(op *backend.ExtendedAttentionGrad) bool {
	p := problem{op: op}
	return p.check() == nil && !p.huge()
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("ptx: attention with %s: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported)
}

func (p problem) check() error {
	op := p.op
	switch {
	case op.Q.DType == backend.F64:
		return unsupported("elements of type %v", op.Q.DType)
	case max(op.Dim, op.ValueDim) > maxDim:
		return unsupported("heads of more than %d elements", maxDim)
	case max(op.Queries, op.Keys) > maxRows:
		return unsupported("more than %d queries or keys", maxRows)
	case op.Batch*op.Heads > maxHeads:
		return unsupported("more than %d heads in all", maxHeads)
	case !p.all((*array).dense):
		return unsupported("gaps between the elements of a head")
	case op.Pages.Present() && !p.decodes(): // Gathering the pages costs little beside the work of many queries.
		return unsupported("a page table, other than for decoding")
	}
	return nil
}

// all reports whether something holds for Q, K, V, Out and their gradients.
func (p problem) all(holds func(*array) bool) bool {
	return !slices.ContainsFunc(p.function("").matrices(), func(a *array) bool { return !holds(a) })
}

// generators puts off the generation of a program for each plan.
func generators[P any](plans []P, generate func(P) asm.Program) (list []func() asm.Program) {
	for _, plan := range plans {
		list = append(list, func() asm.Program { return generate(plan) })
	}
	return list
}

// firstFitting returns the first program for which the device has enough shared memory.
func (p problem) firstFitting(generators []func() asm.Program) ([]asm.Program, error) {
	for _, generate := range generators {
		program := generate()
		if !slices.ContainsFunc(program.Launches, func(l asm.Launch) bool { return l.Shared > p.target.SharedBytes }) {
			return []asm.Program{program}, nil
		}
	}
	return nil, unsupported("only %d bytes of shared memory", p.target.SharedBytes)
}

func (p problem) forward(plan plan) asm.Program {
	f := newFlash(p.function("attention"), plan)
	f.forward()
	return asm.Program{Name: plan.String(), Launches: []asm.Launch{f.launch()}}
}

// gradientPass starts a function of the gradient, which has room for so many statistics of each head.
func (p problem) gradientPass(name string, plan plan, room int) *flash {
	f := newFlash(p.function(name), plan)
	f.room = room
	return f
}

// afterShifts returns the program that finds the shifts, in tiles of the given plan, and then runs passes.
func (p problem) afterShifts(name string, plan plan, passes ...*flash) asm.Program {
	first := p.gradientPass("attention_shifts", plan, passes[0].room)
	first.findShifts()
	program := asm.Program{Name: name, Scratch: p.op.Batch * p.op.Heads * first.room * statBytes, Launches: []asm.Launch{first.launch()}}
	for _, f := range passes {
		program.Launches = append(program.Launches, f.launch())
	}
	return program
}

func (p problem) gradient(plans [2]plan) asm.Program {
	byQuery, byKey := plans[0], plans[1]
	room := roundUp(p.op.Queries, byQuery.owned()) // which is a multiple of byKey.step
	tiles := room / byQuery.owned()

	dq := p.gradientPass("attention_dq", byQuery, room)
	dq.place(p.op.Heads, tiles, p.op.Keys)
	dq.queryGradient(tiles, true)

	keyPass := func(name string, sums keySums) *flash {
		f := p.gradientPass(name, byKey, room)
		f.place(p.op.KVHeads, asm.CeilDiv(p.op.Keys, byKey.owned()), p.op.Queries*f.group())
		f.keyGradient(true, sums)
		return f
	}
	name := byQuery.String() + ", " + byKey.String()
	if p.huge() {
		return p.afterShifts(name, byQuery, dq, keyPass("attention_dk", keySums{dk: true}), keyPass("attention_dv", keySums{dv: true}))
	}
	return p.afterShifts(name, byQuery, dq, keyPass("attention_dkv", keySums{dk: true, dv: true}))
}

func (p problem) jointGradient(plan plan) asm.Program {
	f := p.gradientPass("attention_dqkv", plan, roundUp(p.op.Queries, plan.owned()))
	f.bothGradients()
	return p.afterShifts("joint "+plan.String(), plan, f)
}

func (p problem) decode(plan decodePlan) asm.Program {
	d := newDecoder(p.function("attention_decode"), plan)
	program := asm.Program{Name: plan.String(), Launches: []asm.Launch{d.decode()}}
	if plan.splits > 1 {
		program.Scratch = plan.jobs(d.function) * plan.rows * plan.splits * d.partialBytes()
		program.Launches = append(program.Launches, newDecoder(p.function("attention_merge"), plan).merge())
	}
	return program
}
