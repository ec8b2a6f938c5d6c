package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
)

// An epilogue applies the kernel's tail, if it has one, to a dense block of pixels.
type epilogue func(w *pool.Worker, args pool.Args, block unsafe.Pointer, first, pixels int)

func (p *problem) tail(channels int) epilogue {
	if p.fused == nil {
		return func(*pool.Worker, pool.Args, unsafe.Pointer, int, int) {}
	}
	tail := loop.NewTail(p.Target, p.fused, channels, channels)
	local := p.local.Take(tail.Local)
	return func(w *pool.Worker, args pool.Args, block unsafe.Pointer, first, pixels int) {
		tail.Run(w, unsafe.Add(w.Local, local), args, block, first, 0, pixels, channels)
	}
}

// firstPixel returns the number of a patch's first pixel among all.
func (p *problem) firstPixel(a patch) int {
	return (a.first[0]*p.OutSize[0]+a.first[1])*p.OutSize[1] + a.first[2]
}

func (p *problem) forward() pool.Plan {
	unwritten := p.fused != nil && !p.fused.Keep && p.y.dtype == p.t
	windows, outputs := p.newWindows(), p.newOutputs(true, !unwritten)
	matmul, tail := p.byWeights(outputs.Layout, windows.Layout, false, false), p.tail(p.Out)

	return matmul.plan(p.Each(p.patches(), p.cycles(), int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		x, y := args[p.from], args[p.to]
		for i := first; i < end; i++ {
			a := p.patch(i)
			p.announce(w, args, i+1)
			result := p.locate(&outputs, w, y, a)
			for g := range p.Groups {
				matmul.multiply(w, args, outputs.At(result, 0, g*p.out), p.gather(&windows, w, x, i, g), g, a.pixels())
			}
			if !unwritten {
				p.lines(&outputs, w, y, a, 0, func(local, inY unsafe.Pointer) { outputs.copy.Unary(inY, local, a.size[2], p.Out) })
				result = p.y.corner(y, a, 0)
			}
			tail(w, args, result, p.firstPixel(a), a.pixels())
		}
	}))
}

// parts returns into how many parts to divide the pixels, each with a gradient of its own of the
// given size. That changes the rounding, so it depends on the shape alone.
func (p *problem) parts(size int) int {
	const room = 1 << 19 // elements
	return max(1, min(p.patches(), 32, max(room/size, 2), p.cycles()/(16*pool.Grain)))
}

// withGradients returns the plan that runs a phase, and then sums its parts into W.
func (p *problem) withGradients(m weights, parts int, phase pool.Phase) pool.Plan {
	return pool.Plan{Scratch: parts * m.size * p.t.Size(), Phases: []pool.Phase{phase, p.transfer(m, parts)}}
}

// gradientByW gives each task a part of the pixels, and a slice of one group's output channels.
func (p *problem) gradientByW() pool.Plan {
	windows, outputs := p.newWindows(), p.newOutputs(false, true)
	weights, sum := p.gradientSum(windows.Layout, outputs.Layout)
	parts := p.parts(weights.size)
	slices := pool.Blocks(p.Threads, parts*p.Groups)
	width := pool.RoundUp(pool.Blocks(p.out, slices), 64)
	slices = pool.Blocks(p.out, width)

	return p.withGradients(weights, parts, p.Each(parts*p.Groups*slices, p.cycles(), int(p.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			part, g, channel := task/slices/p.Groups, task/slices%p.Groups, task%slices*width
			sums, channels := weights.At(weights.at(args.Scratch(), part*p.Groups+g), 0, channel), min(width, p.out-channel)
			from, to := pool.Share(p.patches(), parts, part)
			for i := from; i < to; i++ {
				a := p.patch(i)
				p.announce(w, args, i+1)
				sum(w, sums, p.gather(&windows, w, args[xArg], i, g), p.load(&outputs, w, args[yArg], a, g*p.out+channel, channels), channels, a.pixels(), i > from)
			}
		}
	}))
}
