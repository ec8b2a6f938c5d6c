package conv

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A dilated is a [direct] convolution whose windows lie largely in the padding. It cuts an image of Y into boxes whose pixels all
// have the same taps within X. A task is a box by a slice of the output channels, and reads only those taps, in place.
type dilated struct {
	*direct
	spans [2][]span
	boxes []box
}

// A span is some neighbouring lines or columns of Y, and their taps that are within X.
type span struct{ first, count, tap, taps int }

type box struct {
	lines, columns span
	pixels         []int // where the first such tap of each is in an image of X, in bytes
	passes         []simd.Pass
}

// newDilated returns nil unless at most the given share of the taps are within X, and each window has one.
func (p *problem) newDilated(share float64) *dilated {
	const mostTaps = 7 // The boxes of larger windows are too small.
	if max(p.Dilation[0], p.Dilation[1]) == 1 || max(p.Window[0], p.Window[1]) > mostTaps || p.WindowTiles[1][1] == nil || p.Groups > 1 ||
		p.x.dtype != backend.F32 || p.y.dtype != backend.F32 || p.x.channel != 1 || p.y.channel != 1 {
		return nil
	}
	d, inside := &dilated{direct: &direct{problem: p, rows: simd.TileRows}}, 1.0
	for axis := range d.spans {
		total := 0
		for i := range p.OutSize[axis] {
			tap, taps, _ := p.within(axis, i)
			if total += taps; taps <= 0 {
				return nil
			}
			if s := d.spans[axis]; i > 0 && s[len(s)-1].tap == tap && s[len(s)-1].taps == taps && s[len(s)-1].count < patchPixels {
				s[len(s)-1].count++
			} else {
				d.spans[axis] = append(s, span{i, 1, tap, taps})
			}
		}
		inside *= float64(total) / float64(p.OutSize[axis]*p.Window[axis])
	}
	if inside > share {
		return nil
	}
	d.layOut()
	return d
}

func (d *dilated) layOut() {
	if d.weights, d.packed = d.problem.packed(); !d.packed {
		d.weights = d.byOutput()
	}
	d.width = min(d.TileVectors*d.VectorBytes/4, pool.RoundUp(d.Out, d.VectorBytes/4))
	d.slices, d.sums = pool.Blocks(d.Out, d.width), simd.Dense(backend.F32, d.width)
	d.sumsAt = d.local.Take(4 * patchPixels * d.width)
	d.finish, d.store = d.finishing(d.absorbTail()), d.Copy(d.y.pixels(1), d.sums)
	if d.fused != nil {
		d.epilogue = loop.NewTail(d.Target, d.fused, d.width, d.y.step)
		d.epilogueAt = d.local.Take(d.epilogue.Local)
	}
	for _, lines := range d.spans[0] {
		for _, columns := range d.spans[1] {
			passes, most := d.passesOf(lines, columns), pool.Even(lines.count, patchPixels/columns.count, 1)
			for first := lines.first; first < lines.first+lines.count; first += most {
				b := box{lines: span{first: first, count: min(most, lines.first+lines.count-first)}, columns: columns, passes: passes}
				for i := range b.lines.count * columns.count {
					_, _, line := d.within(0, first+i/columns.count)
					_, _, column := d.within(1, columns.first+i%columns.count)
					b.pixels = append(b.pixels, 4*(line*d.x.line+column*d.x.step))
				}
				d.boxes = append(d.boxes, b)
			}
		}
	}
}

func (d *dilated) passesOf(lines, columns span) (passes []simd.Pass) {
	terms := pool.Even(d.In, passTerms, 1)
	for r := range lines.taps {
		for s := range columns.taps {
			for c := 0; c < d.In; c += terms {
				run := simd.Run{
					X: 4 * (r*d.Dilation[0]*d.x.line + s*d.Dilation[1]*d.x.step + c),
					W: 4 * (((lines.tap+r)*d.Window[1]+columns.tap+s)*d.In + c) * d.weights.Row,
				}
				if last := len(passes) - 1; last >= 0 && (len(passes[last].Runs)+1)*d.In <= passTerms {
					passes[last].Runs = append(passes[last].Runs, run)
					continue
				}
				passes = append(passes, simd.Pass{
					Runs: []simd.Run{run}, Terms: min(terms, d.In-c), XStep: 4, WStep: 4 * d.weights.Row, YRow: 4 * d.width, Add: min(len(passes), 1),
				})
			}
		}
	}
	return passes
}

func (d *dilated) plan() pool.Plan {
	perSlice := d.Batch * len(d.boxes)
	phase := d.Each(d.slices*perSlice, d.cycles()/2, int(d.local), func(w *pool.Worker, args pool.Args, first, end int) {
		for task := first; task < end; task++ {
			d.run(w, args, &d.boxes[task%len(d.boxes)], task%perSlice/len(d.boxes), task/perSlice*d.width)
		}
	})
	if d.packed {
		return pool.Plan{Phases: []pool.Phase{phase}}
	}
	return d.withWeights(d.weights, phase)
}

// run computes a box of an image, for the slice that starts with the given channel.
func (d *dilated) run(w *pool.Worker, args pool.Args, b *box, image, left int) {
	matrix, sums, f, n := unsafe.Add(args[wArg], 4*d.W.Offset), unsafe.Add(w.Local, d.sumsAt), d.finish(w, args), min(d.width, d.Out-left)
	if !d.packed {
		matrix = args.Scratch()
	}
	skip(f, left)
	d.panel(w, &d.WindowTiles, b.passes, f, sums, d.x.at(args[d.from], image, 0, 0, 0), d.weights.At(matrix, 0, left), b.pixels, pool.Blocks(n, d.VectorBytes/4))
	for i := range b.lines.count {
		line := b.lines.first + i
		y := d.y.at(args[d.to], image, left, line, b.columns.first)
		if d.store.Unary(y, d.sums.At(sums, i*b.columns.count, 0), b.columns.count, n); d.epilogue != nil {
			d.epilogue.Run(w, unsafe.Add(w.Local, d.epilogueAt), args, y, (image*d.OutSize[0]+line)*d.OutSize[1]+b.columns.first, left, b.columns.count, n)
		}
	}
}
