// Package models has the networks that the benchmarks and the command line train. They are written
// with the public API alone, and have the parameter names of their twins in PyTorch.
package models

import (
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// A Classifier is a network whose outputs are the logits of ten classes.
type Classifier struct{ Net nn.Sequence }

// Forward returns the logits of the batch x.
func (c *Classifier) Forward(x *ops.Tensor) *ops.Tensor { return c.Net.Forward(x) }

// Loss returns the mean cross-entropy of the batch x with its labels.
func (c *Classifier) Loss(x, labels *ops.Tensor) *ops.Tensor {
	return nn.CrossEntropy(c.Forward(x), labels)
}

// NewMLP returns a 784-512-512-10 perceptron.
func NewMLP(rng *ops.RNG) *Classifier {
	return &Classifier{nn.Sequential(
		nn.NewLinear(rng, 784, 512), nn.ReLU, nn.NewLinear(rng, 512, 512), nn.ReLU, nn.NewLinear(rng, 512, 10))}
}

// NewCNN returns a network of two convolutions for [batch, 1, 28, 28].
func NewCNN(rng *ops.RNG) *Classifier {
	return &Classifier{nn.Sequential(
		nn.NewConv2d(rng, 1, 32, 3, nn.Padding(1)), nn.ReLU, nn.NewMaxPool2d(2),
		nn.NewConv2d(rng, 32, 64, 3, nn.Padding(1)), nn.ReLU, nn.NewMaxPool2d(2),
		nn.Flatten, nn.NewLinear(rng, 64*7*7, 128), nn.ReLU, nn.NewLinear(rng, 128, 10))}
}

// NewResNet18 returns the form of ResNet-18 for [batch, 3, 32, 32].
func NewResNet18(rng *ops.RNG) *Classifier {
	net, in := append(normalizedConv(rng, 3, 64, 3, 1), nn.ReLU), 64
	for _, out := range []int{64, 64, 128, 128, 256, 256, 512, 512} {
		net, in = append(net, newResidual(rng, in, out)), out
	}
	return &Classifier{append(net, nn.NewAdaptiveAvgPool2d(1, 1), nn.Flatten, nn.NewLinear(rng, 512, 10))}
}

func normalizedConv(rng *ops.RNG, in, out, kernel, stride int, options ...nn.Option) nn.Sequence {
	return nn.Sequential(
		nn.NewConv2d(rng, in, out, kernel, append(options, nn.Stride(stride), nn.Padding(kernel/2), nn.WithoutBias())...),
		nn.NewBatchNorm2d(rng.Device(), out))
}

type residual struct{ Body, Skip nn.Sequence }

// newResidual returns a block that halves the image if it adds channels.
func newResidual(rng *ops.RNG, in, out int) *residual {
	r, stride := &residual{}, 1
	if in != out {
		stride = 2
		r.Skip = normalizedConv(rng, in, out, 1, stride)
	}
	r.Body = append(append(normalizedConv(rng, in, out, 3, stride), nn.ReLU), normalizedConv(rng, out, out, 3, 1)...)
	return r
}

func (r *residual) Forward(x *ops.Tensor) *ops.Tensor {
	return r.Body.Forward(x).Add(r.Skip.Forward(x)).ReLU()
}

var relu6 = nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.ClippedReLU(6) })

// NewMobileNetV2 returns that network, without its dropout.
func NewMobileNetV2(rng *ops.RNG) *Classifier {
	net, in := append(normalizedConv(rng, 3, 32, 3, 2), relu6), 32
	for _, stage := range []struct{ expansion, out, blocks, stride int }{
		{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1},
	} {
		for range stage.blocks {
			net = append(net, newInverted(rng, in, stage.expansion*in, stage.out, stage.stride))
			in, stage.stride = stage.out, 1
		}
	}
	net = append(net, normalizedConv(rng, in, 1280, 1, 1)...)
	return &Classifier{append(net, relu6, nn.NewAdaptiveAvgPool2d(1, 1), nn.Flatten, nn.NewLinear(rng, 1280, 10))}
}

// An inverted is a depthwise convolution between two of 1×1. It adds its input if that has the shape of its result.
type inverted struct {
	Body nn.Sequence
	Adds bool
}

func newInverted(rng *ops.RNG, in, hidden, out, stride int) *inverted {
	var body nn.Sequence
	if hidden != in {
		body = append(normalizedConv(rng, in, hidden, 1, 1), relu6)
	}
	body = append(append(body, normalizedConv(rng, hidden, hidden, 3, stride, nn.Groups(hidden))...), relu6)
	return &inverted{append(body, normalizedConv(rng, hidden, out, 1, 1)...), stride == 1 && in == out}
}

func (r *inverted) Forward(x *ops.Tensor) *ops.Tensor {
	if r.Adds {
		return x.Add(r.Body.Forward(x))
	}
	return r.Body.Forward(x)
}
