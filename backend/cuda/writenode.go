package cuda

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// A writeNode is a kernel node that makes a small write, such as the scalars of a step, from its own parameters.
// Unlike a copy before the graph, it holds up only the steps that read that memory.
type writeNode struct {
	vertex vertex
	module *module
	ref    backend.Ref // what the graph lets it write
	room   int         // bytes of its parameter
	loaded bool        // whether it would write anything
}

// writeSource has each thread copy a word from the parameters. Its verb is their size.
const writeSource = `.version 6.3
.target sm_75
.address_size 64

.visible .entry small_write(.param .b64 to, .param .b32 bytes, .param .align 4 .b8 data[%d])
{
	.reg .pred %%done;
	.reg .b32 %%n, %%i, %%word;
	.reg .b64 %%offset, %%from, %%dst;
	ld.param.b32 %%n, [bytes];
	mov.u32 %%i, %%tid.x;
	shl.b32 %%i, %%i, 2;
	setp.ge.u32 %%done, %%i, %%n;
	@%%done ret;
	cvt.u64.u32 %%offset, %%i;
	mov.u64 %%from, data;
	add.u64 %%from, %%from, %%offset;
	ld.param.b32 %%word, [%%from];
	ld.param.b64 %%dst, [to];
	add.u64 %%dst, %%dst, %%offset;
	st.global.b32 [%%dst], %%word;
	ret;
}
`

// destination returns the part of a binding that n writes, if a node can do that: the write
// must be of whole words, and touch just one binding, since hazards are tracked by binding.
func (r *replay) destination(n smallWrite) (ref backend.Ref, ok bool) {
	if len(n.data) == 0 || len(n.data)%4 != 0 || n.address%4 != 0 {
		return ref, false
	}
	for i, start := range r.bindings {
		if n.address < start+cu.Address(r.sizes[i]) && start < n.address+cu.Address(len(n.data)) {
			if ok {
				return ref, false
			}
			ref, ok = backend.Ref{Binding: i, Offset: int(n.address - start), Size: len(n.data), Written: true}, true
		}
	}
	return ref, ok
}

func newWriteNode(d *device, g cu.Graph, ref backend.Ref) (*writeNode, error) {
	c := &writeNode{ref: ref, room: 128}
	for c.room < ref.Size {
		c.room *= 4
	}
	c.module = d.modules.acquire(fmt.Sprintf(writeSource, c.room), "small_write")
	err := c.module.load(d, 0)
	if err == nil {
		c.vertex.node, err = d.driver.AddKernel(g, nil, c.bind(d, smallWrite{}))
	}
	if err != nil {
		d.modules.release(c.module)
		return nil, err
	}
	c.vertex.kernel = true
	return c, nil
}

func (c *writeNode) bind(d *device, n smallWrite) *cu.Launch {
	d.params.Reset()
	binary.LittleEndian.PutUint64(d.params.Add(8), uint64(n.address))
	binary.LittleEndian.PutUint32(d.params.Add(4), uint32(len(n.data)))
	copy(d.params.Add(c.room), n.data)
	return &cu.Launch{
		Function: c.module.function, Params: d.params.List(),
		Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{uint32(c.room / 4), 1, 1},
	}
}

// set sets what the next launch of x writes, which may be nothing.
func (c *writeNode) set(d *device, x cu.Exec, n smallWrite) error {
	if !c.loaded && len(n.data) == 0 {
		return nil
	}
	if err := d.driver.SetKernel(x, c.vertex.node, c.bind(d, n)); err != nil {
		return err
	}
	c.loaded = len(n.data) > 0
	return nil
}
