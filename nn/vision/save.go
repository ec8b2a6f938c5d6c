package vision

import (
	"fmt"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/modeldir"
	"github.com/weft-ml/weft/ops"
)

// Save writes a folder that [Load] and Python's transformers read: the weights, the labels and the preprocessing.
// Of the ranks of a group, only rank 0 writes.
//
// An older model in dir is replaced whole or, after a failure or a kill, not at all, and other files are left alone.
// It is an error if that model's weights are symbolic links, as in the hub's cache, or if dir has no model and
// a file would be overwritten.
func (m *Model) Save(dir string) error {
	if m.Device().Rank() != 0 {
		return nil
	}
	state, err := nn.StateDict(m)
	if err != nil {
		return err
	}
	defer func() {
		for _, t := range state {
			t.Free()
		}
	}()
	if head := state[m.folder.family.headName+".weight"]; m.Classifier != nil && (head == nil || head.Size(0) != len(m.Labels)) {
		return fmt.Errorf("the classifier is not one of transformers' for %d labels; make it with WithHead, or use train.SaveWeights", len(m.Labels))
	}
	config, err := m.savedConfig()
	if err != nil {
		return err
	}
	return modeldir.Write(dir, map[string][]byte{configName: config, processorName: m.folder.files[processorName]}, m.entries(state), nil)
}

func (m *Model) entries(state nn.State) (entries []safetensors.Entry) {
	for _, name := range state.Names() {
		t := state[name]
		if m.Classifier == nil {
			name = strings.TrimPrefix(name, m.folder.modelType+".")
		} else if strings.Contains(name, ".pooler.") {
			continue
		}
		entries = append(entries, safetensors.Entry{
			Name: name, DType: array.DType(t.DType()), Shape: t.Shape(), Data: func() ([]byte, error) { return ops.ToBytes(t) },
		})
	}
	return entries
}

var torchTypes = map[ops.DType]string{ops.F64: "float64", ops.F32: "float32", ops.F16: "float16", ops.BF16: "bfloat16"}

func (m *Model) savedConfig() ([]byte, error) {
	var c jsonfile.Object
	if err := jsonfile.Unmarshal(m.folder.files[configName], &c); err != nil {
		return nil, err
	}
	for _, key := range []string{"id2label", "label2id", "num_labels", "problem_type", "_name_or_path"} {
		delete(c, key)
	}
	c.Set("dtype", torchTypes[m.folder.dtype])
	c.Set("torch_dtype", torchTypes[m.folder.dtype]) // for transformers 4
	if c.Set("architectures", []string{m.folder.family.class + "Model"}); m.Classifier == nil {
		return c.Text(), nil
	}
	labels, ids := map[int]string{}, map[string]int{}
	for i, label := range m.Labels {
		labels[i], ids[label] = label, i
	}
	c.Set("architectures", []string{m.folder.family.class + "ForImageClassification"})
	c.Set("id2label", labels)
	c.Set("label2id", ids)
	if m.folder.problem != "" {
		c.Set("problem_type", m.folder.problem)
	}
	return c.Text(), nil
}
