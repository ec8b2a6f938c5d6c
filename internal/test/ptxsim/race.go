package ptxsim

// races finds warps that touch the same shared memory with no barrier between them, unless both
// read it or both update it atomically. A nil one finds none.
type races []touch // for each two bytes

// A touch is what has been done to some memory in the latest generation of the block's barrier.
type touch struct {
	generation int32
	warps      [3]uint32 // by access
}

func (r races) note(w *warp, address, n int, how access) {
	if r == nil {
		return
	}
	generation, me := int32(w.barriers[0].generation), uint32(1)<<w.index
	for i := address / 2; i < (address+n+1)/2; i++ {
		t := &r[i]
		if t.generation != generation {
			*t = touch{generation: generation}
		}
		for earlier, warps := range t.warps {
			if warps&^me != 0 && (access(earlier) != how || how == writing) {
				faultf("a race with warps %#x on byte %d of shared memory", warps&^me, 2*i)
			}
		}
		t.warps[how] |= me
	}
}
