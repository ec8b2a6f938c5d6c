package wgemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A convolution slides a window over the pixels of a source. For Y and for the gradient by W the
// source is X. The gradient by X is a convolution of Y, with the window turned round. Under a
// stride it falls into phases, every so many rows and columns of X, that each see only some taps.
//
// Both arrays have their channels adjacent, so 64 channels of a patch of pixels are a box for
// TMA, and for another tap the same box moved. TMA supplies the zeros of the padding.
type convolution struct {
	*backend.Conv
	result
	handed         result      // what the finishers do, and
	bias           *nest.Array // what is added before; see handedOver
	source, dest   image
	places         image  // of the window: dest, or one phase of it
	stride, origin [2]int // of the window in the source
	phases         [2]int
	target         asm.Target
}

// An image is X or Y.
type image struct {
	backend.Operand
	span, batch, channels int
	size                  [2]int
}

// tensorMap returns nil unless the channels of each pixel start at a multiple of 16 bytes.
func (m image) tensorMap(p patch, stride [2]int) *asm.TensorMap {
	s := m.Strides
	t := asm.NewTensorMap(m.Offset, []int{m.channels, m.size[1], m.batch, m.size[0]}, []int{s[1], s[3], s[0], s[2]}, 1)
	if t != nil {
		t.Box, t.Steps = []int{panel, p.width * stride[1], p.images, p.height * stride[0]}, []int{1, stride[1], 1, stride[0]}
	}
	return t
}

var unstrided = [2]int{1, 1}

// newConvolution reports false for what this package leaves to other generators.
func newConvolution(kernel backend.Kernel, target asm.Target) (c convolution, ok bool) {
	const maxStride = 4
	kernel, c.result = newResult(kernel)
	k, ok := kernel.(*backend.Conv)
	if !ok || !suits(target, k.W.DType) || k.Groups > 1 || tooNarrow(k) || max(k.Stride[0], k.Stride[1]) > maxStride {
		return c, false
	}
	c.Conv, c.target = k, target
	c.source, c.dest = image{k.X, 0, k.Batch, k.In, k.InSize}, image{k.Y, 2, k.Batch, k.Out, k.OutSize}
	c.places, c.stride, c.origin, c.phases = c.dest, k.Stride, [2]int{-k.Pad[0], -k.Pad[1]}, unstrided
	if k.Result == backend.ConvX {
		c.source, c.dest, c.places, c.stride, c.phases = c.dest, c.source, c.source, unstrided, k.Stride
		for axis := range 2 {
			c.origin[axis], c.places.size[axis] = k.Pad[axis]-c.reach(axis), asm.CeilDiv(k.InSize[axis], k.Stride[axis])
		}
	}
	d := c.dest
	pixels, taps := k.Batch*d.size[0]*d.size[1], k.Window[0]*k.Window[1]
	if max(pixels*asm.CeilDiv(d.channels, panel), (k.Out+2*panel)*(k.In+panel)*taps, k.Pad[0], k.Pad[1], c.reach(0), c.reach(1)) > maxSize ||
		c.source.tensorMap(patch{}, unstrided) == nil {
		return c, false
	}
	if k.Result == backend.ConvW { // a group for each column of the window, and a panel for each row
		return c, max(k.Window[0], k.Window[1]) <= 3 && d.tensorMap(patch{}, unstrided) != nil
	}
	if c.tail.Loop == nil {
		matrix, even := byPixel(d.Operand, k.Batch, d.size)
		if !even || matrix.Strides[2] != 1 {
			return c, false
		}
		c.store(nest.Array{Operand: matrix, Span: d.span}.WithStrides(matrix.Strides[1:]...), pixels, d.channels)
	}
	c.handed, c.bias, ok = c.handedOver(k.W.DType)
	return c, ok && (!c.phased() || k.Dilation == unstrided) && body.Check(c.tail.Loop) == nil
}

// tooNarrow reports whether tiles of 64 channels would be so empty that an implicit GEMM must win. That is in doubt
// where neighbouring taps share their pixels, which that loads again for each, unless the steps are mostly empty too.
func tooNarrow(k *backend.Conv) bool {
	const enough = panel / 2
	step := [...]int{backend.ConvX: k.Out, backend.ConvW: panel, backend.ConvY: k.In}[k.Result]
	return min(k.In, k.Out) < enough && (k.Stride != unstrided || k.Window == [2]int{1, 1} || step < panel)
}

func (c convolution) phased() bool { return c.phases != unstrided }

// reach returns the distance from the window's first tap to its last.
func (c convolution) reach(axis int) int { return (c.Window[axis] - 1) * c.Dilation[axis] }

