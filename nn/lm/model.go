package lm

import (
	"fmt"
	"io/fs"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Model predicts each token from those before it.
type Model struct {
	Transformer
}

// Load reads the model in a folder or a GGUF file, and its tokenizer. It takes [WithDType], [WithQuantization], [WithRNG] and [WithFamily]. The result
// is in evaluation; [nn.Train] gives the view that has dropout.
func Load(dev *ops.Device, dir string, options ...Option) (*Model, error) {
	return loadModel(dev, jsonfile.Folder{Dir: dir}, options)
}

// LoadFS is [Load] for the folder at the root of fsys, such as one that is embedded in the program. It may hold a GGUF file instead.
func LoadFS(dev *ops.Device, fsys fs.FS, options ...Option) (*Model, error) {
	return loadModel(dev, inFS(fsys), options)
}

func loadModel(dev *ops.Device, place jsonfile.Folder, options []Option) (*Model, error) {
	s := loadSettings(dev, options)
	f, err := readFolder(place, s)
	if err != nil {
		return nil, err
	}
	if f.family.Encoder {
		return nil, fmt.Errorf("%s: %s is an encoder, which gives vectors and no text; see lm.LoadEncoder", f.Dir, f.family.Type)
	}
	t, err := f.load(dev, s)
	if err != nil {
		return nil, err
	}
	return nn.Eval(&Model{Transformer: *t}), nil
}

// New returns an untrained model without dropout. Its matrices are normal, with a standard deviation
// of 0.02. What c does not say is as transformers has it, so GPT-2's embedding is tied and Llama's is not.
// It takes [WithFamily].
func New(rng *ops.RNG, c Config, options ...Option) (*Model, error) {
	t, err := create(rng, c, false, options)
	if err != nil {
		return nil, err
	}
	return &Model{Transformer: *t}, nil
}

// Forward returns the logits [batch, tokens, vocab] of the token after each of ids [batch, tokens].
// Pad sequences at the end, where the padding affects nothing before it.
func (m *Model) Forward(ids *ops.Tensor) *ops.Tensor {
	m.checkIDs("Forward", ids, 0)
	return m.Logits(m.Run(m.NewPass(ops.Causal()), ids))
}

// Logits maps vectors [..., width] from [Transformer.Run] to the logits [..., vocab] of the next tokens.
func (m *Model) Logits(x *ops.Tensor) *ops.Tensor {
	if x = optional(m.Norm, x); m.Head == nil {
		x = m.Token.Logits(x)
	} else {
		x = m.Head.Forward(x)
	}
	if m.LogitScale != 0 {
		x = x.Mul(m.LogitScale)
	}
	if m.LogitCap != 0 {
		x = x.Div(m.LogitCap).Tanh().Mul(m.LogitCap)
	}
	return x
}

// Loss returns the mean cross-entropy of the predictions for ids with targets of the same shape, each of
// which is the token that follows. A target of -100 does not count. It takes the options of [nn.CrossEntropy],
// which sees the tokens of all sequences in one row. If a mixture of experts has output_router_logits, its auxiliary loss is added.
func (m *Model) Loss(ids, targets *ops.Tensor, options ...nn.Option) *ops.Tensor {
	m.checkIDs("Loss", ids, 0)
	p := m.NewPass(ops.Causal())
	return p.balance.addTo(nn.CrossEntropy(m.Logits(m.Run(p, ids)).Flatten(0, 1), targets.Reshape(-1), options...))
}

// Decode adds ids [batch, tokens] to the sequences in caches, and returns the logits [batch, vocab] of
// the token after them. It is for a loop of your own; [Model.Generate] has the usual ones.
func (m *Model) Decode(ids *ops.Tensor, caches []*nn.KVCache) *ops.Tensor {
	layers := len(m.folder.spec.caches)
	option.Require("Decode", len(caches) == layers, "there are %d caches for %d blocks", len(caches), layers)
	m.checkIDs("Decode", ids, caches[0].Len())
	p := m.NewPass(ops.Causal())
	p.Cache, p.Positions = rowCaches{layers: caches}, countFrom(caches[0].Len(), ids)
	return m.Logits(m.Run(p, ids).Select(1, -1))
}
