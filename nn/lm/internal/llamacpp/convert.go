package llamacpp

import (
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/gguf"
)

// pieceSize is how many values are converted at a time: whole blocks of any type, and work for many processors.
const pieceSize = 1 << 19

// Convert returns a reader of the values in r in another type. They must fill whole blocks of both.
func Convert(r io.Reader, from, to gguf.Type) io.Reader {
	if from == to {
		return r
	}
	return &converter{r: r, from: from, to: to}
}

type converter struct {
	r        io.Reader
	from, to gguf.Type
	ready    []byte
}

func (c *converter) Read(p []byte) (int, error) {
	if len(c.ready) == 0 {
		elements, bytes := c.from.Block()
		data, err := io.ReadAll(io.LimitReader(c.r, int64(pieceSize/elements*bytes)))
		switch {
		case err != nil:
			return 0, err
		case len(data) == 0:
			return 0, io.EOF
		case len(data)%bytes != 0:
			return 0, io.ErrUnexpectedEOF
		}
		values, err := decode(data, c.from)
		if err == nil {
			c.ready, err = encode(values, c.to)
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, c.ready)
	c.ready = c.ready[n:]
	return n, nil
}

func decode(data []byte, from gguf.Type) ([]float32, error) {
	elements, bytes := from.Block()
	n := len(data) / bytes * elements
	switch {
	case from.Storage() != 0:
		values := make([]float32, n)
		from.Storage().Dequantize(values, data)
		return values, nil
	case from.DType().IsFloat():
		return array.ToSlice[float32](array.Array{DType: from.DType(), Shape: []int{n}, Data: data})
	}
	return nil, errors.New("it is not of floats")
}

func encode(values []float32, to gguf.Type) ([]byte, error) {
	if to.DType() == 0 {
		return gguf.Quantize(to, values)
	}
	a, err := array.FromSlice(values).Convert(to.DType())
	return a.Data, err
}

// shift returns F32 data with a number added to each element.
func shift(data []byte, add float32) (sums []byte) {
	for at := 0; at < len(data); at += 4 {
		sums = binary.LittleEndian.AppendUint32(sums, math.Float32bits(math.Float32frombits(binary.LittleEndian.Uint32(data[at:]))+add))
	}
	return sums
}
