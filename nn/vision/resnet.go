package vision

import (
	"fmt"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/ops"
)

var resNetFamily = family{
	class: "ResNet", processor: "ConvNext", headName: "classifier.1", renames: strings.NewReplacer(), build: buildResNet,
	head: func(l *nn.Linear) nn.Layer { return nn.Sequential(nn.Flatten, l) },
}

type resNetConfig struct {
	Channels             int    `json:"num_channels"`
	StemWidth            int    `json:"embedding_size"`
	Widths               []int  `json:"hidden_sizes"`
	Depths               []int  `json:"depths"`
	LayerType            string `json:"layer_type"`
	Activation           string `json:"hidden_act"`
	HalveInFirstStage    bool   `json:"downsample_in_first_stage"`
	HalveAtTheBottleneck bool   `json:"downsample_in_bottleneck"` // as in the paper; torchvision halves in the 3×3
}

type resNet struct {
	Stem   *convNorm `weft:"resnet.embedder.embedder"`
	Stages []stage   `weft:"resnet.encoder.stages"`
}

type stage struct{ Layers nn.Sequence }

func (r *resNet) Forward(x *ops.Tensor) *ops.Tensor {
	x = r.Stem.Forward(x).MaxPool2d([2]int{3, 3}, ops.Stride(2), ops.Padding(1))
	for _, s := range r.Stages {
		x = s.Layers.Forward(x)
	}
	return x.Mean(2, 3)
}

type convNorm struct {
	Convolution *nn.Conv
	Norm        *nn.BatchNorm `weft:"normalization"` //nolint:misspell // transformers' name
	Activation  nn.Activation
}

func (c *convNorm) Forward(x *ops.Tensor) *ops.Tensor {
	return c.Activation.Forward(c.Norm.Forward(c.Convolution.Forward(x)))
}

type residual struct {
	Shortcut   nn.Layer
	Layer      nn.Sequence
	Activation nn.Activation
}

func (r *residual) Forward(x *ops.Tensor) *ops.Tensor {
	return r.Activation.Forward(r.Layer.Forward(x).Add(r.Shortcut.Forward(x)))
}

func buildResNet(b *builder, text []byte) (nn.Layer, int, error) {
	c := resNetConfig{Channels: 3, StemWidth: 64, Widths: []int{256, 512, 1024, 2048}, Depths: []int{3, 4, 6, 3}, LayerType: "bottleneck", Activation: "relu"}
	if err := jsonfile.Unmarshal(text, &c); err != nil {
		return nil, 0, err
	}
	act, err := activation(c.Activation)
	switch {
	case err != nil:
		return nil, 0, err
	case c.LayerType != "basic" && c.LayerType != "bottleneck":
		return nil, 0, unsupported("layer_type %.50q", c.LayerType)
	case len(c.Depths) != len(c.Widths) || len(c.Depths) == 0:
		return nil, 0, fmt.Errorf("depths has %d stages, and hidden_sizes %d", len(c.Depths), len(c.Widths))
	}
	r, in := &resNet{Stem: b.convNorm("embedder.embedder", c.Channels, c.StemWidth, 7, 2, act)}, c.StemWidth
	for i, out := range c.Widths {
		if err := b.checkLayers("depths", c.Depths[i]); err != nil {
			return r, 0, err
		}
		var layers nn.Sequence
		for j := range c.Depths[i] {
			stride := 1
			if j == 0 && (i > 0 || c.HalveInFirstStage) {
				stride = 2
			}
			layers, in = append(layers, c.residual(b, fmt.Sprintf("encoder.stages.%d.layers.%d", i, j), in, out, stride, act)), out
		}
		r.Stages = append(r.Stages, stage{layers})
	}
	return r, in, nil
}

func (c resNetConfig) residual(b *builder, name string, in, out, stride int, act nn.Activation) *residual {
	r := &residual{Shortcut: nn.Identity, Activation: act}
	if in != out || stride != 1 {
		r.Shortcut = b.convNorm(name+".shortcut", in, out, 1, stride, nn.Identity)
	}
	add := func(width, kernel, stride int, act nn.Activation) {
		r.Layer, in = append(r.Layer, b.convNorm(fmt.Sprint(name, ".layer.", len(r.Layer)), in, width, kernel, stride, act)), width
	}
	// Within a block, transformers has ReLU whatever hidden_act is.
	if c.LayerType == "basic" {
		add(out, 3, stride, nn.ReLU)
		add(out, 3, 1, nn.Identity)
		return r
	}
	first, second := 1, stride
	if c.HalveAtTheBottleneck {
		first, second = stride, 1
	}
	add(out/4, 1, first, nn.ReLU)
	add(out/4, 3, second, nn.ReLU)
	add(out, 1, 1, nn.Identity)
	return r
}

func (b *builder) convNorm(name string, in, out, kernel, stride int, act nn.Activation) *convNorm {
	conv := b.conv(name+".convolution", []int{out, in, kernel, kernel}, nn.Stride(stride), nn.Padding(kernel/2))
	return &convNorm{conv, b.batchNorm(name+".normalization", out), act} //nolint:misspell // transformers' name
}
