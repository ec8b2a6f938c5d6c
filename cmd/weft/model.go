package main

import (
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/hub"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

var hubName = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*(:.+)?$`)

// modelFlags name a pretrained model, and the type to compute in.
type modelFlags struct {
	name         string
	adapter      string          // a folder, or empty
	dtype        ops.DType       // zero unless it is given
	quantization lm.Quantization // likewise
}

func (m *modelFlags) declare(flags *flag.FlagSet, purpose string) {
	flags.StringVar(&m.name, "model", "", "the `folder` or GGUF file of a model "+purpose+", or owner/name or owner/name:Q4_K_M on the hub")
	flags.StringVar(&m.adapter, "adapter", "", "the `folder` of a PEFT adapter (LoRA) to apply to the model")
	flags.Func("dtype", "the `type` to compute in: f32, bf16 or f16 (default: that of the model's file on CUDA, and else f32); "+
		"or to quantise the weights to: "+quantizations(), m.setType)
}

func (m *modelFlags) setType(name string) error {
	for _, dtype := range []ops.DType{ops.F32, ops.BF16, ops.F16} {
		if strings.EqualFold(dtype.String(), name) {
			m.dtype = dtype
			return nil
		}
	}
	if m.quantization = lm.Quantization(strings.ToLower(name)); !slices.Contains(lm.Quantizations(), m.quantization) {
		return errors.New("it must be f32, bf16 or f16, or one of " + quantizations())
	}
	return nil
}

func quantizations() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(lm.Quantizations()), "[]"), " ", ", ")
}

// options returns those that load the model as -dtype and -adapter say.
func (m *modelFlags) options() []lm.Option {
	options := []lm.Option{lm.WithDType(m.dtype), lm.WithQuantization(m.quantization)}
	if m.adapter != "" {
		options = append(options, lm.WithLoRA(m.adapter))
	}
	return options
}

// load returns the language model, after downloading it if need be.
func (m *modelFlags) load(in *invocation, dev *ops.Device) (*lm.Model, error) {
	dir, err := m.folder(in)
	if err != nil {
		return nil, err
	}
	return loadModel(dev, dir, m.options()...)
}

// folder returns where the model is. It is downloaded if it is named as owner/name and no folder is.
func (m *modelFlags) folder(in *invocation) (string, error) {
	untagged := !strings.Contains(m.name, ":")
	isFile := untagged && strings.EqualFold(filepath.Ext(m.name), ".gguf")
	if _, err := os.Stat(m.name); errors.Is(err, fs.ErrNotExist) && hubName.MatchString(m.name) && !isFile {
		dir, err := hub.Download(in.ctx, m.name, hub.Progress(in.stderr))
		if err != nil && untagged && strings.Contains(strings.ToLower(m.name), "gguf") {
			err = fmt.Errorf("%w; for a GGUF file, add its tag, as in %s:Q4_K_M", err, m.name)
		}
		if err != nil {
			return "", fmt.Errorf("there is no folder %s, so it was taken for a model on the hub: %w", m.name, err)
		}
		return dir, nil
	}
	return m.name, nil
}

// loadModel is [lm.Load], except for a folder of weft train whose model was not saved with each checkpoint. If
// that run was killed, its model is older than the checkpoint, or missing.
func loadModel(dev *ops.Device, dir string, options ...lm.Option) (*lm.Model, error) {
	m, err := lm.Load(dev, dir, options...)
	switch notes := peekNotes(dir); {
	case notes["run_format"] != runFormat || notes["with_model"] != "":
		return m, err
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s has a checkpoint and no model yet; run its weft train command again with -steps 0", dir)
	case err == nil && notes["-lora"] == "0":
		return m, train.LoadWeights(filepath.Join(dir, checkpointName), m)
	}
	return m, err
}

// weightsChecksum identifies the parameters of a model, wherever they were read from.
func weightsChecksum(model any) (string, error) {
	hash := crc32.NewIEEE()
	for _, p := range nn.Parameters(model) {
		for _, v := range p.Var.Parts() {
			if v.Storage() != 0 {
				if err := v.WriteStorage(hash); err != nil {
					return "", err
				}
				continue
			}
			data, err := ops.ToBytes(v)
			if err != nil {
				return "", err
			}
			hash.Write(data)
		}
	}
	return fmt.Sprintf("%08x", hash.Sum32()), nil
}
