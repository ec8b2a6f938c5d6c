package attention

import (
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// An array is an operand in global memory. Its address and strides become parameters when they are
// first used.
type array struct {
	backend.Operand
	k     *asm.Kernel
	span  int
	shape []int

	base    asm.Value
	strides [4]asm.Value
}

// The axes of every array.
const (
	batchAxis = iota
	headAxis
	rowAxis
	colAxis
)

func (a *array) cols() int { return a.shape[colAxis] }

// dense reports whether the elements of a row are adjacent.
func (a *array) dense() bool { return a.cols() == 1 || a.Strides[colAxis] == 1 }

// aligned reports whether every row is made of whole, aligned chunks.
func (a *array) aligned() bool { return a.inRunsOf(asm.ChunkBytes / a.DType.Size()) }

// inRunsOf reports whether every row is made of whole, aligned runs of n elements.
func (a *array) inRunsOf(n int) bool {
	for axis := range colAxis {
		if a.shape[axis] > 1 && a.Strides[axis]%n != 0 {
			return false
		}
	}
	return a.dense() && a.Offset%n == 0 && a.cols()%n == 0
}

// tensorMap returns the array's map for boxes of the given height, if it can have one.
func (a *array) tensorMap(rows int) *asm.TensorMap {
	n, s := a.shape, a.Strides
	return asm.NewTensorMap(a.Offset, []int{n[3], n[2], n[1], n[0]}, []int{s[3], s[2], s[1], s[0]}, rows)
}

// at returns the address of the first element that has the given leading coordinates.
func (a *array) at(coords ...asm.Value) asm.Value {
	if !a.base.Present() {
		a.base = a.k.Pointer(a.span, a.Offset*a.DType.Size())
	}
	address := a.base
	for axis, i := range coords {
		address = a.move(address, axis, i)
	}
	return address
}

// move returns the address that is i places further along an axis.
func (a *array) move(address asm.Value, axis int, i asm.Value) asm.Value {
	stride := &a.strides[axis]
	if !stride.Present() {
		bytes, t := a.Strides[axis]*a.DType.Size(), asm.S32
		if a.shape[axis] == 1 {
			bytes = 0
		}
		if bytes < math.MinInt32 || bytes > math.MaxInt32 {
			t = asm.S64
		}
		*stride = a.k.Param(asm.Int(t, bytes))
	}
	if stride.Type == asm.S64 {
		return a.k.MulAdd(a.k.Convert(asm.U64, i), *stride, address)
	}
	return a.k.Op(asm.U64, "mad.wide.s32", i, *stride, address)
}

// load returns n adjacent elements, aligned to their whole size, as F32.
func (a *array) load(from asm.Address, n int) []asm.Value { return body.Load(a.k, a.DType, n, from) }

// loadRaw is load without the conversion, which would wait for the data, and widen is that conversion.
func (a *array) loadRaw(from asm.Address, n int) []asm.Value {
	return body.LoadWords(a.k, a.DType, n, from)
}
func (a *array) widen(raw []asm.Value) []asm.Value { return body.Widen(a.k, a.DType, raw) }

func (a *array) half() asm.Half { return body.Halves[a.DType] }

// store is the reverse of load.
func (a *array) store(to asm.Address, values ...asm.Value) { body.Store(a.k, a.DType, to, values...) }

// A slab is the rows of one head of an array from first on. Those from end on do not exist, or are
// not to be read.
type slab struct {
	*array
	batch, head asm.Value
	first, end  asm.Value
}

// row returns the address of the slab's row i, and whether it exists.
func (s slab) row(i asm.Value) (address, exists asm.Value) {
	i = s.k.Add(s.first, i)
	return s.at(s.batch, s.head, i), s.k.Lt(i, s.end)
}

// below returns whether i < n, or the zero Value if that holds for all i below bound.
func below(k *asm.Kernel, i asm.Value, bound, n int) asm.Value {
	if bound <= n {
		return asm.Value{}
	}
	return k.Lt(i.As(asm.S32), n)
}
