package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// widened plans a depthwise convolution whose X and Y cannot be used where they are: those of a half
// type, or whose channels are not adjacent. It runs on copies in scratch.
func (p *problem) widened() pool.Plan {
	k := *p.Conv
	var space pool.Space
	var before, after []pool.Phase
	stage := func(o *backend.Operand, arg int, result backend.ConvResult, channels int, size [2]int) {
		staged := backend.Operand{
			DType: p.t, Offset: space.Take(k.Batch*channels*size[0]*size[1]*p.t.Size()) / p.t.Size(),
			Strides: []int{size[0] * size[1] * channels, 1, size[1] * channels, channels},
		}
		from, to, when := nest.Array{Operand: *o, Span: arg}, nest.Array{Operand: staged, Span: p.scratch}, &before
		if k.Result == result {
			from, to, when = to, from, &after
		}
		n := nest.New(k.Batch, size[0], size[1], channels)
		n.Store(n.Op(backend.Cast, to.DType, n.Load(from.ChannelsLast())), to.ChannelsLast())
		*when = append(*when, loop.Phase(p.Target, n))
		*o = staged
	}
	stage(&k.X, xArg, backend.ConvX, k.In, k.InSize)
	stage(&k.Y, yArg, backend.ConvY, k.Out, k.OutSize)

	inner := Compile(p.Target, &k, nil)
	plan := pool.Plan{Phases: before, Scratch: int(space) + inner.Scratch}
	for _, phase := range inner.Phases {
		run := phase.Run
		phase.Run = func(w *pool.Worker, args pool.Args, task int) {
			copies := args.Scratch()
			run(w, pool.Args{xArg: copies, wArg: args[wArg], yArg: copies, unsafe.Add(copies, space)}, task)
		}
		plan.Phases = append(plan.Phases, phase)
	}
	if plan.Phases = append(plan.Phases, after...); p.fused != nil {
		return loop.After(p.Target, plan, p.fused)
	}
	return plan
}
