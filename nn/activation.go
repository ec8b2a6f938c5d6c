package nn

import (
	"strconv"

	"github.com/weft-ml/weft/ops"
)

// An Activation is a [Layer] with nothing to configure. Any other function of a tensor becomes a
// layer as a [Func].
type Activation uint8

// The activations, each the method of [ops.Tensor] of that name unless its comment says otherwise.
const (
	Identity Activation = iota // returns its input
	ReLU
	ReLU6 // ClippedReLU(6)
	ELU   // ELU(1)
	GELU
	GELUTanh
	SiLU
	Mish
	Sigmoid
	Tanh
	Softplus
	Softmax    // along the last axis
	LogSoftmax // along the last axis
	Flatten    // all axes but the first
	Hardswish
	Hardsigmoid
)

var activations = [...]struct {
	name  string
	apply Func
}{
	Identity:    {"Identity", (*ops.Tensor).Tensor},
	ReLU:        {"ReLU", (*ops.Tensor).ReLU},
	ReLU6:       {"ReLU6", func(x *ops.Tensor) *ops.Tensor { return x.ClippedReLU(6) }},
	ELU:         {"ELU", func(x *ops.Tensor) *ops.Tensor { return x.ELU(1) }},
	GELU:        {"GELU", (*ops.Tensor).GELU},
	GELUTanh:    {"GELUTanh", (*ops.Tensor).GELUTanh},
	SiLU:        {"SiLU", (*ops.Tensor).SiLU},
	Mish:        {"Mish", (*ops.Tensor).Mish},
	Sigmoid:     {"Sigmoid", (*ops.Tensor).Sigmoid},
	Tanh:        {"Tanh", (*ops.Tensor).Tanh},
	Softplus:    {"Softplus", (*ops.Tensor).Softplus},
	Softmax:     {"Softmax", func(x *ops.Tensor) *ops.Tensor { return x.Softmax(-1) }},
	LogSoftmax:  {"LogSoftmax", func(x *ops.Tensor) *ops.Tensor { return x.LogSoftmax(-1) }},
	Flatten:     {"Flatten", func(x *ops.Tensor) *ops.Tensor { return x.Flatten(1, -1) }},
	Hardswish:   {"Hardswish", (*ops.Tensor).Hardswish},
	Hardsigmoid: {"Hardsigmoid", (*ops.Tensor).Hardsigmoid},
}

// Forward applies the activation.
func (a Activation) Forward(x *ops.Tensor) *ops.Tensor {
	if int(a) >= len(activations) {
		panic(mistake("Forward", "there is no "+a.String(), x))
	}
	return activations[a].apply(x)
}

// String returns the name of the constant.
func (a Activation) String() string {
	if int(a) >= len(activations) {
		return "Activation(" + strconv.Itoa(int(a)) + ")"
	}
	return activations[a].name
}

// A LeakyReLU is a [Layer] that multiplies negative numbers by this slope: nn.LeakyReLU(0.2).
type LeakyReLU float64

// Forward applies the activation.
func (slope LeakyReLU) Forward(x *ops.Tensor) *ops.Tensor { return x.LeakyReLU(float64(slope)) }

// A SoftplusBeta is the [Layer] of [ops.Tensor.SoftplusBeta] with this beta: nn.SoftplusBeta(10).
type SoftplusBeta float64

// Forward applies the activation.
func (beta SoftplusBeta) Forward(x *ops.Tensor) *ops.Tensor { return x.SoftplusBeta(float64(beta)) }

// A PReLU is a [LeakyReLU] that learns its slopes.
type PReLU struct {
	Weight *ops.Var // [1] or [channels]
}

// NewPReLU returns a PReLU with one slope, or with one for each channel. They start at 0.25.
func NewPReLU(dev *ops.Device, slopes int, options ...Option) *PReLU {
	s := configureLayer("NewPReLU", "", settings{}, options, slopes)
	return &PReLU{s.parameter("weight", ops.Full(dev, s.dtype, 0.25, slopes))}
}

// Forward applies the activation to x [batch, channels, ...], or with one slope to any x.
func (p *PReLU) Forward(x *ops.Tensor) *ops.Tensor { return x.PReLU(companion(p.Weight, x)) }
