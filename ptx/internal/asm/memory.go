package asm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Space is a state space of PTX, with any qualifiers of a load or store in it.
type Space string

// The state spaces.
const (
	Global   Space = "global"
	ReadOnly Space = "global.nc" // global memory that nothing writes while the kernel runs
	Streamed Space = "global.cs" // global memory that is read once, and is the first to leave the caches
	Shared   Space = "shared"
	Constant Space = "const"
)

// An Address is a register and a fixed number of bytes beyond it.
type Address struct {
	Space  Space
	Base   Value // U64, or U32 in shared memory
	Offset int
}

// At returns the address in space s that base holds.
func (s Space) At(base Value) Address { return Address{Space: s, Base: base} }

// Plus returns the address that is a fixed number of bytes further.
func (a Address) Plus(bytes int) Address {
	a.Offset += bytes
	return a
}

// String returns a as an operand of an instruction.
func (a Address) String() string {
	if a.Offset == 0 {
		return "[" + a.Base.String() + "]"
	}
	return "[" + a.Base.String() + "+" + strconv.Itoa(a.Offset) + "]"
}

// Index returns base + i·size, for a base in global or shared memory and an i of any integer type.
func (k *Kernel) Index(base, i Value, size int) Value {
	if _, ok := i.Constant(); !ok && base.Type.Size() > i.Type.Size() {
		return k.Op(base.Type, "mad.wide."+string(i.Type), i, size, base)
	}
	return k.MulAdd(k.Convert(base.Type, i), size, base)
}

// Shared reserves bytes of the block's shared memory and returns their address, a U32. Only the
// sizes of earlier reservations are part of the source.
func (k *Kernel) Shared(bytes, align int) Value {
	k.sharedAlign = max(k.sharedAlign, align, 16)
	offset := CeilDiv(k.shared, align) * align
	k.shared = offset + bytes
	return k.Add(k.Op(U32, "mov.u32", "shared"), offset)
}

// Table adds a constant array to the module, once, and returns the address of its element i.
func (k *Kernel) Table(name string, words []uint64, i Value) Address {
	list := strings.ReplaceAll(strings.Trim(fmt.Sprintf("%#x", words), "[]"), " ", ", ")
	declaration := fmt.Sprintf(".const .u64 %s[%d] = {%s};\n", name, len(words), list)
	if !slices.Contains(k.tables, declaration) {
		k.tables = append(k.tables, declaration)
	}
	return Constant.At(k.Index(k.Op(U64, "mov.u64", name), i, 8))
}

// Load returns the value at an address.
func (k *Kernel) Load(t Type, from Address) Value { return k.LoadVector(t, 1, from)[0] }

// LoadVector returns 1, 2 or 4 adjacent values, of 16 bytes at most and aligned to their whole
// size. Inside [Kernel.When], a thread that does not load gets zeros.
func (k *Kernel) LoadVector(t Type, n int, from Address) []Value {
	values := make([]Value, n)
	for i := range values {
		v := k.fresh(t)
		if k.guard.Present() {
			k.line(Value{}, "mov."+v.Type.Bits(), v, 0)
		}
		values[i] = v
	}
	suffix, operand := vector(t, values)
	k.Emit("ld."+string(from.Space)+suffix, operand, from)
	return values
}

// Store writes 1, 2 or 4 adjacent values, under the conditions of [Kernel.LoadVector].
func (k *Kernel) Store(to Address, values ...Value) {
	k.Write("st."+string(to.Space), values[0].Type, to, values...)
}

// Write emits a store, or an instruction of the same form such as "red.global.add", of values that
// have type t in memory.
func (k *Kernel) Write(op string, t Type, to Address, values ...Value) {
	suffix, operand := vector(t, k.inRegisters(values))
	k.Emit(op+suffix, to, operand)
}

func vector(t Type, values []Value) (suffix string, operand any) {
	if len(values) == 1 {
		return "." + string(t), values[0]
	}
	return ".v" + strconv.Itoa(len(values)) + "." + string(t), values
}
