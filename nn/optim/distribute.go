package optim

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/ops"
)

// Gradients are exchanged in buckets of about these sizes, which are PyTorch's. The first is small, so
// that the exchange starts early in the backward pass.
const (
	firstBucketBytes = 1 << 20
	bucketBytes      = 25 << 20
)

var errNotDistributed = errors.New("the device is one of several ranks: call the optimiser's Distribute first, or make it with the option Local")

// Local lets an optimiser on a device of a group train its own rank's copy of a model, with no exchange.
func Local() Option { return flag("Local", func(s *settings) *bool { return &s.local }) }

// Distribute has the optimiser train one model with those of the other ranks of its device's group,
// which call it too. It checks that their models are alike, and gives all of them rank 0's weights,
// buffers and optimiser state. On a device that is alone it does nothing.
//
// From then on all ranks call Minimize together. It averages their gradients, before they are accumulated,
// unscaled or clipped, so their weights stay identical. A step that fails on one rank is made on none.
func (o *Optimizer) Distribute() error {
	if o.dev.Ranks() == 1 {
		return nil
	}
	if o.common.local {
		return errors.New("an optimiser with the option Local cannot be distributed")
	}
	if err := ranks.Mirror(o.dev, map[string]any{"model": o.model, "optimizer": o}, nil); err != nil {
		return err
	}
	recipes := map[string]string{"the optimiser": o.rule.name}
	for i, p := range o.params {
		recipes[fmt.Sprint("parameter ", i)], recipes["the update of "+p.Name] = p.Name, p.recipe()
	}
	if err := ranks.Same(o.dev, recipes); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.buckets = bucket(o.params)
	return nil
}

// recipe describes the settings that are numbers.
func (s settings) recipe() string {
	s.Accepted, s.schedule, s.momentumSchedule, s.groups = "", nil, nil, nil
	return fmt.Sprintf("%+v", s)
}

// bucket divides the parameters, last first, as their gradients usually come in that order.
func bucket(params []*parameter) (buckets [][]*parameter) {
	room := 0
	for _, p := range slices.Backward(params) {
		if n := len(buckets); room <= 0 || buckets[n-1][0].dtype != p.dtype {
			if buckets, room = append(buckets, nil), bucketBytes; n == 0 {
				room = firstBucketBytes
			}
		}
		last := &buckets[len(buckets)-1]
		*last, room = append(*last, p), room-p.Var.Numel()*p.dtype.Size()
	}
	return buckets
}

// average starts the step's round, and replaces each gradient by its mean over the ranks. What is
// exchanged does not depend on which gradients there are, so a rank that has none can take part.
func (s *step) average(grads []*ops.Tensor) {
	s.round = s.dev.NewRound(s.tag(grads))
	for _, bucket := range s.buckets {
		var parts []*ops.Tensor
		starts, end := make([]int, len(bucket)), 0
		for i, p := range bucket {
			if gap := -end & 7; gap > 0 { // Kernels load whole vectors only where those are aligned.
				parts, end = append(parts, ops.Zeros(s.dev, p.dtype, gap)), end+gap
			}
			parts = append(parts, s.orZeros(p, grads[p.index]).Reshape(p.Var.Numel()))
			starts[i], end = end, end+p.Var.Numel()
		}
		sum := s.round.Exchange(backend.AllSum, 0, ops.Concat(0, parts...))
		for i, p := range bucket {
			if grads[p.index] != nil {
				grads[p.index] = sum.Narrow(0, starts[i], p.Var.Numel()).Reshape(p.Var.Shape()...).Mul(1 / float64(s.dev.Ranks()))
			}
		}
	}
}

func (s *step) orZeros(p *parameter, t *ops.Tensor) *ops.Tensor {
	if t == nil {
		return ops.Zeros(s.dev, p.dtype, p.Var.Shape()...)
	}
	return t
}

// tag digests what would make the ranks' weights differ although their gradients did not.
func (s *step) tag(grads []*ops.Tensor) (hash uint64) {
	add := func(x uint64) { hash = (hash ^ x ^ hash>>32) * 0x9e3779b97f4a7c15 }
	add(uint64(s.steps))
	add(uint64(s.pending))
	for i, p := range s.params {
		if grads[i] != nil {
			add(uint64(i + 1))
		}
		if i == 0 || p.settings != s.params[i-1].settings {
			add(math.Float64bits(p.rateAt(s.rate, s.steps)))
			add(math.Float64bits(p.momentumAt(s.steps)))
		}
	}
	return hash
}

// agreed returns rank 0's value of t, which came from a sum. Each GPU chooses its kernels by timing
// them, so ranks may add the same numbers in different orders.
func (s *step) agreed(t *ops.Tensor) *ops.Tensor {
	if s.round == nil {
		return t
	}
	return s.round.Exchange(backend.Broadcast, 0, t)
}

// abstain has a step that could not be built fail on the other ranks too, which would otherwise wait.
func (o *Optimizer) abstain() {
	s := step{Optimizer: o}
	s.next.set(&o.progress)
	if ops.Try(func() { s.build(make([]*ops.Tensor, len(o.params))) }) == nil {
		_ = s.round.Abandon() // The step's own error comes first, and the next step meets this one again.
	}
}

// explain adds to an error of a step what an optimiser knows of its causes.
func explain(err error) error {
	if errors.Is(err, ops.ErrOutOfStep) {
		return fmt.Errorf("%w: their steps or rates differ, or their losses reach different parameters", err)
	}
	return err
}
