// Package stencil generates the convolutions in which a sum has too few terms for a GEMM: depthwise ones,
// those with a few channels in a group, and first layers. It imports nest, asm, body and loop.
//
// A thread keeps the weights of a few neighbouring channels in registers, or the sums of their gradient, and
// takes one patch of pixels after another. It loads each pixel of a patch once for all the taps that see it.
package stencil

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A problem is a convolution, seen from the image whose channels the threads share out. That is the result or, for the
// gradient by W, the one with more channels.
type problem struct {
	*backend.Conv
	kernel backend.Kernel // the Conv, or the Fused whose head it is
	target asm.Target

	known   map[[2]int]axis // by their number and the side of the patch
	anySize bool            // whether to choose shapes without regard to the size of an image

	own, source image
	share, fan  int  // the channels of a group in each
	backward    bool // whether its own image is X
}

// An image is X or Y.
type image struct {
	nest.Array
	channels int
	size     [2]int
}

// width returns how many channels of m one access can take.
func (m image) width() int { return nest.VectorWidth(m.Operand, 1, body.VectorBytes/m.DType.Size()) }

// addressable reports whether 31 bits hold the offset of every element of a batch of m, and their number.
func (m image) addressable(batch int) bool {
	const limit = 1<<31 - 1<<24
	shape, reach := []int{batch, m.channels, m.size[0], m.size[1]}, 0
	for axis, stride := range m.Strides {
		reach += shape[axis] * max(stride, -stride)
	}
	return max(reach, nest.Volume(shape)) < limit
}

const (
	maxWeights = 100     // of one thread
	maxPixel   = 1 << 18 // elements from one column to the next, so that those of a patch are within an instruction's offset
	maxReach   = 64      // of a window, a stride or the padding
)

// newProblem reports false for what this package leaves to other generators.
func newProblem(kernel backend.Kernel, target asm.Target) (p problem, ok bool) {
	head := kernel
	if fused, ok := kernel.(*backend.Fused); ok {
		if head = fused.Head; body.Check(fused.Tail) != nil {
			return p, false
		}
	}
	k, ok := head.(*backend.Conv)
	if !ok || k.W.DType.Compute() != backend.F32 || k.X.DType.Compute() != backend.F32 {
		return p, false
	}
	p = problem{Conv: k, kernel: kernel, target: target, known: map[[2]int]axis{}}
	p.source = image{nest.Array{Operand: k.X, Span: int(backend.ConvX)}, k.In, k.InSize}
	p.own = image{nest.Array{Operand: k.Y, Span: int(backend.ConvY)}, k.Out, k.OutSize}
	if p.backward = k.Result == backend.ConvX || k.Result == backend.ConvW && k.Groups == 1 && k.In > k.Out; p.backward {
		p.own, p.source = p.source, p.own
	}
	p.share, p.fan = p.own.channels/k.Groups, p.source.channels/k.Groups
	for axis := range 2 {
		ok = ok && max((k.Window[axis]-1)*k.Dilation[axis], k.Stride[axis], k.Pad[axis]) <= maxReach
	}
	if _, half := body.Halves[p.source.DType]; half && k.Groups == 1 && (p.fan > 4 || p.fan*p.taps() > 25) {
		return p, false // Tensor cores are faster.
	}
	// Neighbouring threads must touch neighbouring memory, or the same.
	adjacent := p.own.Strides[1] == 1 && (p.source.Strides[1] == 1 || k.Groups == 1)
	ok = ok && max(p.own.Strides[3], -p.own.Strides[3], p.source.Strides[3], -p.source.Strides[3]) <= maxPixel
	return p, ok && adjacent && p.own.addressable(k.Batch) && p.source.addressable(k.Batch)
}

func (p problem) taps() int { return p.Window[0] * p.Window[1] }

// Programs returns the programs for a Conv or a Fused, the best guess first, and whether no other kind can beat
// them. All are deterministic.
func Programs(kernel backend.Kernel, target asm.Target) (programs []asm.Program, sure bool) {
	p, ok := newProblem(kernel, target)
	if !ok {
		return nil, false
	}
	c := asm.Candidates{Target: target}
	shapes := p.shapes()
	if p.anySize = asm.SizesVary(target); p.anySize { // The fitted ones may have been compiled already, for another batch.
		shapes = append(p.shapes(), shapes...)
	}
	for _, s := range shapes {
		c.Add(s.String(), func() []asm.Program {
			if p.Result == backend.ConvW {
				return p.weightGradient(s)
			}
			return []asm.Program{{Name: s.String(), Launches: []asm.Launch{p.slide(s)}}}
		})
	}
	return c.Programs, c.Programs != nil && p.Groups > 1 && p.fan <= 4
}

// A shape is what a thread takes at once.
type shape struct {
	vector int    // channels
	patch  [2]int // rows and columns of Y; of X there are as many strides
	blocks int    // that fit on a multiprocessor
}

func (s shape) String() string {
	return fmt.Sprintf("stencil-%dx%dx%d-b%d", s.patch[0], s.patch[1], s.vector, s.blocks)
}

