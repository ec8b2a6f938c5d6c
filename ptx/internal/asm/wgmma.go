package asm

import "fmt"

// A warpgroup is four consecutive warps, from a multiple of four. On capability 9.0, and no other,
// it multiplies 64×16 by 16×n halves in the background. Warp w holds rows 16w to 16w+15 of the
// result, as n/8 of the C of [Kernel.MMA] side by side.

// WarpgroupThreads is the number of threads in a warpgroup.
const WarpgroupThreads = 128

// A Factor is an operand of [Kernel.GroupMMA], 16 deep. A first factor may also be in registers, as
// the A of [Kernel.MMA].
type Factor struct {
	Registers []Value

	descriptor Value
	alongRows  bool
}

// FactorAcross returns the factor of a swizzled tile whose depth runs across it, over columns
// 16·step to 16·step+15. It starts at row top, a multiple of 8.
func (k *Kernel) FactorAcross(t Tile, top Value, step int) Factor {
	const perPanel = PanelBytes / 32
	start := k.MulAdd(top, PanelBytes, t.Base)
	return Factor{descriptor: k.descriptor(start, step/perPanel*t.Rows*PanelBytes+step%perPanel*32, ChunkBytes)}
}

// FactorDown returns the factor of a swizzled tile whose depth runs down it, over rows 16·step to
// 16·step+15. It starts at the given panel.
func (k *Kernel) FactorDown(t Tile, panel Value, step int) Factor {
	start := k.MulAdd(panel, t.Rows*PanelBytes, t.Base)
	return Factor{descriptor: k.descriptor(start, 16*step*PanelBytes, t.Rows*PanelBytes), alongRows: true}
}

// descriptor packs, in units of 16 bytes, the address, the distance between panels at bit 16 and
// that between groups of eight rows at bit 32. Bit 62 selects the 128-byte swizzle.
func (k *Kernel) descriptor(base Value, offset, panel int) Value {
	const addressMask = 1<<18 - 1 // in a cluster, higher bits of an address name the block
	low := k.Add(k.Shr(k.And(base, addressMask), 4), offset>>4|panel>>4<<16)
	return k.Join(low, Int(U32, SwizzleAlign>>4|1<<30))
}

// GroupMMA starts c = a·b or, if the predicate add holds, c += a·b. It comes after
// [Kernel.BeginMMAs], and c and the registers of a are not to be touched before
// [Kernel.AwaitMMAs].
func (k *Kernel) GroupMMA(h Half, c []Value, a, b Factor, add Value) {
	k.NeedArch("sm_90a", 80)
	if !add.Present() {
		add = k.Truth(true)
	}
	op := fmt.Sprintf("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s", 2*len(c), h, h)
	if a.Registers != nil {
		k.Emit(op, c, a.Registers, b.descriptor, add, 1, 1, Flag(b.alongRows))
		return
	}
	k.Emit(op, c, a.descriptor, b.descriptor, add, 1, 1, Flag(a.alongRows), Flag(b.alongRows))
}

// Truth returns a constant predicate.
func (k *Kernel) Truth(b bool) Value { return k.Ne(k.InRegister(Int(U32, Flag(b))), 0) }

// BeginMMAs orders earlier uses of registers before the MMAs that follow.
func (k *Kernel) BeginMMAs() { k.Emit("wgmma.fence.sync.aligned") }

// CommitMMAs makes one group of the MMAs started since the last call.
func (k *Kernel) CommitMMAs() { k.Emit("wgmma.commit_group.sync.aligned") }

// AwaitMMAs waits for all groups of MMAs but the latest few.
func (k *Kernel) AwaitMMAs(latest int) { k.Emit("wgmma.wait_group.sync.aligned", latest) }

// PublishShared lets warpgroup MMAs and TMA see, after the next barrier,
// what this thread has written to shared memory.
func (k *Kernel) PublishShared() {
	k.NeedVersion(80)
	k.Emit("fence.proxy.async.shared::cta")
}

// ShrinkRegisters leaves each thread of the warpgroup n registers, a multiple of 8, and gives the
// rest to the block. The kernel must set MinBlocks.
func (k *Kernel) ShrinkRegisters(n int) { k.Emit("setmaxnreg.dec.sync.aligned.u32", n) }

// GrowRegisters waits until each thread of the warpgroup can have n registers.
func (k *Kernel) GrowRegisters(n int) { k.Emit("setmaxnreg.inc.sync.aligned.u32", n) }