func (c convolution) programs() (programs []asm.Program, sure bool) {
	d := c.places
	work := float64(c.Batch*d.size[0]*d.size[1]) * float64(c.In*c.Out*c.Window[0]*c.Window[1])
	sure = min(c.In, c.Out) >= panel && c.dest.channels%8 == 0 && work >= float64(c.target.Multiprocessors<<23)
	if c.Result == backend.ConvW { // a small window makes a small tile
		return []asm.Program{c.weightGradient()}, sure && (c.Window == [2]int{3, 3} || c.Stride != unstrided)
	}
	all, sliders := asm.Candidates{Target: c.target}, c.sliders()
	for _, s := range sliders {
		all.Add(s.String(), func() []asm.Program { return []asm.Program{s.program()} })
	}
	return all.Programs, sure && 3*sliders[0].sizes().jobs >= 2*c.target.Multiprocessors // Fewer may do better with split-K.
}

// A patch is a box of pixels from several images, with a power of two on each side. In a tile its
// pixels go by row, then by image and then by column:
//
//	row 0 │ image 0: x x x x │ image 1: x x x x │  ┐ the patch for   ┐
//	row 1 │ image 0: x x x x │ image 1: x x x x │  ┘ the first tap   │ for the tap ┐
//	row 2 │ image 0: x x x x │ image 1: x x x x │                    ┘ below it    ┘ tall: for both
//
// With a stride of 1, a patch that is taller by the window's reach thus serves a whole column of
// taps, and is loaded once for all of them.
type patch struct{ height, images, width int }

func (p patch) line() int   { return p.images * p.width }
func (p patch) pixels() int { return p.height * p.line() }

func (p patch) tile() asm.Tile { return asm.Tile{Rows: p.pixels(), Chunks: panel / 8, Swizzled: true} }

// counts returns how many patches cover an image's rows, its batch and its columns.
func (p patch) counts(m image) (down, batch, across int) {
	return asm.CeilDiv(m.size[0], p.height), asm.CeilDiv(m.batch, p.images), asm.CeilDiv(m.size[1], p.width)
}

func (p patch) count(m image) int {
	down, batch, across := p.counts(m)
	return down * batch * across
}

// loaded returns the patch of the source that one box brings for p.
func (c convolution) loaded(p patch, tall bool) patch {
	if tall {
		p.height += c.reach(0)
	}
	return p
}

// bestPatch returns the shape of so many pixels that wastes least, on those that do not exist and on
// the extra rows if it is tall. It reports false if none can be tall.
func (c convolution) bestPatch(pixels int, tall bool) (best patch, ok bool) {
	const maxSide = 256
	least := 0
	for width := pixels; width >= 1; width /= 2 {
		for height := pixels / width; height >= 1; height /= 2 {
			p := patch{height, pixels / width / height, width}
			box := c.loaded(p, tall)
			if max(box.height*c.stride[0], box.width*c.stride[1]) > maxSide ||
				tall && (c.Stride[0] > 1 || c.phased() || p.line()%8 != 0 || box.height > 2*height) {
				continue
			}
			if cost := p.count(c.places) * (8*pixels + box.pixels()); !ok || cost < least {
				best, least, ok = p, cost, true
			}
		}
	}
	return best, ok
}

// A corner is the first pixel of a patch.
type corner struct{ y, image, x asm.Value }

// corner returns that of patch i of the places. Those beyond the last lie in images that do not exist.
func (c convolution) corner(k *asm.Kernel, p patch, i asm.Value) corner {
	down, _, across := p.counts(c.places)
	i, x := k.DivMod(i, k.Divisor(asm.U32, across))
	image, y := k.DivMod(i, k.Divisor(asm.U32, down))
	return corner{k.Mul(y, p.height), k.Mul(image, p.images), k.Mul(x, p.width)}
}

// tapped returns the coordinates of the box of the source that a tap sees from a patch.
func (c convolution) tapped(k *asm.Kernel, at corner, channel asm.Value, tap [2]asm.Value) []asm.Value {
	place := [2]asm.Value{at.y, at.x}
	for axis := range place {
		offset := k.MulAdd(tap[axis], c.Dilation[axis], k.Size(c.origin[axis]))
		place[axis] = k.MulAdd(place[axis], c.stride[axis], offset)
	}
	return []asm.Value{channel, place[1], at.image, place[0]}
}

func (m image) mapped(k *asm.Kernel, p patch, stride [2]int) asm.Value {
	return k.Map(m.span, 2*m.Offset, m.tensorMap(p, stride))
}

// weightAt returns the address of an element of an array that is shaped as W, in the first tap.
func weightAt(k *asm.Kernel, w backend.Operand, span int, out, in asm.Value) asm.Value {
	return moved(k, moved(k, k.Pointer(span, 2*w.Offset), out, w.Strides[0]), in, w.Strides[1])
}

// moved returns the address that is i strides of halves further.
func moved(k *asm.Kernel, address, i asm.Value, stride int) asm.Value {
	return k.MulAdd(k.Convert(asm.U64, i), k.Param(asm.Int(asm.U64, 2*stride)), address)
}
