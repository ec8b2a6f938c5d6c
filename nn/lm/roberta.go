package lm

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

func roberta() Family {
	f := bert()
	f.Type, f.Classes, f.Prefix = "roberta", []string{"RobertaModel", "RobertaForMaskedLM"}, "roberta."
	f.Defaults = `{"type_vocab_size": 2, "pad_token_id": 1, ` + bertDefaults + `}`
	f.Build = func(b *Builder) *Transformer {
		b.keepHeads("lm_head.decoder", "roberta.embeddings.word_embeddings", "lm_head.")
		return afterPadding(b, b.Int("pad_token_id"), bertBody(b.In("roberta")))
	}
	f.Classifier = func(b *Builder, perToken bool) *ClassHead { return robertaHead(b, perToken, classifierDropout(b)) }
	return f
}

func xlmRoberta() Family {
	f := roberta()
	f.Type, f.Classes = "xlm-roberta", []string{"XLMRobertaModel", "XLMRobertaForMaskedLM"}
	return f
}

// afterPadding has t's positions count from after the id of padding, as fairseq's do.
func afterPadding(b *Builder, pad int, t *Transformer) *Transformer {
	b.Require(0 <= pad && pad+1 < b.Context, "pad_token_id is %d, and positions start after it", pad)
	b.SetContext(b.Context - pad - 1)
	t.FirstPosition, t.Position.options = pad+1, []ops.IndexOption{ops.IgnoreIndex(pad)}
	return t
}

func robertaHead(b *Builder, perToken bool, dropout float64) *ClassHead {
	if perToken {
		return &ClassHead{Dropout: dropout, Out: b.Labels("classifier", true)}
	}
	return &ClassHead{
		InDropout: dropout, Dense: b.Linear("classifier.dense", b.Width, b.Width, true), Activation: nn.Tanh,
		Dropout: dropout, Out: b.Labels("classifier.out_proj", true),
	}
}
