package onnx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/nn/onnx/internal/program"
	"github.com/weft-ml/weft/ops"
)

// arrange returns a value for each of the graph's inputs, given tensors or arrays by name.
func arrange[T any](m *Model, given map[string]T, convert func(*program.Input, T) (*operator.Value, error)) ([]*operator.Value, error) {
	inputs := m.shared.program.Inputs
	values, used := make([]*operator.Value, len(inputs)), make([]string, 0, len(given))
	var problems []error
	take := func(in *program.Input, name string) *operator.Value {
		x, ok := given[name]
		if !ok {
			return nil
		}
		used = append(used, name)
		v, err := convert(in, x)
		if err != nil {
			problems = append(problems, fmt.Errorf("the input %q must be %v, but %w", name, in.Signature, err))
			return operator.None()
		}
		return v
	}
	for i := range inputs {
		in := &inputs[i]
		var items []*operator.Value
		for in.Sequence {
			item := take(in, in.Name+"."+strconv.Itoa(len(items)))
			if item == nil {
				break
			}
			items = append(items, item)
		}
		if !in.Sequence {
			values[i] = take(in, in.Name)
		}
		switch {
		case values[i] != nil || in.HasDefault:
		case in.Optional && items == nil:
			values[i] = operator.None()
		case in.Sequence:
			values[i] = operator.Sequence(in.Type, items)
		default:
			problems = append(problems, fmt.Errorf("the input %q, %v, is missing", in.Name, in.Signature))
		}
	}
	if len(used) < len(given) {
		var names []string
		for _, p := range m.Inputs() {
			names = append(names, p.String())
		}
		unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(given)), func(name string) bool { return slices.Contains(used, name) })
		problems = append(problems, fmt.Errorf("the model has no input %q; it takes %s", unknown, strings.Join(names, ", ")))
	}
	return values, errors.Join(problems...)
}

// fits reports whether an input may have a shape. The names of sizes bind nothing, as exporters give one to sizes that differ.
func fits(in *program.Input, shape []int) bool {
	return in.Shape == nil || slices.EqualFunc(in.Shape, shape, func(d wire.Dim, n int) bool { return d.Size < 0 || d.Size == n })
}

// typeOf returns that of an input, or if the file does not give one, that of what it is given.
func typeOf(in *program.Input, given ops.DType) wire.Type {
	if in.Type == 0 {
		return operator.TypeOf(given)
	}
	return in.Type
}

func (m *Model) fromTensor(in *program.Input, x *ops.Tensor) (*operator.Value, error) {
	switch {
	case x == nil:
		return nil, errors.New("it is nil")
	case x.DType() != operator.Carrier(typeOf(in, x.DType())) || !fits(in, x.Shape()):
		return nil, fmt.Errorf("it is %v%v", x.DType(), x.Shape())
	case x.Device() != m.Device:
		return nil, fmt.Errorf("it is on %v and the model on %v", x.Device(), m.Device)
	}
	v := operator.Narrow(typeOf(in, x.DType()), x)
	if in.OnHost && !in.Sequence && x.Numel() <= program.MaxOnHost && x.DType().IsInt() { // A float may want a gradient.
		return v.Download()
	}
	return v, nil
}

func (m *Model) fromArray(in *program.Input, a array.Array) (v *operator.Value, err error) {
	if err := a.Check(); err != nil {
		return nil, err
	}
	t := typeOf(in, a.DType.Tensor())
	carrier := operator.Carrier(t)
	lacked := t == wire.BF16 && a.DType == array.F32 || carrier.IsFloat() && operator.Carried(t) && a.DType.IsFloat() // by NumPy
	if a.DType != operator.ArrayType(t) && !lacked || !fits(in, a.Shape) {
		return nil, fmt.Errorf("it is %v", a)
	}
	if t != wire.U64 { // Its carrier has the same bits.
		if a, err = a.Convert(array.DType(carrier)); err != nil {
			return nil, err
		}
	}
	if in.OnHost && !in.Sequence && a.Len() <= program.MaxOnHost && !operator.Carried(t) {
		return operator.FromBytes(t, slices.Clone(a.Shape), a.Data), nil
	}
	err = ops.Try(func() { v = operator.Of(t, ops.FromBytes(m.Device, carrier, a.Data, a.Shape...)) })
	return v, err
}

// named lists the tensors among the graph's outputs, with those of a sequence numbered.
func (m *Model) named(outputs []*operator.Value) (names []string, values []*operator.Value) {
	for i, v := range outputs {
		name := m.shared.program.Outputs[i].Name
		if v.IsTensor() {
			names, values = append(names, name), append(values, v)
		}
		for j, item := range v.Items {
			names, values = append(names, name+"."+strconv.Itoa(j)), append(values, item)
		}
	}
	return names, values
}
