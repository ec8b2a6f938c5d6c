// Package sorting generates stable sorts of rows. It imports nest, asm, body, loop and scan.
//
// Keys become unsigned integers that have the order wanted. Short rows go through a bitonic network, and
// longer ones through a radix sort: within one block's shared memory if they fit, and otherwise in a few launches
// for each digit.
package sorting

import (
	"errors"
	"fmt"
	"math"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// Generate returns the program that runs a sort.
func Generate(k *backend.Sort, target asm.Target) ([]asm.Program, error) {
	s := loop.NewSequence("sort", k, target)
	if err := Add(s, k.Rows, k.N, k.Descending, nest.Array{Operand: k.Keys}, nest.Array{Operand: k.Order, Span: 1}); err != nil {
		return nil, err
	}
	return s.Programs()
}

// A sorter makes the launches for rows of n.
type sorter struct {
	*loop.Sequence
	rows, n    int
	descending bool
	key        asm.Type // U32 or U64
}

// A state is the rows between two launches: their keys, and the position that each came from. At the start there
// are only the caller's keys, and at the end only the positions.
type state struct{ keys, origins nest.Array }

// Add appends the launches of a [backend.Sort].
func Add(s *loop.Sequence, rows, n int, descending bool, keys, order nest.Array) error {
	st, from, to := sorter{s, rows, n, descending, asm.U32}, state{keys: keys}, state{origins: order}
	if keys.DType.Size() == 8 {
		st.key = asm.U64
	}
	switch {
	case n <= networkSlots:
		s.Launch(st.shortRows(from, to))
	case n <= threads*maxItems:
		s.Launch(st.wholeRows(from, to))
	case n <= math.MaxInt32:
		st.longRows(from, to)
	default:
		return fmt.Errorf("ptx: sorting a row of %d elements, which is 2³¹ or more: %w", n, errors.ErrUnsupported)
	}
	return nil
}

// matrix returns a function for the addresses of an array's elements, by a row of U64 and a position of U32.
func matrix(k *asm.Kernel, a nest.Array) func(row, i asm.Value) asm.Address {
	size := a.DType.Size()
	base, down := body.Pointer(k, a), k.Param(asm.Int(asm.U64, a.Strides[0]*size))
	if a.Strides[1] == 1 {
		return func(row, i asm.Value) asm.Address { return asm.Global.At(k.Index(k.MulAdd(row, down, base), i, size)) }
	}
	along := k.Param(asm.Int(asm.U64, a.Strides[1]*size))
	return func(row, i asm.Value) asm.Address {
		return asm.Global.At(k.MulAdd(k.Convert(asm.U64, i), along, k.MulAdd(row, down, base)))
	}
}

// reader returns a function that loads an unsigned key. One that is not valid, beyond the end of a row, is the
// greatest, and so stays at the end.
func (st sorter) reader(k *asm.Kernel, from state) func(row, i, valid asm.Value) asm.Value {
	keys := matrix(k, from.keys)
	return func(row, i, valid asm.Value) (v asm.Value) {
		k.When(valid, func() { v = k.Load(body.Type(from.keys.DType), keys(row, i)) })
		if !from.origins.Present() {
			if v = st.unsigned(k, v); st.descending {
				v = k.Not(v)
			}
		}
		return k.Select(valid, v.As(st.key), -1)
	}
}

// writer returns a function that puts an element in its place.
func (s state) writer(k *asm.Kernel) func(row, i, key, origin asm.Value) {
	origins := matrix(k, s.origins)
	if !s.keys.Present() {
		return func(row, i, _, origin asm.Value) { k.Store(origins(row, i), k.Convert(asm.U64, origin)) }
	}
	keys := matrix(k, s.keys)
	return func(row, i, key, origin asm.Value) {
		k.Store(origins(row, i), origin)
		k.Store(keys(row, i), key)
	}
}

// unsigned returns a key whose order as an unsigned integer is that of v.
func (st sorter) unsigned(k *asm.Kernel, v asm.Value) asm.Value {
	key, sign := v.As(st.key), asm.Bits(st.key, 1<<(8*st.key.Size()-1))
	switch {
	case v.Type.IsSigned():
		return k.Xor(key, sign)
	case v.Type.IsFloat():
		return k.Select(k.Eq(v, v), k.Select(k.Lt(v, 0), k.Not(key), k.Or(key, sign)), -1)
	default:
		return key
	}
}