// shapes returns those that are worth timing, each the cheapest for its length of vector.
func (p problem) shapes() (best []shape) {
	byCost := func(a, b shape) int { return cmp.Compare(p.cost(a), p.cost(b)) }
	for vector := p.own.width(); vector >= 1; vector /= 2 {
		if p.own.channels%vector != 0 || p.share%vector != 0 && vector%p.share != 0 || vector*p.fan*p.taps() > maxWeights {
			continue
		}
		var fitting []shape
		for _, blocks := range []int{3, 2} {
			for _, rows := range p.sides(0) {
				for _, columns := range p.sides(1) {
					if s := (shape{vector, [2]int{rows, columns}, blocks}); p.fits(s) {
						fitting = append(fitting, s)
					}
				}
			}
		}
		if fitting != nil {
			best = append(best, slices.MinFunc(fitting, byCost))
		}
	}
	if slices.SortStableFunc(best, byCost); len(best) > 1 && 3*p.cost(best[1]) > 4*p.cost(best[0]) {
		return best[:1]
	}
	return best[:min(len(best), 2)]
}

// sides returns those that a patch may have on an axis.
func (p problem) sides(axis int) []int {
	switch {
	case p.OutSize[axis] == 1:
		return []int{1}
	case p.anySize:
		return []int{1, 2, 4}
	}
	return []int{1, 2, 4, 7, 8}
}

// read returns the channels of the source that a vector needs.
func (p problem) read(s shape) int { return p.fan * max(s.vector/p.share, 1) }

// piece returns how many of those one load takes.
func (p problem) piece(s shape) int {
	factors := p.read(s) | p.source.width()
	return factors & -factors
}

// rowWords returns the registers that a row of a patch's source takes, as it is in memory.
func (p problem) rowWords(s shape) int {
	return len(p.axis(s, 1).sources) * p.read(s) / p.piece(s) * asm.CeilDiv(p.piece(s)*p.source.DType.Size(), 4)
}

// spareRegisters returns how many a thread has for the rows that it is waiting for.
func (p problem) spareRegisters(s shape) int {
	const addressing = 32
	down, across := p.axis(s, 0), p.axis(s, 1)
	open := min(down.places, p.Window[0]) * across.places * s.vector
	if p.Result == backend.ConvW { // The patch of the own image is loaded too.
		open += down.places * across.places * asm.CeilDiv(s.vector*p.own.DType.Size(), 4) / 2
	}
	return min(1<<16/(threads*s.blocks), 255) - addressing - s.vector*p.fan*p.taps() - open - 2*p.read(s)
}

func (p problem) fits(s shape) bool {
	const maxProducts, maxPlaces = 1600, 256 // which bound the code
	down, across := p.axis(s, 0), p.axis(s, 1)
	return s.patch[0]*s.patch[1]*s.vector*p.fan*p.taps() <= maxProducts && down.places*across.places <= maxPlaces &&
		p.spareRegisters(s) >= min(len(down.sources), 3)*p.rowWords(s)
}

// cost estimates the instructions of all threads or, for any size, of those for a thousand elements.
func (p problem) cost(s shape) int {
	const perPatch, perLoad, perStore = 60, 6, 6
	down, across := p.axis(s, 0), p.axis(s, 1)
	loaded, stored := len(down.sources)*len(across.sources), down.places*across.places
	each := perPatch + len(down.meetings)*len(across.meetings)*s.vector*p.fan +
		loaded*(p.read(s)+perLoad*p.read(s)/p.piece(s)) + stored*(perStore+s.vector/2)
	if s.blocks < 3 { // which have too few warps to hide their waits
		each += each / 8
	}
	if p.anySize {
		return each << 10 / (down.places * across.places * s.vector)
	}
	return each * down.patches * across.patches * p.own.channels / s.vector
}

// An axis says what a patch does along the rows or the columns. Positions count from its corner.
type axis struct {
	patches      int // that cover an image
	places, step int // from one patch to the next, in the own image and in the source
	sources      []int
	meetings     []meeting
}

// A meeting is a tap that joins a place of the own image to one of the source.
type meeting struct{ place, tap, source int }

func (p problem) axis(s shape, i int) axis {
	key := [2]int{i, s.patch[i]}
	if _, ok := p.known[key]; !ok {
		p.known[key] = p.newAxis(i, s.patch[i])
	}
	return p.known[key]
}

func (p problem) newAxis(i, side int) axis {
	stride := p.Stride[i]
	a := axis{places: side, step: side * stride}
	if p.backward {
		a.places, a.step = a.step, a.places
	}
	a.patches = asm.CeilDiv(p.own.size[i], a.places)
	for place := range a.places {
		for tap := range p.Window[i] {
			shift := tap*p.Dilation[i] - p.Pad[i]
			m := meeting{place, tap, place*stride + shift}
			if p.backward {
				if m.source = (place - shift) / stride; (place-shift)%stride != 0 {
					continue
				}
			}
			a.meetings, a.sources = append(a.meetings, m), append(a.sources, m.source)
		}
	}
	slices.Sort(a.sources)
	a.sources = slices.Compact(a.sources)
	return a
}
