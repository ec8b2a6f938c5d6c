package wgemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A factor is A or the transpose of B, as lines of adjacent elements.
type factor struct {
	span, offset   int
	sizes, strides [3]int // along a line, from line to line, and from batch to batch
	down           bool   // lines cross the depth; otherwise they run along it

	original *factor // if set, the factor is a copy of this one in the scratch span
}

// newFactor takes a [batch, rows, depth] operand, and reports whether it has lines.
func newFactor(o backend.Operand, span, batch, rows, depth int) (f factor, ok bool) {
	s := o.Strides
	if s[0] == 0 {
		batch = 1
	}
	f = factor{span: span, offset: o.Offset, sizes: [3]int{depth, rows, batch}, strides: [3]int{s[2], s[1], s[0]}}
	if f.down = s[2] != 1; f.down {
		f.sizes, f.strides = [3]int{rows, depth, batch}, [3]int{s[1], s[2], s[0]}
	}
	return f, f.strides[0] == 1
}

// tensorMap returns nil unless the lines start at multiples of 16 bytes.
func (f factor) tensorMap(boxLines int) *asm.TensorMap {
	return asm.NewTensorMap(f.offset, f.sizes[:], f.strides[:], boxLines)
}

// tile returns the shape of one step of some rows.
func (f factor) tile(rows, depth int) asm.Tile {
	if f.down {
		return asm.Tile{Rows: depth, Chunks: rows / 8, Swizzled: true}
	}
	return asm.Tile{Rows: rows, Chunks: stepDepth / 8, Swizzled: true}
}

// padded returns a copy of f with aligned lines, at a byte offset in a span, and the offset of its end.
func (f factor) padded(span, offset int) (aligned factor, end int) {
	pitch := asm.CeilDiv(f.sizes[0], stepDepth) * stepDepth
	aligned = f
	aligned.span, aligned.offset, aligned.original = span, offset/2, &f
	aligned.strides = [3]int{1, pitch, pitch * f.sizes[1]}
	return aligned, offset + 2*aligned.strides[2]*f.sizes[2]
}

// fill returns the launch that copies the original. Each warp takes a piece of a line, in pairs.
func (f factor) fill(target asm.Target) asm.Launch {
	const warps, pairs, piece = 8, 8, 8 * 64
	k := asm.New(target, "matmul_align")
	k.MinBlocks = 4
	pieces := asm.CeilDiv(f.sizes[0], piece)
	total := pieces * f.sizes[1] * f.sizes[2]
	i := k.MulAdd(k.Block(0), warps, k.Div(k.Thread(), 32))
	k.ReturnIf(k.Ge(i, k.Size(total)))
	lines, place := k.DivMod(i, k.Divisor(asm.U32, pieces))
	batch, line := k.DivMod(lines, k.Divisor(asm.U32, f.sizes[1]))
	first, length := k.MulAdd(place, piece, k.Mul(k.Lane(), 2)), k.Size(f.sizes[0])
	start := func(f *factor) asm.Value {
		at := k.Index(k.Pointer(f.span, 2*f.offset), first, 2)
		return moved(k, moved(k, at, line, f.strides[1]), batch, f.strides[2])
	}
	from, to := asm.ReadOnly.At(start(f.original)), asm.Global.At(start(&f))

	var halves [pairs][2]asm.Value
	for n := range halves {
		for j := range 2 {
			k.When(k.Lt(k.Add(first, 64*n+j), length), func() { halves[n][j] = k.Load(asm.U16, from.Plus(2*(64*n+j))) })
		}
	}
	for n, pair := range halves {
		k.When(k.Lt(k.Add(first, 64*n), length), func() { k.Store(to.Plus(2*64*n), k.Join(pair[0], pair[1])) })
	}
	return k.Launch(32*warps, asm.CeilDiv(total, warps))
}
