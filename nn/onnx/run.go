package onnx

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
	"github.com/weft-ml/weft/nn/onnx/internal/program"
	"github.com/weft-ml/weft/ops"
)

// Call returns the outputs for some inputs, by name. They are as lazy as any tensor, and have gradients by the
// weights and the inputs. A type that tensors lack is carried in that of [Port.DType].Tensor.
//
// Call waits for the device only where the graph does: for a shape, a branch or a loop that depends on data. A loop ends
// with ctx's error once that is done.
func (m *Model) Call(ctx context.Context, inputs map[string]*ops.Tensor) (map[string]*ops.Tensor, error) {
	values, err := arrange(m, inputs, m.fromTensor)
	if err != nil {
		return nil, plain.Error(err)
	}
	outputs, err := m.shared.program.Run(m.newRun(ctx, m.cache(), operator.FromConstants), values)
	if err != nil {
		return nil, plain.Error(err)
	}
	byName := map[string]*ops.Tensor{}
	names, tensors := m.named(outputs)
	for i, name := range names {
		byName[name] = tensors[i].OnDevice
	}
	return byName, nil
}

// Forward returns the first output of a model that has one input, which makes it a layer. It panics with an [*ops.Error]
// where [Model.Call] has an error.
func (m *Model) Forward(x *ops.Tensor) *ops.Tensor {
	inputs, outputs := m.Inputs(), m.shared.program.Outputs
	if len(inputs) != 1 || len(outputs) == 0 || outputs[0].Sequence || outputs[0].Optional {
		panic(&ops.Error{Op: "Forward", Reason: fmt.Sprintf("the model takes %v and gives %v, so use Call", inputs, m.Outputs())})
	}
	results, err := m.Call(context.Background(), map[string]*ops.Tensor{inputs[0].Name: x})
	if err != nil {
		panic(&ops.Error{Op: "Forward", Reason: err.Error()})
	}
	return results[outputs[0].Name]
}

func (m *Model) newRun(ctx context.Context, c *cache, kept operator.Origin) *program.Run {
	return &program.Run{
		Context: ctx, Dev: m.Device, Generator: m.RNG, Constant: m.constant,
		Rewrite: m.shared.pass.Since(m.Device), Memo: c.memo, Kept: kept,
	}
}

// Run is [Model.Call] from host arrays to host arrays, whose types are those of [Port.DType]. It is the faster for inference:
// what follows from the weights alone is computed once for each version of them, and the graph is interpreted and built once for
// each shape of the inputs.
func (m *Model) Run(ctx context.Context, inputs map[string]array.Array) (map[string]array.Array, error) {
	outputs, err := m.run(ctx, inputs)
	return outputs, plain.Error(err)
}

func (m *Model) run(ctx context.Context, inputs map[string]array.Array) (map[string]array.Array, error) {
	values, err := arrange(m, inputs, m.fromArray)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := m.cache()
	key, uploaded := signature(values)
	r := c.recording(key)
	results, err := r.replay.Run(m.Device, uploaded)
	if results == nil && err == nil {
		if r, results, err = m.record(ctx, c, values); r.replay != nil {
			c.keep(key, r)
		}
	}
	if err != nil {
		return nil, err
	}
	defer trace.Recycle(results)
	outputs := make(map[string]array.Array, len(results))
	for i, t := range results {
		data, err := ops.ToBytes(t)
		if err != nil {
			return nil, err
		}
		if outputs[r.names[i]], err = operator.ToArray(r.types[i], t.Shape(), data); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// A recording is what a run evaluated, which serves any inputs of the same signature.
type recording struct {
	names  []string
	types  []wire.Type
	replay *trace.Replay // nil if it does not
}

// signature returns all that the graph which is built may depend on, of values that have just been made from arrays.
// It also returns their tensors on the device.
func signature(values []*operator.Value) (key []byte, tensors []*ops.Tensor) {
	for _, v := range values {
		switch {
		case v == nil:
			key = append(key, 0)
		case v.OnHost():
			key = append(graph.AppendInts(append(key, 1, byte(v.Type)), v.Shape()), v.Bytes()...)
		case v.IsTensor():
			key, tensors = graph.AppendInts(append(key, 2, byte(v.Type)), v.Shape()), append(tensors, v.OnDevice)
		case v.Items == nil:
			key = append(key, 3)
		default:
			inner, items := signature(v.Items)
			key, tensors = append(append(append(key, 4), inner...), 5), append(tensors, items...)
		}
	}
	return key, tensors
}

// record interprets the graph and evaluates its outputs.
func (m *Model) record(ctx context.Context, c *cache, values []*operator.Value) (r recording, results []*ops.Tensor, err error) {
	var standIns []*ops.Tensor
	values = narrowed(values, func(x *ops.Tensor) *ops.Tensor {
		standIns = append(standIns, trace.StandIn(x, 0))
		return standIns[len(standIns)-1]
	})
	run := m.newRun(ctx, c, operator.FromWeights)
	outputs, err := m.shared.program.Run(run, values)
	if err != nil {
		return r, nil, err
	}
	r.names, outputs = m.named(outputs)
	for _, v := range outputs {
		r.types, results = append(r.types, v.Type), append(results, v.OnDevice)
	}
	if len(results) > 0 {
		results, r.replay, err = trace.Record(standIns, results)
	}
	if run.Irregular {
		r.replay = nil
	}
	return r, results, err
}

// narrowed puts stand-ins for the tensors of values, and rounds or wraps those of the types that arrays lack.
func narrowed(values []*operator.Value, standIn func(*ops.Tensor) *ops.Tensor) []*operator.Value {
	values = slices.Clone(values)
	for i, v := range values {
		if v != nil && v.OnDevice != nil {
			values[i] = operator.Narrow(v.Type, standIn(v.OnDevice))
		} else if v != nil && v.Items != nil {
			values[i] = operator.Sequence(v.Type, narrowed(v.Items, standIn))
		}
	}
	return values
}
