package gguf

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/weft-ml/weft/internal/files/atomicfile"
)

// maxName is the most bytes in a tensor's name that ggml reads.
const maxName = 63

// An Entry is a tensor to be written. Its data is fetched when its turn comes, so that a model never has to be in
// memory whole.
type Entry struct {
	Tensor
	Data func() ([]byte, error) // called once
}

// Write writes a file of version 3, with the keys sorted and the tensors in their order.
func Write(w io.Writer, entries []Entry, metadata Metadata) error {
	alignment, err := metadata.alignment()
	if err != nil {
		return err
	}
	write := func(b []byte) error {
		_, err := w.Write(b)
		if err == nil {
			_, err = w.Write(make([]byte, padded(int64(len(b)), alignment)-int64(len(b))))
		}
		return err
	}
	header, err := layOut(entries, metadata, alignment)
	if err == nil {
		err = write(header)
	}
	if err != nil {
		return err
	}
	for _, e := range entries {
		data, err := e.Data()
		if size, _ := e.Size(); err == nil && len(data) != size {
			err = fmt.Errorf("%v%v takes %d bytes, not %d", e.Type, e.Shape, size, len(data))
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", e.Name, err)
		}
		if err := write(data); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile is [Write] to a file, atomically: a failure leaves what was at path.
func WriteFile(path string, entries []Entry, metadata Metadata) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, entries, metadata) })
}

// layOut returns the header.
func layOut(entries []Entry, metadata Metadata, alignment int64) ([]byte, error) {
	b := order.AppendUint32([]byte(magic), version)
	b = order.AppendUint64(order.AppendUint64(b, uint64(len(entries))), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		code, err := codeOf(metadata[key])
		if err == nil {
			b, err = appendValue(order.AppendUint32(appendString(b, key), code), metadata[key], 0)
		}
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", key, err)
		}
	}
	var offset int64
	seen := map[string]bool{}
	for _, e := range entries {
		size, err := e.Size()
		if err := cmp.Or(err, e.check(seen)); err != nil {
			return nil, err
		}
		b = order.AppendUint32(appendString(b, e.Name), uint32(len(e.Shape)))
		for _, n := range slices.Backward(e.Shape) {
			b = order.AppendUint64(b, uint64(n))
		}
		b = order.AppendUint64(order.AppendUint32(b, uint32(e.Type)), uint64(offset))
		offset += padded(int64(size), alignment)
	}
	return b, nil
}

func (e Entry) check(seen map[string]bool) error {
	switch {
	case seen[e.Name]:
		return fmt.Errorf("there are two tensors named %q", e.Name)
	case len(e.Name) > maxName:
		return fmt.Errorf("the name %q has over %d bytes", e.Name, maxName)
	case len(e.Shape) > maxRank:
		return fmt.Errorf("tensor %q has %d axes, and the limit is %d", e.Name, len(e.Shape), maxRank)
	}
	seen[e.Name] = true
	return nil
}
