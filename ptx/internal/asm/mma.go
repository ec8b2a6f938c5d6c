package asm

import "strconv"

// The tensor cores spread a matrix over the lanes of a warp in blocks of 8×8. Lane 4g+t holds
// columns 2t and 2t+1 of row g of each block: in one U32 if they are halves, or in two F32.
//
//	A, 16×16         Bᵀ, 8×16         C, 16×8
//	┌────┬────┐      ┌────┬────┐      ┌───────┐
//	│ a0 │ a2 │      │ b0 │ b1 │      │ c0 c1 │
//	├────┼────┤      └────┴────┘      ├───────┤
//	│ a1 │ a3 │                       │ c2 c3 │
//	└────┴────┘                       └───────┘
//
// Two C side by side, rounded to halves, are therefore an A.

// HasMMA reports whether the target's tensor cores take h. Turing's take only F16.
func HasMMA(target Target, h Half) bool { return h == F16 || h == BF16 && target.Capability >= 80 }

// MMA adds A·B to the four registers c. It needs [HasMMA].
func (k *Kernel) MMA(h Half, c, a, b []Value) {
	types := ".row.col.f32." + string(h) + "." + string(h) + ".f32"
	if k.Target.Capability >= 80 {
		k.Emit("mma.sync.aligned.m16n8k16"+types, c, a, b, c)
		return
	}
	k.NeedVersion(65)
	for i := range b { // Turing multiplies one column of blocks at a time.
		k.Emit("mma.sync.aligned.m16n8k8"+types, c, a[2*i:][:2], b[i:][:1], c)
	}
}

// LoadBlocks returns four 8×8 blocks of halves, or their transposes. Lane 8i+r gives the address in
// shared memory of row r of block i.
func (k *Kernel) LoadBlocks(row Address, transpose bool) []Value {
	blocks := []Value{k.fresh(U32), k.fresh(U32), k.fresh(U32), k.fresh(U32)}
	k.NeedVersion(65)
	k.Emit("ldmatrix"+blockShape(len(blocks), transpose), blocks, row)
	return blocks
}

// StoreBlocks is the reverse of [Kernel.LoadBlocks]. It needs capability 9.0.
func (k *Kernel) StoreBlocks(row Address, transpose bool, blocks ...Value) {
	k.Emit("stmatrix"+blockShape(len(blocks), transpose), row, blocks)
}

func blockShape(blocks int, transpose bool) string {
	s := ".sync.aligned.m8n8.x" + strconv.Itoa(blocks)
	if transpose {
		s += ".trans"
	}
	return s + ".shared.b16"
}

// Square returns the address that this lane gives to load or store, in the order of an A, the
// 16×16 halves of a tile that start at row top+down and at an even chunk.
func (k *Kernel) Square(t Tile, top Value, down, chunk int) Address {
	return k.Chunk(t, k.Add(top, k.Rem(k.Lane(), 16)), k.Div(k.Lane(), 16), down, chunk)
}

// SquareAcross is [Kernel.Square] with the blocks in reading order, from chunk left+right.
func (k *Kernel) SquareAcross(t Tile, top, left Value, down, right int) Address {
	row := k.MulAdd(k.Div(k.Lane(), 16), 8, k.Rem(k.Lane(), 8))
	return k.Chunk(t, k.Add(top, row), k.Add(left, k.Rem(k.Div(k.Lane(), 8), 2)), down, right)
}

// LoadB returns two B that lie side by side in a product, from the 16×16 halves of a tile that start
// at row top+down and at an even chunk. The tile holds Bᵀ if transposed is set, and otherwise B.
func (k *Kernel) LoadB(t Tile, top Value, down, chunk int, transposed bool) [2][]Value {
	var b []Value
	if transposed {
		b = k.LoadBlocks(k.SquareAcross(t, top, Int(U32, 0), down, chunk), false)
	} else {
		b = k.LoadBlocks(k.Square(t, top, down, chunk), true)
	}
	return [2][]Value{b[:2], b[2:]}
}
