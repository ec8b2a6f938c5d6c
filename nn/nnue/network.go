package nnue

import (
	"math"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// MaxWeight is the usual bound on weights. With it, an engine can multiply an activation by an
// output weight within 16 bits.
const MaxWeight = 1.98

// A Perspective is the sparse first layer, which both players' views of the board go through.
type Perspective struct {
	Weight *ops.Var // [king buckets × 768, hidden]
	Bias   *ops.Var // [hidden]
	// Factor, [768, hidden], is added to the weights of every king bucket, so that a rare bucket
	// learns from all positions. It is nil if there is one bucket.
	Factor *ops.Var
}

// NewPerspective returns a layer with an accumulator of width hidden for each view.
func NewPerspective(rng *ops.RNG, kingBuckets, hidden int) *Perspective {
	random := func() *ops.Tensor {
		return rng.Common().RandN(ops.F32, BoardFeatures, hidden).Mul(1 / math.Sqrt(BoardFeatures))
	}
	l := &Perspective{Bias: ops.NewVar(ops.Zeros(rng.Device(), ops.F32, hidden))}
	if kingBuckets == 1 {
		l.Weight = ops.NewVar(random())
	} else {
		l.Weight, l.Factor = ops.NewVar(ops.Zeros(rng.Device(), ops.F32, kingBuckets*BoardFeatures, hidden)), ops.NewVar(random())
	}
	return l
}

// weights returns Weight with Factor added.
func (l *Perspective) weights() *ops.Tensor {
	w := l.Weight.Tensor()
	if l.Factor == nil {
		return w
	}
	return w.Reshape(-1, BoardFeatures, w.Size(1)).Add(l.Factor).Reshape(w.Shape()...)
}

// Forward takes features I32 [N, 2, slots], in which -1 is no feature, to accumulators [N, 2, hidden].
func (l *Perspective) Forward(features *ops.Tensor) *ops.Tensor {
	n := features.Size(0)
	return features.Reshape(2*n, features.Size(-1)).SparseAffine(l.weights(), l.Bias, nil).Unflatten(0, n, 2)
}

// Pairwise multiplies the first half of the last axis of x by its second half.
func Pairwise(x *ops.Tensor) *ops.Tensor {
	halves := x.Unflatten(-1, 2, -1)
	return halves.Select(-2, 0).Mul(halves.Select(-2, 1))
}

// MaterialBucket returns the output bucket of each position, I64 [N], from its features
// [N, 2, slots], as [Config] describes.
func MaterialBucket(features *ops.Tensor, buckets int) *ops.Tensor {
	return features.Select(1, 0).Ge(0).Sum(1).Sub(2).Maximum(0).FloorDiv(piecesPerBucket(buckets))
}

// SelectBucket takes x [N, buckets × width], as from a linear layer that computes every bucket, to
// the [N, width] of each position's own bucket.
func SelectBucket(x, bucket *ops.Tensor, buckets int) *ops.Tensor {
	chosen := bucket.Unsqueeze(1).Eq(ops.Arange(x.Device(), bucket.DType(), 0, buckets, 1))
	return ops.Where(chosen.Unsqueeze(2), x.Unflatten(1, buckets, -1), 0).Sum(1)
}

// A Network is a [Perspective], a squared or pairwise clipped ReLU, and a linear layer.
type Network struct {
	Input  *Perspective
	Output *nn.Linear
	config Config
}

// New returns a network of shape c with random weights.
func New(rng *ops.RNG, c Config) (*Network, error) {
	c, err := c.complete()
	if err != nil {
		return nil, err
	}
	return &Network{NewPerspective(rng, c.kingBuckets(), c.Hidden), nn.NewLinear(rng, c.activations(), c.OutputBuckets), c}, nil
}

// Forward takes features [N, 2, slots], as [Dataset] gives them, to scores [N, 1] for the side to
// move, in units of [Scale] centipawns.
func (n *Network) Forward(features *ops.Tensor) *ops.Tensor {
	x := n.Input.Forward(features)
	if n.config.Pairwise {
		x = Pairwise(x.ClippedReLU(1))
	} else {
		x = x.SquaredClippedReLU(1)
	}
	x = n.Output.Forward(x.Flatten(1, 2))
	if buckets := n.config.OutputBuckets; buckets > 1 {
		x = SelectBucket(x, MaterialBucket(features, buckets), buckets)
	}
	return x
}

// Loss returns the mean of (sigmoid(score) - target)². It takes the options of [nn.MSE].
func Loss(score, target *ops.Tensor, options ...nn.Option) *ops.Tensor {
	return nn.MSE(score.Cast(target.DType()).Sigmoid(), target, options...)
}

// Optimizer returns AdamW for the network, with further options, that keeps the weights within
// ±[MaxWeight]. With king buckets, Weight and Factor each get half of that, so their sum stays within it.
func (n *Network) Optimizer(rate float64, options ...optim.Option) *optim.Optimizer {
	all := []optim.Option{optim.ClampWeights(-MaxWeight, MaxWeight)}
	if n.Input.Factor != nil {
		all = append(all, optim.For(optim.In(n.Input.Weight, n.Input.Factor), optim.ClampWeights(-MaxWeight/2, MaxWeight/2)))
	}
	return optim.NewAdamW(n, rate, append(all, options...)...)
}

// Quantize rounds the network to 16-bit integers, with Factor folded into the weights. A weight that
// overflows, or is not a number, is an error.
func (n *Network) Quantize() (*Quantized, error) {
	var parts [4][]float32
	for i, v := range []ops.Value{n.Input.weights(), n.Input.Bias, n.Output.Weight, n.Output.Bias} {
		var err error
		if parts[i], err = ops.ToSlice[float32](v.Tensor().Cast(ops.F32)); err != nil {
			return nil, err
		}
	}
	return quantise(n.config, parts)
}
