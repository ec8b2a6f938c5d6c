package bench

import (
	"github.com/weft-ml/weft/internal/training/models"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// encoder trains an encoder on batches of the given lengths, in turn. On a GPU a batch has 24 texts.
func encoder(rng *ops.RNG, dropout float64, batch int, lengths ...int) (*Trial, error) {
	config, precision := models.EncoderConfig{Vocab: 8192, Context: 512, Width: 128, Layers: 2, Classes: 10, Dropout: dropout}, ops.F32
	if OnGPU(rng.Device()) {
		config.Width, config.Layers, precision, batch = 768, 6, ops.BF16, 24
	}
	model, drawn := nn.Mixed(models.NewEncoder(rng, config), precision), 0
	draw := func() []*ops.Tensor {
		drawn++
		return []*ops.Tensor{rng.RandInt(0, config.Vocab, batch, lengths[(drawn-1)%len(lengths)]), rng.RandInt(0, config.Classes, batch)}
	}
	t, err := training(rng, model, draw, func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
	for err == nil && drawn < len(lengths) {
		err = t.add(draw())
	}
	return t, err
}

// dropout has dropout everywhere, on attention's weights too.
func dropout(rng *ops.RNG) (*Trial, error) { return encoder(rng, 0.1, 4, 512) }

// bert has the sizes of BERT-base, in bf16 on every device.
func bert(rng *ops.RNG) (*Trial, error) {
	config := models.EncoderConfig{Vocab: 30522, Context: 512, Width: 768, Layers: 12, Classes: 10}
	model := nn.Mixed(models.NewEncoder(rng, config), ops.BF16)
	return training(rng, model,
		func() []*ops.Tensor {
			return []*ops.Tensor{rng.RandInt(0, config.Vocab, 8, 128), rng.RandInt(0, config.Classes, 8)}
		},
		func(in []*ops.Tensor) *ops.Tensor { return model.Loss(in[0], in[1]) })
}

// raggedPass is how many batches ragged times.
const raggedPass = 60

// ragged gives each batch another length from 16 to 256. It times one pass, after the given number of others.
func ragged(after int) preparation {
	return func(rng *ops.RNG) (*Trial, error) {
		lengths := make([]int, (after+1)*raggedPass)
		for i := range lengths {
			lengths[i] = 16 + (i+1)*97%241
		}
		t, err := encoder(rng, 0, 8, lengths...)
		if err == nil {
			t.once = raggedPass
		}
		return t, err
	}
}

// raggedFixed has the mean of those lengths throughout.
func raggedFixed(rng *ops.RNG) (*Trial, error) { return encoder(rng, 0, 8, 136) }
