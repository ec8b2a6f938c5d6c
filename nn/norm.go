package nn

import (
	"fmt"
	"slices"
	"sync"

	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

// WithoutAffine leaves out both the weight and the bias of a normalisation.
func WithoutAffine() Option { return named("WithoutAffine", func(s *settings) { s.noAffine = true }) }

// affine returns a weight of ones and a bias of zeros, each unless there is to be none.
func (s *settings) affine(dev *ops.Device, shape ...int) (weight, bias *ops.Var) {
	if !s.noAffine {
		weight = s.parameter("weight", ops.Ones(dev, s.dtype, shape...))
	}
	if !s.noAffine && !s.noBias {
		bias = s.parameter("bias", ops.Zeros(dev, s.dtype, shape...))
	}
	return weight, bias
}

// A LayerNorm gives each vector along the last axis mean 0 and variance 1, then scales and shifts it.
// Like every normalisation it works in at least F32, and returns the type of its input.
type LayerNorm struct {
	Weight, Bias *ops.Var // [width], or nil
	Epsilon      float64

	shape []int
	hook  *hook
}

// LeadingSizes has a [LayerNorm] or an [RMSNorm] also cover axes of these sizes, just before the last.
func LeadingSizes(sizes ...int) Option {
	return named("LeadingSizes", func(s *settings) {
		s.Require(len(sizes) == 0 || slices.Min(sizes) > 0, "the sizes %v must be positive", sizes)
		s.kernel = slices.Clone(sizes)
	})
}

// NewLayerNorm returns a LayerNorm. It takes [Epsilon] (1e-5), [WithoutBias], [WithoutAffine] and
// [LeadingSizes].
func NewLayerNorm(dev *ops.Device, width int, options ...Option) *LayerNorm {
	accepted := "Epsilon WithoutBias WithoutAffine LeadingSizes"
	return configureLayer("NewLayerNorm", accepted, settings{epsilon: 1e-5}, options, width).layerNorm(dev, width)
}

func (s *settings) layerNorm(dev *ops.Device, width int) *LayerNorm {
	shape := slices.Concat(s.kernel, []int{width})
	weight, bias := s.affine(dev, shape...)
	return &LayerNorm{Weight: weight, Bias: bias, Epsilon: s.epsilon, shape: shape}
}

// Forward normalises x [..., width].
func (n *LayerNorm) Forward(x *ops.Tensor) *ops.Tensor {
	return n.hook.apply(x.LayerNorm(lastAxes("LayerNorm", x, n.shape), companion(n.Weight, x), companion(n.Bias, x), n.Epsilon))
}

// lastAxes checks that x ends in shape, and returns how many axes to normalise.
func lastAxes(op string, x *ops.Tensor, shape []int) int {
	for i, size := range shape {
		wantSize(op, x, i-len(shape), size)
	}
	return max(len(shape), 1)
}

// An RMSNorm divides each vector along the last axis by its root mean square, then scales it.
type RMSNorm struct {
	Weight  *ops.Var // [width], or nil
	Epsilon float64

	shape []int
	hook  *hook
}

// NewRMSNorm returns an RMSNorm. It takes [Epsilon] (2⁻²³, that of F32), [WithoutAffine] and [LeadingSizes].
func NewRMSNorm(dev *ops.Device, width int, options ...Option) *RMSNorm {
	s := configureLayer("NewRMSNorm", "Epsilon WithoutAffine LeadingSizes", settings{epsilon: 0x1p-23, noBias: true}, options, width)
	n := s.layerNorm(dev, width)
	return &RMSNorm{Weight: n.Weight, Epsilon: n.Epsilon, shape: n.shape}
}

// Forward normalises x [..., width].
func (n *RMSNorm) Forward(x *ops.Tensor) *ops.Tensor {
	return n.hook.apply(x.RMSNorm(lastAxes("RMSNorm", x, n.shape), companion(n.Weight, x), n.Epsilon))
}

// A GroupNorm normalises each group of channels of each sample, then scales and shifts each channel.
// With a group for each channel it is instance normalisation.
type GroupNorm struct {
	Weight, Bias *ops.Var // [channels], or nil
	Groups       int
	Epsilon      float64

	channels int
	hook     *hook
}

// NewGroupNorm returns a GroupNorm. It takes [Epsilon] (1e-5) and [WithoutAffine].
func NewGroupNorm(dev *ops.Device, groups, channels int, options ...Option) *GroupNorm {
	s := configureLayer("NewGroupNorm", "Epsilon WithoutAffine", settings{epsilon: 1e-5}, options, groups, channels)
	s.Require(channels%groups == 0, "%d channels do not make %d equal groups", channels, groups)
	weight, bias := s.affine(dev, channels)
	return &GroupNorm{Weight: weight, Bias: bias, Groups: groups, Epsilon: s.epsilon, channels: channels}
}

// Forward normalises x [batch, channels, ...].
func (n *GroupNorm) Forward(x *ops.Tensor) *ops.Tensor {
	wantSize("GroupNorm", x, 1, n.channels)
	wide := func(v *ops.Var) ops.Value {
		if v == nil {
			return nil
		}
		return v.Tensor().Cast(x.DType().Compute())
	}
	return n.hook.apply(x.GroupNorm(n.Groups, wide(n.Weight), wide(n.Bias), n.Epsilon))
}

// perChannel shapes v [channels] to broadcast over x [batch, channels, ...], in x's type.
func perChannel(v *ops.Var, x *ops.Tensor) *ops.Tensor {
	return v.Tensor().Cast(x.DType()).Reshape(append([]int{-1}, slices.Repeat([]int{1}, x.Dim()-2)...)...)
}

func scaleChannels(y *ops.Tensor, weight, bias *ops.Var) *ops.Tensor {
	if weight != nil {
		y = y.Mul(perChannel(weight, y))
	}
	if bias != nil {
		y = y.Add(perChannel(bias, y))
	}
	return y
}

// A BatchNorm normalises each channel, then scales and shifts it. In training it uses the statistics
// of the batch, and each Forward moves the running ones toward them exactly once, whether or not its
// result is ever read. In evaluation it uses the running ones.
type BatchNorm struct {
	Weight, Bias            *ops.Var // [channels], or nil
	RunningMean, RunningVar *ops.Var `weft:",buffer"`
	NumBatchesTracked       *ops.Var
	Epsilon, Momentum       float64
	Mode                    Mode

	spatial int
	moving  *sync.Mutex // held from reading the statistics to setting them; views share it
	hook    *hook
}

// Momentum sets the weight of each batch in the running statistics of a [BatchNorm].
func Momentum(m float64) Option {
	return amount("Momentum", m, 1, func(s *settings) *float64 { return &s.momentum })
}

// NewBatchNorm1d returns a BatchNorm for [batch, channels] or [batch, channels, length]. It takes
// [Epsilon] (1e-5), [Momentum] (0.1) and [WithoutAffine].
func NewBatchNorm1d(dev *ops.Device, channels int, options ...Option) *BatchNorm {
	return newBatchNorm("NewBatchNorm1d", dev, 1, channels, options)
}

// NewBatchNorm2d is [NewBatchNorm1d] for [batch, channels, height, width].
func NewBatchNorm2d(dev *ops.Device, channels int, options ...Option) *BatchNorm {
	return newBatchNorm("NewBatchNorm2d", dev, 2, channels, options)
}

// NewBatchNorm3d is [NewBatchNorm1d] for [batch, channels, depth, height, width].
func NewBatchNorm3d(dev *ops.Device, channels int, options ...Option) *BatchNorm {
	return newBatchNorm("NewBatchNorm3d", dev, 3, channels, options)
}

func newBatchNorm(op string, dev *ops.Device, spatial, channels int, options []Option) *BatchNorm {
	s := configureLayer(op, "Epsilon Momentum WithoutAffine", settings{epsilon: 1e-5, momentum: 0.1}, options, channels)
	n := &BatchNorm{
		RunningMean:       newVar("running_mean", ops.Zeros(dev, s.dtype, channels), ops.WithoutPrevious()),
		RunningVar:        newVar("running_var", ops.Ones(dev, s.dtype, channels), ops.WithoutPrevious()),
		NumBatchesTracked: newVar("num_batches_tracked", ops.Zeros(dev, ops.I64), ops.WithoutPrevious()),
		Epsilon:           s.epsilon, Momentum: s.momentum, spatial: spatial, moving: new(sync.Mutex),
	}
	n.Weight, n.Bias = s.affine(dev, channels)
	return n
}

// Forward normalises x.
func (n *BatchNorm) Forward(x *ops.Tensor) *ops.Tensor {
	const op = "BatchNorm"
	switch n.spatial {
	case 1:
		wantDim(op, x, 2, 3, "[batch, channels] or [batch, channels, length]")
	case 2:
		wantDim(op, x, 4, 4, "[batch, channels, height, width]")
	case 3:
		wantDim(op, x, 5, 5, "[batch, channels, depth, height, width]")
	default:
		panic(mistake(op, "the layer must come from NewBatchNorm1d, NewBatchNorm2d or NewBatchNorm3d"))
	}
	channels := n.RunningMean.Shape()[0]
	if wantSize(op, x, 1, channels); n.Mode.Eval || x.Numel() == 0 {
		y := wide(x)
		y = y.Sub(perChannel(n.RunningMean, y)).Mul(perChannel(n.RunningVar, y).Add(n.Epsilon).Rsqrt())
		return n.hook.apply(scaleChannels(y, n.Weight, n.Bias).Cast(x.DType()))
	}
	count := float64(x.Numel() / channels)
	if count == 1 {
		panic(mistake(op, fmt.Sprintf("training needs more than one value for each of the %d channels; to predict, use nn.Eval", channels), x))
	}
	y, mean, variance := x.Standardize(n.Epsilon, []int{0, 2, 3, 4}[:x.Dim()-1]...)
	n.moving.Lock()
	defer n.moving.Unlock()
	// The count comes with the statistics, so that a pass which cannot move them is not counted.
	passes := n.NumBatchesTracked.Tensor().Add(1)
	f16 := x.DType() == ops.F16 || n.Mode.Precision == ops.F16
	writes := append(n.track(n.RunningMean, mean, f16), n.track(n.RunningVar, variance.Mul(count/(count-1)), f16)...)
	writes = append(writes, n.NumBatchesTracked.Defer(passes.After(writes...)))
	return n.hook.apply(trail.MarkTraining(scaleChannels(y, n.Weight, n.Bias).Cast(x.DType()).After(writes...), "BatchNorm"))
}

// track returns the deferred writes that move a running statistic toward the batch's. In F16 an overflow is no
// fault of the run, and must not spoil the statistic even if the pass belongs to no step, which would undo it.
func (n *BatchNorm) track(running *ops.Var, batch *ops.Tensor, f16 bool) []*ops.Tensor {
	old := master.Read(running).Cast(batch.DType())
	moved := old.Add(batch.Reshape(-1).Sub(old).Mul(n.Momentum))
	if f16 {
		moved = ops.Where(moved.IsFinite(), moved, old)
	}
	var writes []*ops.Tensor
	for _, a := range master.Write(nil, running, moved) {
		writes = append(writes, a.Var.Defer(a.Value))
	}
	return writes
}

// wide returns F16 and BF16 as F32, and any other type as it is.
func wide(x *ops.Tensor) *ops.Tensor {
	if !x.DType().IsFloat() {
		return x
	}
	return x.Cast(x.DType().Compute())
}
