package attention

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/libm"
)

func (f *function) additive() bool { return f.mask != nil && f.mask.DType != backend.Bool }

// capped returns what score takes for a product: under a soft cap its tanh, and otherwise itself.
func (f *function) capped(product asm.Value) asm.Value {
	if f.op.SoftCap == 0 {
		return product
	}
	return libm.Tanh(f.Kernel, f.Mul(product, f.toTanh))
}

// softCap applies capped to a fragment. It returns the results again, for the gradient, or nil if there is no cap.
func (f *flash) softCap(x *fragment) *fragment {
	if f.op.SoftCap == 0 {
		return nil
	}
	tanhs := x.mapped(func(_, _ int, product asm.Value) asm.Value { return f.capped(f.Copy(product)) })
	x.update(f.Kernel, func(i, j int, _ asm.Value) asm.Value { return tanhs.at[i][j] })
	return tanhs
}

// score returns the x of a product, given its element of the mask.
func (f *function) score(product, mask asm.Value) asm.Value {
	if f.additive() {
		return f.MulAdd(product, f.scale, mask)
	}
	if !f.folded {
		product = f.Mul(product, f.scale)
	}
	if f.mask == nil {
		return product
	}
	return f.Select(mask, product, minusInf)
}

// maskOf returns the elements of the mask for one key, or two from an even one: as F32 or as
// predicates, or as zero Values if there is no mask. Queries and keys that do not exist read those
// that come last. Asking again costs nothing.
func (f *function) maskOf(batch, head, query, key asm.Value, keys int) []asm.Value {
	m := f.mask
	if m == nil {
		return make([]asm.Value, keys)
	}
	address := m.at(batch, head)
	if m.Strides[rowAxis] != 0 { // or a mask of padding would be read anew for each query
		address = m.move(address, rowAxis, f.Min(query, f.Sub(f.queries, 1)))
	}
	from := asm.ReadOnly.At(m.move(address, colAxis, f.Min(key, f.Sub(f.keys, keys))))
	load := func(t asm.Type, inMemory string) asm.Value { return f.Op(t, "ld.global.nc."+inMemory, from) }
	switch {
	case m.DType == backend.F32 && keys == 1:
		return []asm.Value{load(asm.F32, "f32")}
	case m.DType == backend.F32:
		first, second := f.Split(load(asm.U64, "u64"))
		return []asm.Value{first.As(asm.F32), second.As(asm.F32)}
	case m.DType == backend.Bool && keys == 1:
		return []asm.Value{f.Ne(load(asm.U32, "u8"), 0)}
	case m.DType == backend.Bool:
		pair := load(asm.U32, "u16")
		return []asm.Value{f.Ne(f.And(pair, 0xff), 0), f.Ne(f.And(pair, 0xff00), 0)}
	case keys == 1:
		return m.widen([]asm.Value{load(asm.U16, "u16")})
	}
	return m.widen([]asm.Value{load(asm.U32, "u32")})
}

// masksOf returns the element of the mask for each place of a fragment of a square.
func (f *flash) masksOf(l layout, s square) func(i, j int) asm.Value {
	keys := 1
	if f.mask != nil && !s.byKey && l.run == 2 && f.mask.inRunsOf(2) {
		keys = 2
	}
	return func(i, j int) asm.Value {
		if f.mask == nil {
			return asm.Value{}
		}
		row, col := f.Add(f.Add(s.own, l.row), l.rows[i]), f.Add(f.Add(s.other, l.col), l.cols[j-j%keys])
		query, key := oriented(s, row, col)
		return f.maskOf(f.batch, s.head, query, key, keys)[j%keys]
	}
}
