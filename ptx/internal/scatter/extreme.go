package scatter

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// extremes is a scatter by Min or Max. A thread first looks at what is there, which only ever improves, and
// makes an atomic operation if its own value may beat that. The result does not depend on their order.
func (j *job) extremes(op backend.Op) {
	n, name := j.loads()
	j.Map(n, "scatter_"+op.String(), 1, func(k *asm.Kernel, b *body.Batch) {
		b.Compute(name.index, name.value)
		places := b.Places(name.dst, name.index, true)
		held := make([]asm.Value, len(places))
		for point, place := range places {
			k.When(place.Valid, func() { held[point] = k.Load(body.Type(j.dst.DType), place.Address) })
		}
		for point, place := range places {
			k.When(place.Valid, func() { challenge(k, op, place.Address, held[point], b.Value(name.value, point)) })
		}
	})
}

// challenge combines v into memory that has held a value before.
//
// There is no atomic maximum of floats. But the bits of those without a sign have their order as signed integers, and
// the bits of the others the opposite order as unsigned ones, and either way the two kinds compare rightly. A NaN
// gets the sign with which it wins; one that was there from the start is left alone.
func challenge(k *asm.Kernel, op backend.Op, to asm.Address, held, v asm.Value) {
	same, opposite, loses, nan := "red.global.max", "red.global.min", "lt", 1<<(8*v.Type.Size()-1)-1
	if op == backend.Min {
		same, opposite, loses, nan = opposite, same, "gt", -1
	}
	if !v.Type.IsFloat() {
		k.When(k.Compare(loses, held, v), func() { k.Write(same, v.Type, to, v) })
		return
	}
	signed, unsigned := asm.S32, asm.U32
	if v.Type == asm.F64 {
		signed, unsigned = asm.S64, asm.U64
	}
	bits := k.Select(k.Eq(v, v), v.As(signed), nan)
	k.When(k.And(k.And(k.Eq(held, held), k.Not(k.Compare(loses, v, held))), k.Ne(bits, held.As(signed))), func() {
		k.When(k.Ge(bits, 0), func() { k.Write(same, signed, to, bits) })
		k.When(k.Lt(bits, 0), func() { k.Write(opposite, unsigned, to, bits) })
	})
}
