package bench

import (
	"fmt"
	"path/filepath"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// SaveSteps writes to dir/name.safetensors what a peer needs to check that it does the same work: a
// trial's weights, as "weights.NAME", its batches, as "inputs.BATCH.INDEX", and then the "losses" of a
// step on each. It writes nothing for a workload that does not train.
func (t *Trial) SaveSteps(dir, name string) error {
	if t.model == nil {
		return nil
	}
	weights, err := nn.StateDict(t.model)
	if err != nil {
		return err
	}
	var entries []safetensors.Entry
	add := func(name string, x *ops.Tensor) {
		entries = append(entries, safetensors.Entry{
			Name: name, DType: array.DType(x.DType()), Shape: x.Shape(),
			Data: func() ([]byte, error) { return ops.ToBytes(x) },
		})
	}
	for _, name := range weights.Names() {
		add("weights."+name, weights[name])
	}
	losses := make([]*ops.Tensor, batches)
	for b, inputs := range t.inputs {
		for i, x := range inputs {
			add(fmt.Sprintf("inputs.%d.%d", b, i), x)
		}
		if losses[b], err = t.Step(); err != nil {
			return err
		}
	}
	add("losses", ops.Stack(0, losses...))
	return safetensors.WriteFile(filepath.Join(dir, name+".safetensors"), entries, nil)
}
