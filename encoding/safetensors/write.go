package safetensors

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/atomicfile"
)

// An Entry is an array to be written. Its data is fetched when its turn comes, so that a model on
// a device never has to be in host memory whole.
type Entry struct {
	Name  string
	DType array.DType
	Shape []int
	Data  func() ([]byte, error) // called once; little-endian and row-major
}

// Entries returns entries for arrays that are in memory, in the order of their names.
func Entries(arrays map[string]array.Array) []Entry {
	entries := make([]Entry, 0, len(arrays))
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		a := arrays[name]
		entries = append(entries, Entry{name, a.DType, a.Shape, func() ([]byte, error) { return a.Data, nil }})
	}
	return entries
}

// Write writes entries and metadata, which may be nil. Wider types go first, which keeps every
// array aligned; among equals the order is that of entries.
func Write(w io.Writer, entries []Entry, metadata map[string]string) error {
	entries, header, err := layOut(entries, metadata)
	if err != nil {
		return err
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	for _, e := range entries {
		data, err := e.Data()
		if err == nil {
			err = array.Array{DType: e.DType, Shape: e.Shape, Data: data}.Check()
		}
		if err != nil {
			return fmt.Errorf("array %q: %w", e.Name, err)
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile is [Write] to a file, atomically: a failure leaves what was at path.
func WriteFile(path string, entries []Entry, metadata map[string]string) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, entries, metadata) })
}
