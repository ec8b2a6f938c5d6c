package onnx

import (
	"fmt"
	"io"
	"math"
	"path/filepath"

	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/nn/onnx/internal/program"
	"github.com/weft-ml/weft/ops"
)

// Save writes the model's graph, as it was loaded, with its present weights. A model of 2 GiB or more has those in a
// second file, whose path is the same with ".data" added. A failure leaves what was at path.
func (m *Model) Save(path string) error {
	held := map[*wire.Tensor]*program.Constant{}
	for _, c := range m.shared.program.Constants {
		held[c.Tensor] = c
	}
	return write(path, m.shared.source, func(t *wire.Tensor) ([]byte, error) {
		if t.Data != nil {
			return t.Bytes()
		}
		v := m.variable(held[t])
		if v == nil {
			return nil, fmt.Errorf("the weight %q is in neither Weights nor Buffers", held[t].Name)
		}
		if operator.Carried(t.Type) {
			return ops.ToBytes(v)
		}
		return ops.ToBytes(v.Tensor().Cast(operator.Carrier(t.Type)))
	})
}

// maxFile is the size of the largest message that protobuf's libraries read.
var maxFile int64 = math.MaxInt32

func write(path string, m *wire.Model, contents wire.Contents) error {
	checked := func(t *wire.Tensor) ([]byte, error) {
		data, err := contents(t)
		if err == nil && len(data) != t.Type.Bytes(t.Len()) {
			return nil, fmt.Errorf("the weight %q is no longer %v%v", t.Name, t.Type, t.Shape)
		}
		return data, err
	}
	file, _ := wire.Encode(m, "")
	if file.Size() <= maxFile {
		return atomicfile.Write(path, func(w io.Writer) error { return file.Write(w, checked) })
	}
	name := filepath.Base(path)
	file, external := wire.Encode(m, name+".data")
	return atomicfile.Replace(filepath.Dir(path), name, func(stage string) ([]string, error) {
		for name, s := range map[string]*wire.Stream{name: file, name + ".data": external} {
			if err := atomicfile.Write(filepath.Join(stage, name), func(w io.Writer) error { return s.Write(w, checked) }); err != nil {
				return nil, err
			}
		}
		return nil, nil
	})
}
