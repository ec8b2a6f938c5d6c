package asm

// A Tile is a matrix in shared memory, addressed in chunks of 16 bytes. Both of its layouts put the
// same chunk of eight consecutive rows in different banks, as ldmatrix needs.
//
// A plain tile pads each row by one chunk. A swizzled one, the only kind that wgmma and
// TMA take, starts at a multiple of 1024 and is cut into panels that are 128 bytes wide.
// Within a panel, chunk c of row r is at place c ^ r%8:
//
//	          panel 0            panel 1
//	row 0     0 1 2 3 4 5 6 7    8 9 a b c d e f
//	row 1     1 0 3 2 5 4 7 6    9 8 b a d c f e
//	row 2     2 3 0 1 6 7 4 5    a b 8 9 e f c d
type Tile struct {
	Base         Value // U32
	Rows, Chunks int   // a plain tile has an even number of chunks
	Swizzled     bool
}

// Sizes in a [Tile].
const (
	ChunkBytes   = 16
	PanelBytes   = 128  // of one row
	SwizzleAlign = 1024 // eight rows of a panel, after which the pattern repeats

	panelChunks = PanelBytes / ChunkBytes
)

// Panels returns the number of panels in a swizzled tile.
func (t Tile) Panels() int { return CeilDiv(t.Chunks, panelChunks) }

// Pitch returns the bytes from one row to the next.
func (t Tile) Pitch() int {
	if t.Swizzled {
		return PanelBytes
	}
	return (t.Chunks + 1) * ChunkBytes
}

// Bytes returns the shared memory that t takes.
func (t Tile) Bytes() int {
	if t.Swizzled {
		return t.Panels() * t.Rows * PanelBytes
	}
	return t.Rows * t.Pitch()
}

// Chunk returns the address of chunk number chunk+right of row number row+down. The fixed parts
// cost next to nothing. In a swizzled tile down is a multiple of 8, and chunk and right have no bit
// in common.
func (k *Kernel) Chunk(t Tile, row, chunk Value, down, right int) Address {
	if !t.Swizzled {
		offset := k.MulAdd(row, t.Pitch(), k.Mul(chunk, ChunkBytes))
		return Shared.At(k.Add(t.Base, offset)).Plus(down*t.Pitch() + right*ChunkBytes)
	}
	panel := t.Rows * PanelBytes
	place := k.And(k.Xor(row, chunk), panelChunks-1)
	if right%panelChunks != 0 {
		place = k.Xor(place, right%panelChunks)
	}
	offset := k.MulAdd(place, ChunkBytes, k.Mul(row, PanelBytes))
	if t.Panels() > 1 {
		offset = k.MulAdd(k.Div(chunk, panelChunks), panel, offset)
	}
	return Shared.At(k.Add(t.Base, offset)).Plus(down*PanelBytes + right/panelChunks*panel)
}

// CopyChunk starts to copy 16 aligned bytes from global to shared memory or, unless valid holds, to
// write zeros without reading. Before capability 8.0 the copy is done at once.
func (k *Kernel) CopyChunk(to, from Address, valid Value) {
	if k.Target.Capability < 80 {
		var words []Value
		k.When(valid, func() { words = k.LoadVector(U32, 4, from) })
		k.Store(to, words...)
		return
	}
	k.CopyAsync(to, from, ChunkBytes, valid, false)
}

// CopyAsync is CopyChunk for 4, 8 or 16 bytes, from capability 8.0 on. What is going to be read
// again, as by the next tap of a convolution, stays in the L1 cache.
func (k *Kernel) CopyAsync(to, from Address, bytes int, valid Value, again bool) {
	operands, cache := []any{to, from, bytes}, "ca"
	if bytes == ChunkBytes && !again {
		cache = "cg"
	}
	if valid.Present() {
		operands = append(operands, k.Select(valid, Int(U32, bytes), 0))
	}
	k.Emit("cp.async."+cache+".shared.global", operands...)
}

// CommitCopies makes one group of the copies that this thread has started since the last call.
func (k *Kernel) CommitCopies() {
	if k.Target.Capability >= 80 {
		k.Emit("cp.async.commit_group")
	}
}

// AwaitCopies waits for all of this thread's groups of copies but the latest few. Other threads see
// the data after a barrier.
func (k *Kernel) AwaitCopies(latest int) {
	if k.Target.Capability >= 80 {
		k.Emit("cp.async.wait_group", latest)
	}
}

// Lane returns the thread's place in its warp.
func (k *Kernel) Lane() Value { return k.Rem(k.Thread(), 32) }

// Warp returns the warp's place in its block. It comes by way of a shuffle, which tells the
// assembler that all lanes agree on it and on branches that depend on it.
func (k *Kernel) Warp() Value { return k.Shuffle(k.Div(k.Thread(), 32), 0) }

// WarpBarrier waits for all lanes of the warp, and orders their accesses to memory.
func (k *Kernel) WarpBarrier() { k.Emit("bar.warp.sync", "0xffffffff") }

// TeamBarrier is [Kernel.Barrier] for the given number of threads, whole warps, that name the same
// barrier from 1 to 15.
func (k *Kernel) TeamBarrier(barrier Arg, threads int) { k.Emit("bar.sync", barrier, threads) }

// Zeros returns n variables that start at zero.
func (k *Kernel) Zeros(t Type, n int) []Value {
	zeros := make([]Value, n)
	for i := range zeros {
		zeros[i] = k.Var(Int(t, 0))
	}
	return zeros
}
