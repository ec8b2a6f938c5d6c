package cuda

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// A copy engine takes some microseconds to follow a kernel, and as long for each further copy. So between the steps of a loop, a
// kernel makes the short copies to and from pinned memory, which has the same addresses on the device, and many at once.
const (
	maxShortCopy   = 32 << 10 // bytes
	maxShortCopies = 16       // in one launch
	copyThreads    = 256
)

// A shortCopy is an entry of the kernel's parameter.
type shortCopy struct {
	to, from cu.Address
	bytes    int
}

const shortCopyBytes = 24

// copySource has each thread copy a word. The grid's second axis is the copies.
var copySource = fmt.Sprintf(`.version 6.3
.target sm_75
.address_size 64

.visible .entry short_copies(.param .align 8 .b8 copies[%d])
{
	.reg .pred %%done;
	.reg .b32 %%copy, %%block, %%i, %%word;
	.reg .b64 %%entry, %%to, %%from, %%bytes, %%offset;
	mov.u64 %%entry, copies;
	mov.u32 %%copy, %%ctaid.y;
	mad.wide.u32 %%entry, %%copy, %d, %%entry;
	ld.param.b64 %%to, [%%entry];
	ld.param.b64 %%from, [%%entry+8];
	ld.param.b64 %%bytes, [%%entry+16];
	mov.u32 %%block, %%ctaid.x;
	mov.u32 %%i, %%tid.x;
	mad.lo.u32 %%i, %%block, %d, %%i;
	mul.wide.u32 %%offset, %%i, 4;
	setp.ge.u64 %%done, %%offset, %%bytes;
	@%%done ret;
	add.u64 %%from, %%from, %%offset;
	add.u64 %%to, %%to, %%offset;
	ld.global.b32 %%word, [%%from];
	st.global.b32 [%%to], %%word;
	ret;
}
`, maxShortCopies*shortCopyBytes, shortCopyBytes, copyThreads)

// A copier has that kernel from the device's first graph on, so that a program without a loop never compiles it. The
// device's lock guards it.
type copier struct{ module *module }

func (c *copier) prepare(d *device) error {
	if c.module != nil {
		return nil
	}
	m := d.modules.acquire(copySource, "short_copies")
	if err := m.load(d, 0); err != nil {
		d.modules.release(m)
		return err
	}
	c.module = m
	return nil
}

// takes reports whether the kernel can make a copy.
func (c *copier) takes(s shortCopy) bool {
	return c.module != nil && s.bytes <= maxShortCopy && (int(s.to|s.from)|s.bytes)%4 == 0
}

// launch queues copies whose destinations do not overlap. It needs the stream to itself.
func (c *copier) launch(d *device, copies ...shortCopy) error {
	d.params.Reset()
	list := d.params.Add(maxShortCopies * shortCopyBytes)[:0]
	for _, s := range copies {
		for _, field := range []uint64{uint64(s.to), uint64(s.from), uint64(s.bytes)} {
			list = binary.LittleEndian.AppendUint64(list, field)
		}
	}
	longest := slices.MaxFunc(copies, func(a, b shortCopy) int { return a.bytes - b.bytes }).bytes
	return d.driver.Launch(d.stream, &cu.Launch{
		Function: c.module.function, Params: d.params.List(),
		Grid: [3]uint32{uint32(roundUp(longest, 4*copyThreads) / (4 * copyThreads)), uint32(len(copies)), 1}, Block: [3]uint32{copyThreads, 1, 1},
	}, false)
}

func (s shortCopy) overlaps(other shortCopy) bool {
	return s.to < other.to+cu.Address(other.bytes) && other.to < s.to+cu.Address(s.bytes)
}

// onDevice returns the address by which a kernel reaches pinned memory.
func onDevice(p cu.Pinned) cu.Address { return cu.Address(unsafe.Pointer(unsafe.SliceData(p))) }
