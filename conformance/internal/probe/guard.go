package probe

import (
	"bytes"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// What a kernel may do with a byte.
const (
	mayRead = 1 << iota
	mayWrite
)

// A window is a copy of the memory in and around one operand.
type window struct {
	buffer backend.Buffer
	offset int
	before []byte
	rights []uint8 // for each byte
}

// guarded runs the kernel with its outputs and scratch poisoned, and checks that it leaves alone its
// inputs, the gaps in its outputs, and the margins around all of them.
func (e *executable) guarded(args []backend.Span) error {
	arrays := e.arrays
	windows := make([]window, len(arrays))
	for i, a := range arrays {
		if a.Bytes() > args[i].Size {
			return fmt.Errorf("the compiler gave %d bytes to operand %d of %v", args[i].Size, i, e.kernel)
		}
		first, end := a.Bounds()
		size := (end-first)*a.DType.Size() + 2*margin
		windows[i] = window{args[i].Buffer, args[i].Offset + first*a.DType.Size() - margin, nil, make([]uint8, size)}
	}
	before, err := contents(windows)
	if err != nil {
		return err
	}
	for i := range windows {
		windows[i].before = before[i]
	}
	for i, a := range arrays {
		for j := range windows {
			windows[j].grant(rights(e.kernel, i, a), a, args[i], &windows[i])
		}
	}
	for i, w := range windows {
		if arrays[i].Written {
			if err := w.poison(); err != nil {
				return err
			}
		}
	}
	if err := e.Executable.Run(args); err != nil {
		return err
	}
	after, err := contents(windows)
	if err != nil {
		return err
	}
	for i, w := range windows {
		if at, found := w.stray(after[i]); found {
			return fmt.Errorf("a stray write at byte %d of operand %d of %T %v", w.offset+at-args[i].Offset, i, e.kernel, e.kernel)
		}
	}
	return nil
}

// contents reads the windows. Those that are near each other take one read, as each waits for the device.
func contents(windows []window) ([][]byte, error) {
	const near = 64 << 10
	all := make([][]byte, len(windows))
	for i, w := range windows {
		if all[i] != nil {
			continue
		}
		var together []int
		start, end := w.offset, w.offset
		for j, v := range windows {
			if all[j] == nil && v.buffer == w.buffer && max(v.offset-w.offset, w.offset-v.offset) < near {
				together, start, end = append(together, j), min(start, v.offset), max(end, v.offset+len(v.rights))
			}
		}
		data := make([]byte, end-start)
		if err := w.buffer.Read(start, data); err != nil {
			return nil, err
		}
		for _, j := range together {
			all[j] = data[windows[j].offset-start:][:len(windows[j].rights)]
		}
	}
	return all, nil
}

func rights(kernel backend.Kernel, operand int, a spec.Array) uint8 {
	switch k := kernel.(type) {
	case *backend.Combining:
		return rights(k.Kernel, operand, a)
	case *backend.Scatter:
		if a.Extent != 0 {
			return mayRead | mayWrite
		}
	case *backend.Fused:
		if operand == len(k.Head.Operands()) {
			return 0 // The tail reads only what the head has written.
		}
	}
	if a.Written {
		return mayWrite
	}
	return mayRead
}

// grant adds rights to those of w's bytes that an array addresses. Its own window is given.
func (w *window) grant(rights uint8, a spec.Array, span backend.Span, own *window) {
	if w.buffer != own.buffer || w.offset >= own.offset+len(own.rights)-margin || own.offset+margin >= w.offset+len(w.rights) {
		return
	}
	for at := range addresses(a, span.Offset-w.offset) {
		if at >= 0 && at < len(w.rights) {
			w.rights[at] |= rights
		}
	}
}

// poison spoils the bytes that the kernel must write and may not read.
func (w *window) poison() error {
	spoiled := bytes.Clone(w.before)
	for at, rights := range w.rights {
		if rights == mayWrite {
			spoiled[at] = poison
		}
	}
	return w.buffer.Write(w.offset, spoiled)
}

// stray returns the first byte that has changed and should not have.
func (w *window) stray(after []byte) (at int, found bool) {
	for at, rights := range w.rights {
		if rights&mayWrite == 0 && after[at] != w.before[at] {
			return at, true
		}
	}
	return 0, false
}
