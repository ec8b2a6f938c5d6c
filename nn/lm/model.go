package lm

import (
	"cmp"
	"fmt"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Model predicts each token from those before it.
type Model struct {
	Transformer
}

// Load reads the model in a folder, and its tokenizer. It takes [WithDType] and [WithRNG]. The result
// is in evaluation; [nn.Train] gives the view that has dropout.
func Load(dev *ops.Device, dir string, options ...Option) (*Model, error) {
	f, err := readFolder(dir)
	if err != nil {
		return nil, err
	}
	if f.spec.encoder {
		return nil, fmt.Errorf("%s: %s is an encoder, which gives vectors and no text; see lm.LoadEncoder", dir, f.spec.Architecture)
	}
	m := new(Model)
	if err := m.load(dev, f, options); err != nil {
		return nil, err
	}
	return nn.Eval(m), nil
}

// New returns an untrained model without dropout. Its matrices are normal, with a standard deviation
// of 0.02. What c does not say is as transformers has it, so GPT-2's embedding is tied and Llama's is not.
func New(rng *ops.RNG, c Config) (*Model, error) {
	m := new(Model)
	if err := m.create(rng, c, false); err != nil {
		return nil, err
	}
	return m, nil
}

// Forward returns the logits [batch, tokens, vocab] of the token after each of ids [batch, tokens].
// Pad sequences at the end, where the padding affects nothing before it.
func (m *Model) Forward(ids *ops.Tensor) *ops.Tensor {
	m.checkIDs("Forward", ids, 0)
	return m.logits(m.run(m.newPass(nil, ops.Causal()), ids, nil, nil))
}

func (m *Model) logits(x *ops.Tensor) *ops.Tensor {
	if m.Head == nil {
		return m.Token.Logits(m.Norm.Forward(x))
	}
	return m.Head.Forward(m.Norm.Forward(x))
}

// Loss returns the mean cross-entropy of the predictions for ids with targets of the same shape, each of
// which is the token that follows. A target of -100 does not count. It takes the options of [nn.CrossEntropy],
// which sees the tokens of all sequences in one row.
func (m *Model) Loss(ids, targets *ops.Tensor, options ...nn.Option) *ops.Tensor {
	return nn.CrossEntropy(m.Forward(ids).Flatten(0, 1), targets.Reshape(-1), options...)
}

// NewCaches returns an empty cache for each block, for [Model.Decode].
func (m *Model) NewCaches(batch, capacity int) []*nn.KVCache {
	s, caches := m.folder.spec, make([]*nn.KVCache, len(m.Blocks))
	for i, b := range m.Blocks {
		caches[i] = nn.NewKVCache(m.Device(), cmp.Or(b.QKV.Mode.Precision, b.QKV.Weight.DType()), batch, s.KVHeads, capacity, s.file.HeadDim)
	}
	return caches
}

// Decode adds ids [batch, tokens] to the sequences in caches, and returns the logits [batch, vocab] of
// the token after them. It is for a loop of your own; [Model.Generate] has the usual ones.
func (m *Model) Decode(ids *ops.Tensor, caches []*nn.KVCache) *ops.Tensor {
	option.Require("Decode", len(caches) == len(m.Blocks), "there are %d caches for %d blocks", len(caches), len(m.Blocks))
	m.checkIDs("Decode", ids, caches[0].Len())
	x := m.run(m.newPass(caches, ops.Causal()), ids, countFrom(caches[0].Len(), ids), nil)
	return m.logits(x.Select(1, -1))
}
