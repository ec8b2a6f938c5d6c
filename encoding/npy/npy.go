// Package npy reads and writes NumPy's files: .npy, which holds one array, and .npz, a zip archive
// of them. It reads either byte order, C and Fortran order and header versions 1 to 3, and never
// reads a pickle.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/input"
)

const (
	magic     = "\x93NUMPY"
	maxHeader = 1 << 20
)

// ReadFile reads the array in a file, which may be gzipped.
func ReadFile(path string) (array.Array, error) {
	return input.ReadFile(path, func(s *input.Stream, head []byte) (array.Array, error) {
		if !startsLikeNPY(head) {
			return array.Array{}, input.Mistaken(head, "an npy file")
		}
		a, err := readAll(s)
		if errors.Is(err, input.ErrMore) {
			err = fmt.Errorf("%w; or else it holds several arrays, which npy.Read reads in turn", err)
		}
		return a, err
	})
}

// Read reads one array from r and nothing after it, so it also reads arrays that were saved one
// after another. It returns [io.EOF] if r has ended.
func Read(r io.Reader) (array.Array, error) {
	var first [1]byte
	if _, err := io.ReadFull(r, first[:]); err != nil {
		return array.Array{}, err
	}
	return read(input.NewStream(io.MultiReader(strings.NewReader(string(first[:])), r)))
}

func startsLikeNPY(head []byte) bool {
	return len(head) > 0 && strings.HasPrefix(magic, string(head[:min(len(head), len(magic))]))
}

// readAll reads an array that should be all of s.
func readAll(s *input.Stream) (array.Array, error) {
	a, err := read(s)
	if err == nil {
		err = s.End()
	}
	return a, err
}

func read(s *input.Stream) (array.Array, error) {
	h, err := readHeader(s)
	if err != nil {
		return array.Array{}, err
	}
	a, err := s.Array(h.dtype, h.shape, h.bigEndian)
	if err == nil && h.fortran && len(a.Shape) > 1 {
		a.Data = rowMajor(a)
	}
	return a, err
}

func readHeader(s *input.Stream) (header, error) {
	start, err := s.Next(len(magic)+2, "the signature")
	if err != nil {
		return header{}, err
	}
	if !startsLikeNPY(start) {
		rest, _ := io.ReadAll(io.LimitReader(s, input.HeadSize)) // only to word the error
		return header{}, input.Mistaken(append(start, rest...), "an npy file")
	}
	lengthSize := 4
	switch major, minor := start[len(magic)], start[len(magic)+1]; {
	case major < 1 || major > 3 || minor != 0:
		return header{}, fmt.Errorf("npy version %d.%d is unknown, or the file is corrupt", major, minor)
	case major == 1:
		lengthSize = 2
	}
	field, err := s.Next(lengthSize, "the header's length")
	if err != nil {
		return header{}, err
	}
	length := binary.LittleEndian.Uint32(append(field, 0, 0))
	if length > maxHeader {
		return header{}, fmt.Errorf("the header claims %d bytes, and the limit is %d", length, maxHeader)
	}
	text, err := s.Next(int(length), "the header")
	if err != nil {
		return header{}, err
	}
	return parseHeader(string(text))
}

// rowMajor reorders the data of an array whose first axis varies fastest.
func rowMajor(a array.Array) []byte {
	size, rank := a.DType.Size(), len(a.Shape)
	strides, index := make([]int, rank), make([]int, rank)
	for axis, stride := 0, size; axis < rank; axis++ {
		strides[axis] = stride
		stride *= a.Shape[axis]
	}
	out := make([]byte, 0, len(a.Data))
	for from := 0; len(out) < len(a.Data); {
		out = append(out, a.Data[from:from+size]...)
		for axis := rank - 1; axis >= 0; axis-- {
			from += strides[axis]
			if index[axis]++; index[axis] < a.Shape[axis] {
				break
			}
			from -= index[axis] * strides[axis]
			index[axis] = 0
		}
	}
	return out
}

// WriteFile writes a to a file, atomically: a failure leaves what was at path.
func WriteFile(path string, a array.Array) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, a) })
}

// Write writes a as numpy.save does. NumPy has no BF16 and no 8-bit floats: convert those first.
func Write(w io.Writer, a array.Array) error {
	if err := a.Check(); err != nil {
		return err
	}
	text, ok := formatHeader(a)
	if !ok {
		return fmt.Errorf("%w: NumPy has no type %v; convert the array to f32", errors.ErrUnsupported, a.DType)
	}
	// Spaces and a newline bring the data to a multiple of 64 bytes.
	const before = len(magic) + 4
	text += strings.Repeat(" ", -(before+len(text)+1)&63) + "\n"
	head := binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text)))
	if _, err := w.Write(append(head, text...)); err != nil {
		return err
	}
	_, err := w.Write(a.Data)
	return err
}
