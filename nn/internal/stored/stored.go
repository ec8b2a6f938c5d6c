// Package stored uses the arrays of a file of weights without holding one in host memory whole.
package stored

import (
	"bytes"
	"fmt"
	"io"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/ops"
)

// Tensor returns an array on a device, widened as [array.Array.Widen] does.
func Tensor(dev *ops.Device, f tensorfile.File, name string) (t *ops.Tensor, err error) {
	if mistake := ops.Try(func() { t, err = read(dev, f, name) }); mistake != nil {
		err = mistake
	}
	if err != nil {
		return nil, fmt.Errorf("loading %q: %w", name, err)
	}
	return t, nil
}

func read(dev *ops.Device, f tensorfile.File, name string) (*ops.Tensor, error) {
	dtype, shape, _ := f.Describe(name) // Reading meets any error again.
	if data, err := f.Data(name); err == nil && dtype.IsFloat() && dtype == array.DType(dtype.Tensor()) {
		return ops.FromReader(dev, dtype.Tensor(), data, shape...)
	}
	a, err := f.Array(name)
	if err == nil {
		a, err = a.Widen()
	}
	if err != nil {
		return nil, err
	}
	return ops.FromBytes(dev, a.DType.Tensor(), a.Data, a.Shape...), nil
}

// Equal reports whether two arrays can be read and have the same bytes.
func Equal(f tensorfile.File, a, b string) bool {
	x, errX := f.Data(a)
	y, errY := f.Data(b)
	if errX != nil || errY != nil || x.Size() != y.Size() {
		return false
	}
	const piece = 64 << 10
	p, q := make([]byte, piece), make([]byte, piece)
	for left := x.Size(); left > 0; left -= piece {
		n := min(left, piece)
		_, errX = io.ReadFull(x, p[:n])
		_, errY = io.ReadFull(y, q[:n])
		if errX != nil || errY != nil || !bytes.Equal(p[:n], q[:n]) {
			return false
		}
	}
	return true
}
