package gemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A convolution with few channels is bound by copies to shared memory, as each pixel is copied once
// for each tap. If the window moves one pixel at a time, once is enough. Lay all images end to end
// on a grid that includes their padding, and number its cells:
//
//	0  1  2  3        · is padding, which one row shares with the next
//	·  ·  ·  ·
//	·  a  b  c        The output in cell i takes tap (r, s) from cell i + 4r + s.
//	·  d  e  f
//	·  ·  ·  ·
//
// A tap is then one shift for a whole tile of cells, which is copied with a halo of those that
// follow. Outputs in cells beyond the end of a row or an image are computed and dropped.

// An image is a factor [pixels, patch] whose window moves one pixel at a time.
type image struct {
	igemm.View
	backend.Operand
	factor int // 0 for A, 1 for B
}

func newImage(g igemm.GEMM, k *backend.Conv) *image {
	v, factor := g.A, 0
	if k.Result == backend.ConvW {
		v, factor = g.B.Transposed(), 1
	}
	for i, b := range v.Bounds {
		if b.Steps[0][1+i] != 1 {
			return nil
		}
	}
	v.Bounds = slices.Clone(v.Bounds)
	return &image{v, k.Operands()[v.Span], factor}
}

// haloUnit divides the cells of a halo, so that whole passes of a block's threads copy it.
const haloUnit = 32

// taps says where a window's taps are among the cells.
type taps struct {
	window             igemm.Axis
	first, down, right int // the shift of the first, and from one to the next
	halo               int // at least the greatest shift
}

// together returns how many matrices of the batch one block computes.
func (p *problem) together() int {
	if p.halo > 0 {
		return p.Batch
	}
	return 1
}

// overhang returns the bytes to leave after the last stage. Nothing reads them, but compute-sanitizer
// takes the overlapping panels of a row of three taps for ones that lie end to end.
func (p *problem) overhang() int {
	if p.halo > 0 {
		return 2 * square * asm.PanelBytes
	}
	return 0
}

// cells returns p's image as [cells, channels], and its taps, if it has an image of halves in which
// at least two cells in three are outputs.
func (p *problem) cells() (v igemm.View, t taps, ok bool) {
	im := p.image
	if im == nil || p.Batch > 1 || im.View.DType.Size() != 2 || im.Axes[1][:2].Size() < 2 {
		return v, t, false
	}
	pixels, patch := im.Axes[0], im.Axes[1]
	grid := igemm.Axis{pixels[0], 0, 0}
	var start, step, first [2]int
	for i, b := range im.Bounds {
		step[i] = b.Steps[1][i]
		reach := (patch[i] - 1) * step[i]
		start[i], first[i] = b.Start+min(reach, 0), max(-reach, 0)
		grid[1+i] = max(pixels[1+i], b.Limit-start[i], pixels[1+i]+max(reach, -reach)+min(start[i], 0))
	}
	t = taps{window: patch[:2], first: first[0]*grid[2] + first[1], down: step[0] * grid[2], right: step[1]}
	t.halo = (patch[0]-1)*max(t.down, -t.down) + (patch[1]-1)*max(t.right, -t.right)
	t.halo = asm.CeilDiv(t.halo, haloUnit) * haloUnit

	v = igemm.View{Span: im.Span, DType: im.View.DType, Axes: [2]igemm.Axis{grid, {patch[2]}}, Cells: true}
	v.At = igemm.Linear{Start: im.Offset, Steps: [2][]int{{0, 0, 0}, {im.Strides[1]}}}
	confine(&v, digitOf(0, 0), pixels[0], im.Strides[0])
	for i, b := range im.Bounds {
		confine(&v, digitOf(1+i, start[i]), b.Limit, im.Strides[2+i])
	}
	return v, t, 2*grid.Size() <= 3*pixels.Size() && grid.Size() <= maxIndex && v.Run(1) == octet
}

// digitOf returns start plus one digit of the cell.
func digitOf(digit, start int) igemm.Linear {
	l := igemm.Linear{Start: start, Steps: [2][]int{make([]int, 3), {0}}}
	l.Steps[0][digit] = 1
	return l
}

// cellsOf returns v, [pixels, channels], as [cells, channels].
func cellsOf(v igemm.View, grid igemm.Axis) igemm.View {
	for digit, size := range v.Axes[0] {
		v.Bounds = append(v.Bounds, igemm.Bound{Linear: digitOf(digit, 0), Limit: size})
	}
	v.Axes[0], v.Cells = grid, true
	return v
}

// An allTaps is the tiled kernel for the gradient by the weights, on cells. A dropped output has a
// gradient of zero, which like padding makes a NaN of an infinity that it meets.
type allTaps struct{ tiled }

func (w allTaps) String() string { return "window-" + w.tiled.String() }

func newAllTaps(p *problem, target asm.Target) (w allTaps, ok bool) {
	_, t, ok := p.cells()
	if !ok || p.image.factor != 1 || max(t.window[0], t.window[1]) > 3 || p.A.Run(outer) < octet {
		return w, false
	}
	w.tiled = tiled{
		core: wgmmaTaps{window: [2]int(t.window), down: t.down, right: t.right},
		rows: panel, columns: panel, step: 128, stages: 4, slices: 1, blocks: 1,
	}
	q := w.restate(p)
	w.parts = max(target.Multiprocessors/w.tiles(q), 1)
	_, even := t.window.Even(p.C.At.Steps[1][:2])
	return w, even && w.mostSharedBytes(q) <= target.SharedBytes
}

// restate returns p as a problem on cells, with a matrix for each tap.
func (allTaps) restate(p *problem) *problem {
	cells, t, _ := p.cells()
	q, steps := *p, p.C.At.Steps[1]
	q.A, q.B = cellsOf(p.A.Transposed(), cells.Axes[0]).Transposed(), cells.Transposed()
	q.Batch, q.halo = t.window.Size(), t.halo
	q.C.Axes[1], q.C.At.Steps[1] = cells.Axes[1], steps[2:]
	q.C.Batch, _ = t.window.Even(steps[:2])
	return &q
}

func (w allTaps) program(p *problem, target asm.Target, scratch place) asm.Program {
	return w.tiled.program(w.restate(p), target, scratch)
}

// onCells returns the methods that compute p on cells, where they may be the faster.
func onCells(p *problem, target asm.Target) []method {
	if target.Capability != 90 || p.image == nil {
		return nil
	}
	if w, ok := newAllTaps(p, target); ok && min(p.M(), p.image.Axes[1][2]) <= 2*panel {
		return []method{w}
	}
	for _, r := range []resident{{3}, {2}} {
		if p.N() <= 2*panel && r.suits(p, target) {
			return []method{r}
		}
	}
	return nil
}

// confine adds an axis of an image to v: its position, which must lie within size, and its stride.
func confine(v *igemm.View, position igemm.Linear, size, stride int) {
	v.Bounds = append(v.Bounds, igemm.Bound{Linear: position, Limit: size})
	v.At.Start += position.Start * stride
	for i, steps := range position.Steps {
		for digit, step := range steps {
			v.At.Steps[i][digit] += step * stride
		}
	}
}
