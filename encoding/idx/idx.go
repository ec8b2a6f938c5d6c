// Package idx reads and writes IDX, the format of MNIST: two zero bytes, a type code, the rank,
// then the lengths as 32-bit integers and the elements in row-major order, all big-endian.
package idx

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
)

// dtypes is indexed by type code.
var dtypes = [...]array.DType{0x08: array.U8, 0x09: array.I8, 0x0b: array.I16, 0x0c: array.I32, 0x0d: array.F32, 0x0e: array.F64}

// ReadFile reads the array in a file. Whether that is gzipped is told by its contents.
func ReadFile(path string) (array.Array, error) { return input.ReadFile(path, decode) }

// Read reads the array that makes up the rest of r, gzipped or not.
func Read(r io.Reader) (array.Array, error) { return input.Read(r, decode) }

func decode(s *input.Stream, head []byte) (array.Array, error) {
	if len(head) == 0 || head[0] != 0 || len(head) > 1 && head[1] != 0 {
		return array.Array{}, input.Mistaken(head, "an IDX file")
	}
	magic, err := s.Next(4, "the header")
	if err != nil {
		return array.Array{}, err
	}
	if int(magic[2]) >= len(dtypes) || dtypes[magic[2]] == 0 {
		return array.Array{}, fmt.Errorf("not an IDX file, or corrupt: no type has the code %#02x", magic[2])
	}
	shape := make([]int, magic[3])
	lengths, err := s.Next(4*len(shape), "the shape")
	if err != nil {
		return array.Array{}, err
	}
	for i := range shape {
		shape[i] = int(binary.BigEndian.Uint32(lengths[4*i:]))
	}
	a, err := s.Array(dtypes[magic[2]], shape, true)
	if err == nil {
		err = s.End()
	}
	return a, err
}

// Write writes a, whose type must be U8, I8, I16, I32, F32 or F64.
func Write(w io.Writer, a array.Array) error {
	if err := a.Check(); err != nil {
		return err
	}
	code := slices.Index(dtypes[:], a.DType)
	if code < 0 {
		return fmt.Errorf("IDX has no type %v", a.DType)
	}
	out := []byte{0, 0, byte(code), byte(len(a.Shape))}
	for _, n := range a.Shape {
		if int64(n) > math.MaxUint32 {
			return fmt.Errorf("IDX cannot hold an axis of length %d", n)
		}
		out = binary.BigEndian.AppendUint32(out, uint32(n))
	}
	out = append(out, a.Data...)
	input.SwapBytes(out[len(out)-len(a.Data):], a.DType.Size())
	_, err := w.Write(out)
	return err
}
