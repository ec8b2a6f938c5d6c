// Package vision runs and fine-tunes the picture models of Hugging Face's transformers, ResNet and ViT, from their
// folders as they are, with their preprocessing. It never downloads: package hub does that.
package vision

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Model is a pretrained backbone and, if it classifies, a head. Its weights have transformers' names.
// Goroutines may use it together.
type Model struct {
	Backbone   nn.Layer `weft:",inline"` // from normalised pictures to [N, features]
	Classifier nn.Layer // from those to [N, labels], or nil
	Labels     []string

	folder *folder
}

// Device returns the device of the model's weights.
func (m *Model) Device() *ops.Device { return m.folder.dev }

// Pixels resizes and crops a picture as the model's image processor does, to U8 [channels, height, width].
// Give it to data.WithPixels to load a folder of pictures for the model.
func (m *Model) Pixels(img image.Image) (array.Array, error) { return m.folder.processor.pixels(img) }

// Preprocess returns the [Model.Pixels] of pictures as a batch for [Model.Forward].
func (m *Model) Preprocess(pictures ...image.Image) (*ops.Tensor, error) {
	if len(pictures) == 0 {
		return nil, errors.New("there are no pictures")
	}
	var batch array.Array
	for i, img := range pictures {
		a, err := m.Pixels(img)
		if err == nil && i > 0 && !slices.Equal(a.Shape, batch.Shape) {
			err = fmt.Errorf("it comes out as %v and the first as %v, since the model's processor has no fixed size; pass them one at a time", a.Shape, batch.Shape)
		}
		if err != nil {
			return nil, fmt.Errorf("picture %d: %w", i, err)
		}
		batch.Shape, batch.Data = a.Shape, append(batch.Data, a.Data...)
	}
	return ops.FromBytes(m.Device(), ops.U8, batch.Data, append([]int{len(pictures)}, batch.Shape...)...).Cast(ops.F32).Div(255), nil
}

// Normalize returns transformers' pixel_values for pictures from 0 to 1. [Model.Forward] and [Model.Features] call it.
func (m *Model) Normalize(x *ops.Tensor) *ops.Tensor {
	p := m.folder.processor
	option.Require("Normalize", x.Dim() == 4 && x.Size(1) == len(p.scale) && x.DType().IsFloat(),
		"pictures are floats from 0 to 1 of shape [N, %d, height, width], not %v%v", len(p.scale), x.DType(), x.Shape())
	perChannel := func(values []float32) *ops.Tensor { return ops.FromSlice(x.Device(), values, len(values), 1, 1) }
	return x.Cast(ops.F32).Mul(perChannel(p.scale)).Add(perChannel(p.shift))
}

// Features maps pictures [N, channels, height, width] from 0 to 1, as [Model.Preprocess] and data's loaders give
// them, to what the head sees, [N, features]: the mean of a ResNet's last stage, or a ViT's class token.
func (m *Model) Features(x *ops.Tensor) *ops.Tensor {
	return m.Backbone.Forward(m.Normalize(x).Cast(m.folder.dtype))
}

// Forward maps pictures, as for [Model.Features], to logits [N, labels].
func (m *Model) Forward(x *ops.Tensor) *ops.Tensor {
	option.Require("Forward", m.Classifier != nil, "%v", errNoHead)
	return m.Classifier.Forward(m.Features(x))
}

var errNoHead = errors.New("the model has no classifier; use its features, or train one from WithHead")

// WithHead returns a model in training mode that shares m's backbone, and has a new classifier for the labels.
func (m *Model) WithHead(rng *ops.RNG, labels ...string) *Model {
	option.Require("WithHead", len(labels) > 0, "there are no labels")
	option.Require("WithHead", rng.Device() == m.Device(), "the generator must be on %v", m.Device())
	f := *m.folder
	f.problem = ""
	head := nn.NewLinear(rng, f.features, len(labels), nn.WithDType(f.dtype))
	for _, mode := range nn.Modes(m.Backbone) { // Its layers all have the same precision.
		head.Mode = mode
	}
	return nn.Train(&Model{m.Backbone, f.family.head(head), slices.Clone(labels), &f})
}

// A Prediction is a label and its score.
type Prediction struct {
	Label string
	Index int     // among the model's labels
	Score float32 // a probability, or what a regression gives
}

// Classify returns all the labels for each picture, with the likeliest first.
func (m *Model) Classify(pictures ...image.Image) ([][]Prediction, error) {
	if m.Classifier == nil {
		return nil, errNoHead
	}
	scores, err := m.each(pictures, func(m *Model, x *ops.Tensor) *ops.Tensor {
		switch logits := m.Forward(x).Cast(ops.F32); {
		case m.folder.problem == "regression":
			return logits
		case m.folder.problem == "multi_label_classification" || logits.Size(1) == 1:
			return logits.Sigmoid()
		default:
			return logits.Softmax(1)
		}
	})
	if err != nil {
		return nil, err
	}
	all := make([][]Prediction, len(scores))
	for i, row := range scores {
		if len(row) != len(m.Labels) {
			return nil, fmt.Errorf("the classifier gives %d scores, and there are %d labels", len(row), len(m.Labels))
		}
		for k, score := range row {
			all[i] = append(all[i], Prediction{m.Labels[k], k, score})
		}
		slices.SortStableFunc(all[i], func(a, b Prediction) int { return cmp.Compare(b.Score, a.Score) })
	}
	return all, nil
}

// Embed returns the [Model.Features] of each picture.
func (m *Model) Embed(pictures ...image.Image) ([][]float32, error) {
	return m.each(pictures, (*Model).Features)
}

// batchSize bounds the memory of Classify and Embed.
const batchSize = 16

// each returns the row that f makes of each picture, with the model in evaluation.
func (m *Model) each(pictures []image.Image, f func(*Model, *ops.Tensor) *ops.Tensor) (rows [][]float32, err error) {
	m, size := nn.Eval(m), batchSize
	if !m.folder.processor.fixed() {
		size = 1
	}
	for batch := range slices.Chunk(pictures, size) {
		x, err := m.Preprocess(batch...)
		if err != nil && len(rows) > 0 {
			err = fmt.Errorf("after the first %d: %w", len(rows), err)
		}
		var y *ops.Tensor
		if err == nil {
			err = ops.Try(func() { y = f(m, x).Cast(ops.F32) })
		}
		if err != nil {
			return nil, err
		}
		values, err := ops.ToSlice[float32](y)
		if err != nil {
			return nil, err
		}
		rows = slices.AppendSeq(rows, slices.Chunk(values, y.Size(1)))
	}
	return rows, nil
}
