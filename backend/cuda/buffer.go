package cuda

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

var errFreed = errors.New("use after Free")

type buffer struct {
	device  *device
	address cu.Address
	size    int
	freed   bool // guarded by the device's lock
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	if bytes <= 0 {
		return nil, fmt.Errorf("cuda: cannot allocate %d bytes", bytes)
	}
	b := &buffer{device: d, size: bytes}
	err := d.do(func() (err error) {
		if b.address, err = d.driver.Alloc(bytes); errors.Is(err, cu.ErrOutOfMemory) {
			return d.outOfMemory(bytes)
		} else if err != nil {
			return err
		}
		d.children[b] = struct{}{}
		d.held += bytes
		return nil
	})
	if err != nil {
		return nil, wrap(err)
	}
	return b, nil
}

func (d *device) outOfMemory(asked int) error {
	free, err := d.driver.Available()
	return errors.Join(fmt.Errorf("%w: asked for %d bytes with %d held and %d of %d free",
		backend.ErrOutOfMemory, asked, d.held, free, d.card.Memory), err)
}

// locate returns the address of a part of b. The device's lock must be held.
func (b *buffer) locate(offset, size int) (cu.Address, error) {
	if b.freed {
		return 0, fmt.Errorf("buffer: %w", errFreed)
	}
	if offset < 0 || size < 0 || offset > b.size-size {
		return 0, fmt.Errorf("%d bytes at offset %d are outside a buffer of %d", size, offset, b.size)
	}
	return b.address + cu.Address(offset), nil
}

// locate returns the address of a span. The device's lock must be held.
func (d *device) locate(s backend.Span) (cu.Address, error) {
	b, ok := s.Buffer.(*buffer)
	if !ok || b.device != d {
		return 0, errors.New("the buffer is not of this device")
	}
	if s.Offset%backend.Align != 0 {
		return 0, fmt.Errorf("offset %d is not a multiple of %d", s.Offset, backend.Align)
	}
	return b.locate(s.Offset, s.Size)
}

func (b *buffer) Write(offset int, src []byte) error {
	d := b.device
	return wrap(d.doAhead(func() error {
		dst, err := b.locate(offset, len(src))
		if err != nil {
			return err
		}
		return d.uploads.write(d, dst, src)
	}))
}

func (b *buffer) Read(offset int, dst []byte) error {
	d := b.device
	return wrap(d.enter(func() error {
		return d.downloads.read(d, dst, func() (cu.Address, error) { return b.locate(offset, len(dst)) })
	}))
}

func (b *buffer) Free() { b.device.free(b) }

func (b *buffer) release() error {
	d := b.device
	b.freed = true
	d.uploads.forget(b.address, b.size)
	d.held -= b.size
	return errors.Join(d.driver.Drain(d.stream), d.driver.Free(b.address))
}
