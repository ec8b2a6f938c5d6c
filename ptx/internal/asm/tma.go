package asm

import (
	"fmt"
	"slices"
)

// A TensorMap describes an array of halves to TMA, the Tensor Memory Accelerator of capability 9.0, which moves
// boxes of it to the panels of swizzled tiles. What a box has outside the array reads as zeros.
// Axes are listed innermost first.
type TensorMap struct {
	Sizes   []int
	Strides []int // in bytes, of all axes but the first: positive multiples of 16, below 2⁴⁰
	Box     []int // at most 256 on an axis, and one panel on the first
	Steps   []int // a box has every so many of its elements on each axis, at most 8
}

// TensorMapBytes is the size of an encoded [TensorMap].
const TensorMapBytes = 128

// NewTensorMap returns the map of an array of halves that starts at the given element, in boxes of
// one panel by the given number of rows, or nil if TMA cannot address the array. Sizes
// and strides are in elements, innermost first.
func NewTensorMap(offset int, sizes, strides []int, rows int) *TensorMap {
	const size = 2
	if offset*size%ChunkBytes != 0 || sizes[0] > 1 && strides[0] != 1 {
		return nil
	}
	m := &TensorMap{Sizes: sizes, Box: []int{PanelBytes / size}, Steps: slices.Repeat([]int{1}, len(sizes))}
	for axis := 1; axis < len(sizes); axis++ {
		stride := strides[axis] * size
		if sizes[axis] == 1 {
			stride = ChunkBytes
		}
		if stride <= 0 || stride%ChunkBytes != 0 || int64(stride) >= 1<<40 {
			return nil
		}
		m.Strides, m.Box = append(m.Strides, stride), append(m.Box, 1)
	}
	m.Box[1] = rows
	return m
}

// Map passes the map of the array at a byte offset in a span, and returns its address.
func (k *Kernel) Map(span, offset int, m *TensorMap) Value {
	k.NeedVersion(80)
	name := k.Declare(".align 64 .b8 %s[128]", Param{
		Size: TensorMapBytes, Value: uint64(offset), Address: true, Span: span, Map: m,
	})
	return k.Op(U64, "cvta.param.u64", name)
}

func box(tensor Value, corner []Value) string {
	text, _ := format(corner)
	return fmt.Sprintf("[%s, {%s}]", tensor, text)
}

func (k *Kernel) inRegisters(values []Value) []Value {
	regs := make([]Value, len(values))
	for i, v := range values {
		regs[i] = k.InRegister(v)
	}
	return regs
}

// LoadBox starts to copy the box at a corner of a tensor to shared memory, and counts its bytes on
// a gate. With blocks > 1 it does both in that many blocks of the cluster, from the first.
func (k *Kernel) LoadBox(to Address, tensor Value, corner []Value, done Gate, blocks int) {
	op := fmt.Sprintf("cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes", len(corner))
	operands := []any{to, box(tensor, k.inRegisters(corner)), Address(done)}
	if blocks > 1 {
		op += ".multicast::cluster"
		operands = append(operands, k.InRegister(Int(U16, 1<<blocks-1)))
	}
	k.Emit(op, operands...)
}

// LoadBytes is [Kernel.LoadBox] for a run of whole, aligned chunks, which may be [Streamed].
func (k *Kernel) LoadBytes(to, from Address, bytes Arg, done Gate) {
	op, operands := "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", []any{to, from, typed(U32, bytes), Address(done)}
	if k.NeedVersion(80); from.Space == Streamed {
		op, operands = op+".L2::cache_hint", append(operands, k.Op(U64, "createpolicy.fractional.L2::evict_first.b64", "1.0"))
	}
	k.Emit(op, operands...)
}

// A Gate is an mbarrier: 8 bytes of shared memory that go through phases. A phase ends when a fixed
// number of threads have arrived and the bytes that they announced have been copied.
type Gate Address

// GateBytes is the size and alignment of a [Gate].
const GateBytes = 8

// Gate returns gate i of the array at base.
func (k *Kernel) Gate(base Value, i Arg) Gate {
	return Gate(Shared.At(k.MulAdd(typed(U32, i), GateBytes, base)))
}

// InitGate sets the arrivals that end each phase. [Kernel.PublishGates] and a barrier must follow.
func (k *Kernel) InitGate(g Gate, arrivals int) {
	k.Emit("mbarrier.init.shared::cta.b64", Address(g), arrivals)
}

// PublishGates lets TMA and the cluster see the gates that this thread has set up.
func (k *Kernel) PublishGates() { k.Emit("fence.mbarrier_init.release.cluster") }

// Elect runs body in one lane of the warp, the same each time. Unlike a test of the lane's number,
// it tells the assembler that TMA gets one order and not up to 32.
func (k *Kernel) Elect(body func()) {
	k.NeedVersion(80)
	chosen := k.fresh(Pred)
	k.Emit("elect.sync", "_|"+chosen.String(), "0xffffffff")
	k.If(chosen, body)
}

// Arrive counts this thread on a gate.
func (k *Kernel) Arrive(g Gate) { k.Emit("mbarrier.arrive.shared::cta.b64", "_", Address(g)) }

// ArriveIn counts this thread on the gate that another block of the cluster has in g's place.
func (k *Kernel) ArriveIn(block Value, g Gate) {
	g.Base = k.Op(U32, "mapa.shared::cluster.u32", g.Base, block)
	k.Emit("mbarrier.arrive.shared::cluster.b64", "_", Address(g))
}

// Announce counts this thread on a gate, whose phase then also waits for some bytes.
func (k *Kernel) Announce(g Gate, bytes Arg) {
	k.Emit("mbarrier.arrive.expect_tx.shared::cta.b64", "_", Address(g), bytes)
}

// AwaitPhase waits for the end of a gate's current phase if that has the given parity. The first
// phase is even, so a wait for an odd one passes at first.
func (k *Kernel) AwaitPhase(g Gate, parity Value) {
	k.Do(func() Value {
		return k.Not(k.Result(Pred, "mbarrier.try_wait.parity.shared::cta.b64", Address(g), parity))
	})
}

// ClusterBarrier is [Kernel.Barrier] for all blocks of the cluster.
func (k *Kernel) ClusterBarrier() {
	k.Emit("barrier.cluster.arrive")
	k.Emit("barrier.cluster.wait")
}
