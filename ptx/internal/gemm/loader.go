package gemm

import (
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A layout is how a block of a factor, some lines by one step of depth, lies in shared memory.
type layout struct {
	asm.Tile
	dtype       backend.DType
	lines, step int
	deep        bool // whether a row of the tile is a line; if not, it is one position in depth
}

func newLayout(t backend.DType, lines, step int, deep, swizzled bool) layout {
	rows, across := step, lines
	if deep {
		rows, across = lines, step
	}
	return layout{asm.Tile{Rows: rows, Chunks: across * t.Size() / asm.ChunkBytes, Swizzled: swizzled}, t, lines, step, deep}
}

// deep reports whether v is best read along its depth.
func deep(v *igemm.View) bool {
	along, across := v.Step(depth), v.Step(outer)
	near, far := depth, outer
	if along == 0 || across != 0 && across < along {
		near, far = outer, depth
	}
	// In an image with few channels, threads on neighbouring pixels read memory that is as near, and
	// share more of their arithmetic.
	length := func(axis int) int { return v.Axes[axis][v.Axes[axis].Fastest()] }
	if len(v.Bounds) > 0 && v.Run(near) < quad && length(near) < min(octet, length(far)) {
		near = far
	}
	return near == depth
}

// at returns the address of the element at (row+down, column+right) of the tile. The fixed parts
// are as for [asm.Kernel.Chunk], and right is a whole number of chunks.
func (l layout) at(k *kernel, row, column asm.Value, down, right int) asm.Address {
	size := l.dtype.Size()
	if !l.Swizzled {
		return asm.Shared.At(k.Add(l.Base, k.MulAdd(row, l.Pitch(), k.Mul(column, size)))).Plus(down*l.Pitch() + right*size)
	}
	perChunk := asm.ChunkBytes / size
	at := k.Chunk(l.Tile, row, k.Div(column, perChunk), down, right/perChunk)
	at.Base = k.MulAdd(k.Rem(column, perChunk), size, at.Base)
	return at
}

// A loader copies blocks of a factor to shared memory. Threads form a grid that is laid over the
// block as often as it fits, with neighbouring threads on neighbouring elements in global memory.
// Each copies a vector if the layouts agree, and otherwise one element.
type loader struct {
	k      *kernel
	from   *array
	layout layout
	vector int
	reread bool // whether later steps read the same memory, as the taps of a convolution do

	place  [2]asm.Value // the thread's first position on the outer axis and in depth
	extent [2]int       // of the grid of threads, in elements
	active asm.Value    // false for threads that a small block has no use for
	lines  []line
	inside []asm.Value // whether each line is one of the factor's, where that is checked
}

func newLoader(k *kernel, from *array, to layout, thread asm.Value, threads int, matrix, first asm.Value) *loader {
	l := &loader{k: k, from: from, layout: to, vector: 1}
	l.reread = len(from.Bounds) > 0
	size := [2]int{to.lines, to.step}
	fast, slow := outer, depth
	if deep(from.View) {
		fast, slow = depth, outer
	}
	// A warp reads 128 bytes of each of four rows. If it transposes, it reads 8 elements, which with
	// the padding go to different banks.
	lanes := 8
	if to.deep == deep(from.View) {
		l.vector = min(from.Run(fast), asm.ChunkBytes/to.dtype.Size())
		lanes = min(asm.PanelBytes/(l.vector*to.dtype.Size()), 32)
	}
	vectors := size[fast] / l.vector
	all := threads
	threads = 1 << (bits.Len(uint(all)) - 1)
	lanes = min(max(lanes, threads/(size[slow]&-size[slow])), vectors&-vectors)
	if to.Swizzled {
		lanes = min(lanes, threads/8) // the swizzle repeats every eight rows
	}
	l.extent[fast], l.extent[slow] = lanes*l.vector, threads/lanes
	l.place[fast], l.place[slow] = k.Mul(k.Rem(thread, lanes), l.vector), k.Div(thread, lanes)
	if rows := size[slow] & -size[slow]; l.extent[slow] > rows || threads < all {
		l.extent[slow] = min(l.extent[slow], rows)
		l.active = k.Lt(l.place[slow], l.extent[slow])
	}

	// The products of lines beyond the last are never stored. Such lines repeat the last, unless
	// they would bypass the first-level cache and all queue for the same place in the second.
	last := from.Axes[outer].Size() - 1
	if fast == outer {
		last -= l.vector - 1
	}
	limit := k.Size(last)
	for i := 0; i < to.lines; i += l.extent[outer] {
		index, inside := k.Add(k.Add(first, l.place[outer]), i), asm.Value{}
		if l.vector*from.DType.Size() == asm.ChunkBytes && (from.Axes[outer].Size()%to.lines != 0 || asm.SizesVary(k.Target)) {
			inside = k.Le(index, limit)
		} else {
			index = k.Min(index, limit)
		}
		l.lines, l.inside = append(l.lines, from.line(matrix, index)), append(l.inside, inside)
	}
	return l
}

// copy starts, if wanted holds, to copy the step at index. Depth from end on, if that is present,
// becomes zeros. It returns the function that ends the copies that go by way of registers.
func (l *loader) copy(to layout, index, end, wanted asm.Value) (finish func()) {
	k, t := l.k, l.from.DType
	wanted, index = k.Both(wanted, l.active), k.Add(index, l.place[depth])
	var stores []func()
	for j := 0; j < to.step; j += l.extent[depth] {
		var within asm.Value
		if end.Present() {
			within = k.Lt(k.Add(index, j), end)
		}
		for i, line := range l.lines {
			src, exists := l.from.element(line, index, j)
			exists = k.Both(k.Both(within, l.inside[i]), exists)
			dst := to.at(k, l.place[depth], l.place[outer], j, i*l.extent[outer])
			if to.deep {
				dst = to.at(k, l.place[outer], l.place[depth], i*l.extent[outer], j)
			}
			if bytes := l.vector * t.Size(); k.Target.Capability >= 80 && t == to.dtype && bytes >= 4 {
				k.When(wanted, func() { k.CopyAsync(dst, src, bytes, exists, l.reread) })
				continue
			}
			words := k.loadWords(t, l.vector, src, k.Both(wanted, exists))
			stores = append(stores, func() {
				if t != to.dtype {
					words = k.unpack(t, l.vector, words)
				}
				k.Store(dst, words...)
			})
		}
	}
	return func() {
		k.When(wanted, func() {
			for _, store := range stores {
				store()
			}
		})
	}
}
