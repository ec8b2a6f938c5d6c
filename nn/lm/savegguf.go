package lm

import (
	"bytes"
	"io"
	"maps"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/nn/lm/internal/llamacpp"
	"github.com/weft-ml/weft/ops"
)

// SaveGGUF writes a file that llama.cpp and [Load] run: the weights, with any adapters merged in, the tokenizer, the chat
// template and the settings of sampling. Matrices are quantised if [WithQuantization] says so, or else have the type that
// [WithDType] names, or else stay as they are. A failure leaves what was at path. Of the ranks of a group, only rank 0 writes.
//
// A model that llama.cpp would run differently is an [errors.ErrUnsupported].
func (m *Model) SaveGGUF(path string, options ...Option) error {
	s := configure("SaveGGUF", "WithDType WithQuantization", modelSettings{}, options)
	if m.Device().Rank() != 0 {
		return nil
	}
	text, err := m.folder.savedConfig(m.held())
	if err != nil {
		return err
	}
	run := new(build)
	own, err := run.run(m.folder.family, m.folder.task, text)
	if err != nil {
		return err
	}
	model := &llamacpp.Model{Config: run.wholeConfig(), Folder: m.folder.Folder, Tokenizer: m.Tokenizer, Recipe: s.quantization.recipe()}
	for _, layer := range run.caches {
		model.Slides = append(model.Slides, layer.Window > 0)
	}
	if model.Weights, err = m.ggufWeights(s); err != nil {
		return err
	}
	file, err := llamacpp.Translate(model)
	if err == nil {
		err = run.checkTranslation(own, file.Config)
	}
	if err != nil {
		return err
	}
	return gguf.WriteFile(path, file.Tensors, file.Metadata)
}

// wholeConfig returns the config.json of a build that has run, with its defaults, and with the sizes under Llama's names.
func (r *build) wholeConfig() object {
	config := object{}
	for _, layer := range []object{r.defaults, r.given, r.saved} {
		maps.Copy(config, layer)
	}
	c := r.Config
	for key, value := range map[string]any{
		"model_type": c.Architecture, "vocab_size": c.Vocab, "hidden_size": c.Width, "intermediate_size": c.Hidden, "num_hidden_layers": c.Layers,
		"num_attention_heads": c.Heads, "num_key_value_heads": c.KVHeads, "head_dim": r.headDim,
	} {
		config.Set(key, value)
	}
	if n := r.experts(); n > 0 {
		config.Set("num_experts", n)
		config.Set("num_local_experts", n)
	}
	if config["max_position_embeddings"] == nil {
		config.Set("max_position_embeddings", c.Context)
	}
	return config
}

// ggufWeights returns the weights that [Model.SaveGGUF] writes, under the names of transformers.
func (m *Model) ggufWeights(options *modelSettings) (all []gguf.Entry, err error) {
	sources, err := m.sources()
	choose, cache := options.quantization.chooser(m.folder.spec), new(storageCache)
	for _, s := range sources {
		for i, p := range s.parts {
			own, read := gguf.F32, func() ([]byte, error) { return bytesAs(s.part(s.whole(), i), ops.F32) }
			wanted := fileTypes[m.held()]
			if v, first := s.packedPart(i); v != nil {
				own, _ = gguf.TypeOf(v.Storage())
				wanted, read = own, func() ([]byte, error) { return cache.rows(v, first, p.shape) }
			}
			if options.dtype != 0 {
				wanted = fileTypes[options.dtype]
			}
			if !s.isMatrix() || !llamacpp.Quantizes(p.name) || wanted == gguf.F64 {
				wanted = gguf.F32
			}
			if s.isMatrix() {
				wanted = choose(p, wanted)
			}
			all = append(all, gguf.Entry{Tensor: gguf.Tensor{Name: p.name, Type: wanted, Shape: p.shape}, Data: func() ([]byte, error) {
				data, err := read()
				if err != nil || own == wanted {
					return data, err
				}
				return io.ReadAll(llamacpp.Convert(bytes.NewReader(data), own, wanted))
			}})
		}
	}
	return all, err
}

// packedPart returns the packed Var that is all there is to a part, or nil, and the first of its rows that are the part's.
func (s source) packedPart(i int) (v *ops.Var, first int) {
	if s.adapted || !s.isMatrix() {
		return nil, 0
	}
	expert, j := i/s.eachExpert(), i%s.eachExpert()
	for _, p := range s.parts[:j] {
		first += p.shape[0]
	}
	for _, v = range s.v.Parts() {
		rows := v.Shape()[len(s.shape)-2]
		if first+s.parts[i].shape[len(s.parts[i].shape)-2] <= rows && first >= 0 && v.Storage() != 0 {
			return v, expert*rows + first
		}
		first -= rows
	}
	return nil, 0
}

// A storageCache has the bytes of the last packed Var, whose other parts come next.
type storageCache struct {
	v    *ops.Var
	data bytes.Buffer
}

// rows returns a copy of those that fill a shape.
func (c *storageCache) rows(v *ops.Var, first int, shape []int) ([]byte, error) {
	if c.v != v {
		c.v = nil
		c.data.Reset()
		if err := v.WriteStorage(&c.data); err != nil {
			return nil, err
		}
		c.v = v
	}
	count, err := array.Size(array.U8, shape)
	return bytes.Clone(c.data.Bytes()[v.Storage().Bytes(first*shape[len(shape)-1]):][:v.Storage().Bytes(count)]), err
}
