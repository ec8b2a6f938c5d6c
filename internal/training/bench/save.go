package bench

import (
	"path/filepath"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

// SaveSteps writes to dir/name.safetensors what a peer needs to check that it does the same work: a
// trial's weights, as "weights.NAME", its batches, as "inputs.BATCH.INDEX", and then the "losses" of a
// step on each. It writes nothing for a workload that does not train.
func (t *Trial) SaveSteps(dir, name string) error {
	if t.model == nil {
		return nil
	}
	if t.precise != nil {
		precise, err := t.precise()
		if err != nil {
			return err
		}
		return precise.SaveSteps(dir, name)
	}
	weights, err := nn.StateDict(t.model)
	if err != nil {
		return err
	}
	losses := make([]*ops.Tensor, batches)
	for b := range losses {
		if losses[b], err = t.Step(); err != nil {
			return err
		}
	}
	return train.SaveWeights(filepath.Join(dir, name+".safetensors"), map[string]any{"weights": weights, "inputs": t.inputs[:batches], "losses": ops.Stack(0, losses...)})
}
