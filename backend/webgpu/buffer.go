package webgpu

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgsl"
)

// chunk is the most bytes that are copied to or from a buffer at once.
const chunk = 16 << 20

type buffer struct {
	dev    *device
	id     uint64      // unlike a handle, never used again
	handle wgpu.Buffer // zero once freed
	size   int
}

var lastBuffer atomic.Uint64

func roundUp(n, unit int) int { return (n + unit - 1) &^ (unit - 1) }

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	b := &buffer{dev: d, id: lastBuffer.Add(1), size: bytes}
	err := d.use(func() (err error) {
		if bytes <= 0 {
			return fmt.Errorf("a buffer cannot have %d bytes", bytes)
		} else if bytes > d.info.MaxBuffer {
			return fmt.Errorf("%d bytes are over the adapter's limit of %d for a buffer: %w", bytes, d.info.MaxBuffer, backend.ErrOutOfMemory)
		}
		size := roundUp(bytes, backend.Align)
		if b.handle, err = d.gpu.NewBuffer(wgpu.Storage, size); errors.Is(err, backend.ErrOutOfMemory) {
			if err = d.drain(); err == nil { // Freed buffers keep their memory while work uses them.
				b.handle, err = d.gpu.NewBuffer(wgpu.Storage, size)
			}
		}
		if err == nil {
			d.buffers[b] = true
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// holds returns an error unless b is in use and has size bytes at offset.
func (b *buffer) holds(offset, size int) error {
	if b.handle == 0 {
		return errors.New("the buffer is freed")
	}
	if offset < 0 || size < 0 || size > b.size-offset {
		return fmt.Errorf("%d bytes at %d are outside a buffer of %d", size, offset, b.size)
	}
	return nil
}

func (b *buffer) Write(offset int, src []byte) error {
	return b.dev.use(func() error {
		if err := b.holds(offset, len(src)); err != nil {
			return err
		}
		for len(src) > 0 {
			var err error
			n := min(len(src), chunk) &^ 3
			if offset%4 == 0 && n > 0 {
				err = b.dev.write(b.handle, offset, src[:n])
			} else {
				n = min(len(src), 4-offset%4)
				err = b.splice(offset, src[:n])
			}
			if err != nil {
				return err
			}
			offset, src = offset+n, src[n:]
		}
		return nil
	})
}

// splice writes some of the bytes of one word.
func (b *buffer) splice(offset int, src []byte) (err error) {
	var word [4]byte
	copy(word[offset%4:], src)
	d, mask := b.dev, uint32(1<<(8*len(src))-1)<<(8*(offset%4))
	launch := wgsl.Splice(offset/4, mask, binary.LittleEndian.Uint32(word[:]))
	if d.splicer == nil {
		d.splicer = d.newExecutable(&wgsl.Program{Dispatches: []wgsl.Dispatch{launch}}, 1)
	}
	s := d.splicer.stages[0]
	if err := s.prepare(d); err != nil {
		return err
	}
	if err := d.write(s.params.Buffer, 0, paramBytes(launch.Params())); err != nil {
		return err
	}
	return d.splicer.run([]backend.Span{{Buffer: b, Size: b.size}})
}

func (b *buffer) Read(offset int, dst []byte) error {
	if len(dst) == 0 {
		return b.dev.use(func() error { return cmp.Or(b.holds(offset, 0), b.dev.drain()) })
	}
	for len(dst) > 0 {
		skip, n := offset%4, 0
		err := b.dev.read(func() (wgpu.Binding, error) {
			return wgpu.Binding{Buffer: b.handle, Offset: offset - skip, Size: min(roundUp(skip+len(dst), 4), chunk)}, b.holds(offset, len(dst))
		}, func(data []byte) { n = copy(dst, data[skip:]) })
		if err != nil {
			return err
		}
		offset, dst = offset+n, dst[n:]
	}
	return nil
}

func (b *buffer) Free() {
	b.dev.mu.Lock()
	defer b.dev.mu.Unlock()
	if b.handle != 0 {
		_ = b.dev.submit() // The device keeps the error.
		b.release()
	}
}

func (b *buffer) release() {
	b.dev.gpu.FreeBuffer(b.handle)
	delete(b.dev.buffers, b)
	b.handle = 0
}
