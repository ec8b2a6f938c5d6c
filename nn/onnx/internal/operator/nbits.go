package operator

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

// nBits is the attributes of a MatMulNBits.
type nBits struct {
	in, out, bits, block int
	rounds               bool // whether the activations may be rounded to 8 bits
}

func matMulNBits(a *Attributes) Kernel {
	const int8Level = 4
	q := nBits{a.count("K"), a.count("N"), bitsOf(a), a.count("block_size"), a.int("accuracy_level", 0) == int8Level}
	a.only("weight_prepacked", 0)
	return func(c *Call) {
		if c.has(4) {
			panic(Unsupported("g_idx"))
		}
		from := []*Value{c.In[1], c.In[2], c.value(3)}
		if storage := q.storage(c); storage != 0 {
			if packed, ok := c.Derived("packed", func() any { return q.pack(c, storage) }, from...).(*ops.Var); ok {
				c.give(c.x(0).Linear(packed, optional(c.x(5))))
				return
			}
		}
		w := c.derived("dequantised", func() tensor {
			codes, scales, zeros := q.parts(c)
			return unpackBits(codes, q.bits).Cast(ops.F32).Sub(zeros).Mul(scales).Reshape(q.out, -1).Narrow(1, 0, q.in).Cast(c.x(2).DType())
		}, from...)
		c.give(c.x(0).Linear(w, optional(c.x(5))))
	}
}

// parts returns the bytes of the codes, and the scales and the zero points as F32. All are [out, blocks, ·].
func (q nBits) parts(c *Call) (codes, scales, zeros tensor) {
	shape := []int{q.out, ceilDiv(q.in, q.block), 1}
	switch {
	case !c.has(3):
		zeros = ops.Full(c.Device(), ops.F32, 1<<(q.bits-1), shape...)
	case c.In[3].Type == wire.U8:
		zeros = unpackBits(c.x(3).Reshape(q.out, -1), q.bits).Narrow(1, 0, shape[1])
	default:
		zeros = c.x(3)
	}
	return c.x(1).Reshape(q.out, shape[1], q.block*q.bits/8), c.x(2).Cast(ops.F32).Reshape(shape...), zeros.Cast(ops.F32).Reshape(shape...)
}

// storage returns the type in which a CPU keeps the weight, or 0 if there is none.
func (q nBits) storage(c *Call) quant.Type {
	storage := quant.Q4_0F
	if q.bits == 8 {
		storage = quant.Q8_1F
	} else if c.has(3) {
		storage = quant.Q4_1F
	}
	if f := storage.Format(); f.Bits != q.bits || q.in%f.Block != 0 || q.block%f.Block != 0 || c.In[1].Type != wire.U8 || !c.Device().Info().Synchronous {
		return 0
	}
	return storage
}

// pack returns the weight as a packed Var. A block that is longer than the type's repeats its scale, and a zero point is a minimum.
func (q nBits) pack(c *Call, storage quant.Type) *ops.Var {
	a, b, z := q.parts(c)
	f, rows := storage.Format(), make([]byte, 0, q.out*storage.Bytes(q.in))
	codes, scales, zeros := download[uint8](a), download[float32](b), []float32(nil)
	if f.Min {
		zeros = download[float32](z)
	}
	for row := range q.out {
		for column := 0; column < q.in; column += f.Block {
			block := row*b.Size(1) + column/q.block
			if rows = binary.LittleEndian.AppendUint32(rows, math.Float32bits(scales[block])); f.Min {
				rows = binary.LittleEndian.AppendUint32(rows, math.Float32bits(scales[block]*(zeros[block]-float32(f.Zero))))
			}
			rows = append(rows, codes[(block*q.block+column%q.block)*q.bits/8:][:f.Block*q.bits/8]...)
		}
	}
	var options []ops.VarOption
	if !q.rounds {
		options = append(options, ops.WithoutRounding())
	}
	return must(ops.NewPackedVar(c.Device(), c.x(2).DType(), storage, bytes.NewReader(rows), []int{q.out, q.in}, options...))
}

// download returns the elements of t, and leaves no copy on the device.
func download[T uint8 | float32](t tensor) []T {
	copied := t.Unsqueeze(0)
	defer copied.Free()
	return must(ops.ToSlice[T](copied))
}
