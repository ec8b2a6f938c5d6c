package lm

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A Dense is the module of sentence-transformers that projects a text's vector.
type Dense struct {
	Linear     *nn.Linear
	Activation nn.Activation
}

// Forward maps [texts, in] to [texts, out], in x's type.
func (d *Dense) Forward(x *ops.Tensor) *ops.Tensor {
	return d.Activation.Forward(d.Linear.Forward(x).Cast(x.DType()))
}

var torchActivations = map[string]nn.Activation{
	"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU, "SiLU": nn.SiLU, "Sigmoid": nn.Sigmoid,
}

// torchActivation takes the dotted name of a class.
func torchActivation(class string) (nn.Activation, error) {
	a, ok := torchActivations[lastName(class)]
	if !ok || !strings.HasPrefix(class, "torch.") {
		return 0, only(unsupported("the activation %.80q", class), slices.Sorted(maps.Keys(torchActivations))...)
	}
	return a, nil
}

func (s *sentences) dense() []module {
	return slices.DeleteFunc(slices.Clone(s.modules), func(m module) bool { return !m.isDense() })
}

// loadDense reads each Dense module from its own folder.
func (t *Transformer) loadDense() error {
	f := t.folder
	width := f.spec.Width * len(f.sentences.modes)
	for _, m := range f.sentences.dense() {
		name := path.Join(m.Path, configName)
		config := struct {
			In         int `json:"in_features"`
			Out        int `json:"out_features"`
			Bias       bool
			Activation string `json:"activation_function"`
		}{Bias: true, Activation: "torch.nn.Tanh"}
		if err := cmp.Or(f.Read(name), f.Decode(name, &config)); err != nil {
			return err
		}
		activation, err := torchActivation(config.Activation)
		if config.In != width {
			err = fmt.Errorf("in_features is %d, and the vectors have %d dimensions", config.In, width)
		}
		if err != nil {
			return f.Named(name, err)
		}
		d := &Dense{new(nn.Linear), activation}
		t.Dense, width = append(t.Dense, d), config.Out
		slots := []slot{single("linear.weight", config.Out, config.In)}
		if config.Bias {
			slots = append(slots, single("linear.bias", config.Out))
		}
		if err := t.readDense(m.Path, slots, &d.Linear.Weight, &d.Linear.Bias); err != nil {
			return f.Named(m.Path, err)
		}
	}
	return nil
}

// readDense gives each slot's Var the type of pooling.
func (t *Transformer) readDense(dir string, slots []slot, vars ...**ops.Var) error {
	file, err := openIn(t.folder.Folder, dir)
	if err != nil {
		return err
	}
	defer file.Close()
	w, err := newWeights(file, "")
	if err == nil {
		err = w.check(&spec{slots: slots})
	}
	for i := 0; err == nil && i < len(slots); i++ {
		*vars[i], err = w.read(t.Device(), t.held().Compute(), slots[i])
	}
	return err
}

// addDense adds the weights of the Dense modules to the files of a saved folder.
func (t *Transformer) addDense(files map[string][]byte, dtype ops.DType) error {
	var modules []module
	if t.folder.sentences != nil {
		modules = t.folder.sentences.dense()
	}
	if len(t.Dense) != len(modules) {
		return fmt.Errorf("the model has %d Dense modules, and its %s has %d", len(t.Dense), modulesName, len(modules))
	}
	for i, m := range modules {
		var entries []safetensors.Entry
		for name, v := range nn.Find[*ops.Var](t.Dense[i]) {
			entries = append(entries, safetensors.Entry{
				Name: name, DType: array.DType(dtype), Shape: v.Shape(), Data: func() ([]byte, error) { return bytesAs(v.Tensor(), dtype) },
			})
		}
		var file bytes.Buffer
		if err := safetensors.Write(&file, entries, map[string]string{"format": "pt"}); err != nil {
			return err
		}
		files[path.Join(m.Path, weightsName)] = file.Bytes()
	}
	return nil
}
