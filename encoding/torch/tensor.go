package torch

import (
	"bytes"
	"fmt"
	"io"
	"math"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
)

// A storage is a run of bytes in a file, of which any number of tensors are views.
type storage struct {
	element   element
	size      int // bytes
	bigEndian bool

	// open returns a file that has the bytes, and where they start in it.
	open func() (f *input.File, offset int, err error)
}

// A tensor is a view of a storage. Its offset and strides count elements.
type tensor struct {
	storage        *storage
	element        element
	offset         int
	shape, strides []int

	size, span int // bytes: in row-major order, and from its first element to its last in the storage
}

// check sets the tensor's size and span, and returns an error unless it lies in its storage.
func (t *tensor) check() error {
	count, err := array.Size(array.U8, t.shape)
	if err == nil && (len(t.strides) != len(t.shape) || count > math.MaxInt/t.element.size) {
		err = fmt.Errorf("a tensor has the shape %v and %d strides", t.shape, len(t.strides))
	}
	if err != nil {
		return fmt.Errorf("corrupt: %w", err)
	}
	if count == 0 {
		return nil
	}
	length := t.storage.size / t.element.size
	room := length - t.offset - 1
	for i, n := range t.shape {
		if room < 0 || n > 1 && t.strides[i] > room/(n-1) {
			room = -1
			break
		}
		room -= (n - 1) * t.strides[i]
	}
	if room < 0 {
		return fmt.Errorf("corrupt: a tensor of shape %v, strides %v and offset %d does not lie in its storage of %d elements", t.shape, t.strides, t.offset, length)
	}
	t.size, t.span = count*t.element.size, (length-t.offset-room)*t.element.size
	return nil
}

// run returns how many axes come before the last ones that are contiguous together, and the bytes in those.
func (t *tensor) run() (outer, size int) {
	outer, n := len(t.shape), 1
	for outer > 0 && (t.shape[outer-1] == 1 || t.strides[outer-1] == n) {
		outer--
		n *= t.shape[outer]
	}
	return outer, n * t.element.size
}

// asStored reports whether the tensor's bytes are a run of its storage's.
func (t *tensor) asStored() bool {
	outer, _ := t.run()
	return outer == 0 && !t.storage.bigEndian
}

// read returns the elements in little-endian row-major order.
func (t *tensor) read() ([]byte, error) {
	if t.size == 0 {
		return []byte{}, nil
	}
	f, start, err := t.storage.open()
	if err != nil {
		return nil, err
	}
	span, err := f.Bytes(start+t.offset*t.element.size, t.span)
	if err != nil || t.asStored() {
		return span, err
	}
	data := make([]byte, 0, t.size)
	outer, run := t.run()
	var gather func(axis, at int)
	gather = func(axis, at int) {
		if axis == outer {
			data = append(data, span[at:at+run]...)
			return
		}
		for i := range t.shape[axis] {
			gather(axis+1, at+i*t.strides[axis]*t.element.size)
		}
	}
	gather(0, 0)
	if t.storage.bigEndian {
		input.SwapBytes(data, t.element.size)
	}
	return data, nil
}

func (t *tensor) reader() (*io.SectionReader, error) {
	if t.size > 0 && t.asStored() {
		f, start, err := t.storage.open()
		return io.NewSectionReader(f, int64(start+t.offset*t.element.size), int64(t.size)), err
	}
	data, err := t.read()
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), err
}
