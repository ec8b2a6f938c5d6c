package lm

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
)

// BERT's pooler, and the heads that it was pretrained with, by the start of their names.
const (
	poolerPrefix    = "pooler."
	headsPrefix     = "cls."
	sentencesPrefix = "cls.seq_relationship."
	decoderName     = "cls.predictions.decoder.weight"
)

// heads are the arrays that an [Encoder] does not compute with. They wait on the host to be saved again.
type heads map[string]array.Array

// takeHeads moves an encoder's heads from the file to the folder.
func (w *weights) takeHeads(f *folder) error {
	f.heads = heads{}
	for name := range w.names {
		if !strings.HasPrefix(name, poolerPrefix) && !strings.HasPrefix(name, headsPrefix) {
			continue
		}
		a, err := w.array(name)
		if err != nil {
			return err
		}
		f.heads[name] = a
		delete(w.names, name)
	}
	// A copy of a tied embedding would go stale in training, and transformers does without it.
	if decoder, ok := f.heads[decoderName]; ok && f.spec.file.Tied {
		if token, _ := w.array(f.spec.names.token + ".weight"); bytes.Equal(token.Data, decoder.Data) {
			delete(f.heads, decoderName)
		}
	}
	return nil
}

func (h heads) have(prefix string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(h)), func(name string) bool { return strings.HasPrefix(name, prefix) })
}

// class returns the class of transformers that a saved folder is for, and the prefix of its body's names.
func (f *folder) class() (name, prefix string) {
	switch s := f.spec; {
	case f.heads.have(sentencesPrefix):
		return "BertForPreTraining", s.names.prefix
	case f.heads.have(headsPrefix):
		return "BertForMaskedLM", s.names.prefix
	case s.encoder:
		return s.classes[0], ""
	default:
		return s.classes[0], s.names.prefix
	}
}

// entries returns the heads as they came. The pooler belongs to the body, and takes its prefix.
func (h heads) entries(prefix string) []safetensors.Entry {
	all := safetensors.Entries(h)
	for i, e := range all {
		if strings.HasPrefix(e.Name, poolerPrefix) {
			all[i].Name = prefix + e.Name
		}
	}
	return all
}
