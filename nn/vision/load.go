package vision

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

const (
	configName    = "config.json"
	processorName = "preprocessor_config.json"
)

// An Option changes how a model is loaded.
type Option func(*settings)

type settings struct {
	dtype ops.DType
	rng   *ops.RNG
}

// WithDType sets the type of the weights, which is otherwise F32. To train in a half type, see [nn.Mixed].
func WithDType(dtype ops.DType) Option {
	option.Require("WithDType", dtype.IsFloat(), "%v is not a type of floats", dtype)
	return func(s *settings) { s.dtype = dtype }
}

// WithRNG sets the generator for dropout, which otherwise has a random seed.
func WithRNG(rng *ops.RNG) Option { return func(s *settings) { s.rng = rng } }

// A family is a kind of backbone.
type family struct {
	class     string // what the names of transformers' classes start with
	processor string // the one to assume if its file names none
	headName  string
	renames   *strings.Replacer // from other spellings of the names of weights

	build func(b *builder, config []byte) (backbone nn.Layer, features int, err error)
	head  func(*nn.Linear) nn.Layer
}

var families = map[string]family{"resnet": resNetFamily, "vit": vitFamily}

// A folder is what a model knows besides its weights.
type folder struct {
	files     map[string][]byte
	modelType string
	family    family
	processor *processor
	problem   string // the config's problem_type
	features  int

	dev   *ops.Device
	dtype ops.DType
}

// config is the part of config.json that all families have.
type config struct {
	ModelType    string         `json:"model_type"`
	Channels     int            `json:"num_channels"`
	Labels       map[int]string `json:"id2label"`
	LabelCount   int            `json:"num_labels"`
	Problem      string         `json:"problem_type"`
	Quantization map[string]any `json:"quantization_config"`
	PrunedHeads  map[string]any `json:"pruned_heads"`
	CustomCode   map[string]any `json:"auto_map"`
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}

// Load reads a model, in evaluation mode, from a folder with its config.json, its preprocessor_config.json and its
// weights as safetensors or from torch.save. If the folder asks for something that Weft lacks, the error names that
// and matches [errors.ErrUnsupported].
func Load(dev *ops.Device, dir string, options ...Option) (*Model, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; name the folder that has %s and the weights", dir, configName)
	}
	return load(dev, jsonfile.Folder{Dir: dir}, input.OS, dir, options)
}

// LoadFS is [Load] for the root of a file system, such as the [fs.Sub] of an embed.FS.
func LoadFS(dev *ops.Device, fsys fs.FS, options ...Option) (*Model, error) {
	return load(dev, jsonfile.Folder{FS: fsys}, fsys, ".", options)
}

func load(dev *ops.Device, files jsonfile.Folder, fsys fs.FS, dir string, options []Option) (*Model, error) {
	s := option.Apply(settings{dtype: ops.F32, rng: ops.NewRNG(dev, rand.Uint64())}, options)
	option.Require("Load", s.rng.Device() == dev, "the generator must be on %v", dev)
	files.Files = map[string][]byte{}
	c := config{Channels: 3}
	if err := cmp.Or(files.Read(configName), files.Decode(configName, &c)); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, files.Named(configName, err)
	}
	f := &folder{files: files.Files, modelType: c.ModelType, family: families[c.ModelType], problem: c.Problem, dev: dev, dtype: s.dtype}
	err := files.Read(processorName)
	if err != nil {
		return nil, fmt.Errorf("%w; it says how to prepare pictures, and the image processor's save_pretrained writes it", err)
	}
	if f.processor, err = parseProcessor(f.files[processorName], f.family.processor, c.Channels); err != nil {
		return nil, files.Named(processorName, err)
	}

	path, err := tensorfile.Find(fsys, dir)
	if err != nil {
		return nil, err
	}
	weights, err := tensorfile.OpenFS(fsys, path)
	if err != nil {
		return nil, err
	}
	defer weights.Close()
	b, m := newBuilder(weights, f, s.rng), &Model{folder: f}
	if m.Backbone, f.features, err = f.family.build(b, f.files[configName]); err == nil && b.has(f.family.headName+".weight") {
		m.Labels, err = c.labels(b.rows(f.family.headName + ".weight"))
		m.Classifier = f.family.head(b.linear(f.family.headName, f.features, len(m.Labels), true))
	}
	if err = files.Named(configName, err); err == nil {
		err = input.Named(path, b.finish())
	}
	if err != nil {
		nn.Free(m)
		return nil, err
	}
	return nn.Eval(m), nil
}

func (c config) check() error {
	_, known := families[c.ModelType]
	switch {
	case c.ModelType == "":
		return unsupported("a config with no model_type, as timm's are; this package reads transformers' resnet and vit")
	case !known:
		return unsupported("model_type %.50q; this package has resnet and vit", c.ModelType)
	case c.Channels != 1 && c.Channels != 3:
		return unsupported("num_channels %d; a picture has 1 or 3", c.Channels)
	case len(c.Quantization) > 0:
		return unsupported("quantization_config")
	case len(c.PrunedHeads) > 0:
		return unsupported("pruned_heads")
	case len(c.CustomCode) > 0:
		return unsupported("auto_map, which names Python code of the model's own")
	}
	switch c.Problem {
	case "", "regression", "single_label_classification", "multi_label_classification":
		return nil
	}
	return unsupported("problem_type %.50q", c.Problem)
}

// labels returns the names of a head's n outputs.
func (c config) labels(n int) ([]string, error) {
	if said := cmp.Or(len(c.Labels), c.LabelCount, n); said != n {
		return nil, fmt.Errorf("it has %d labels, and the classifier's weight %d rows", said, n)
	}
	labels := make([]string, n)
	for i := range labels {
		name, ok := c.Labels[i]
		if !ok && len(c.Labels) > 0 {
			return nil, fmt.Errorf("id2label lacks %d", i)
		}
		labels[i] = cmp.Or(name, "LABEL_"+strconv.Itoa(i))
	}
	return labels, nil
}

var activations = map[string]nn.Activation{
	"relu": nn.ReLU, "relu6": nn.ReLU6, "gelu": nn.GELU, "gelu_python": nn.GELU, "gelu_new": nn.GELUTanh, "gelu_fast": nn.GELUTanh,
	"gelu_pytorch_tanh": nn.GELUTanh, "silu": nn.SiLU, "swish": nn.SiLU, "mish": nn.Mish, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "linear": nn.Identity,
}

func activation(name string) (nn.Activation, error) {
	a, ok := activations[name]
	if !ok {
		return a, unsupported("hidden_act %.50q", name)
	}
	return a, nil
}
