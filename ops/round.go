package ops

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// The errors that come from another rank, in work that the ranks of a group do together.
var (
	ErrPeer      = errors.New("another rank failed")
	ErrOutOfStep = errors.New("the ranks are out of step")
)

// A Round is one evaluation that all the ranks of a group make together, with exchanges between them
// as part of its plan. It is for one goroutine.
//
// Every rank must ask for the same exchanges, in the same order. Nothing else need be alike: they run
// once each and in that order, used or not, whatever the rest of the plan is. A round succeeds on all
// ranks or on none. On a device that is alone, it is a plain [Update].
type Round interface {
	// Exchange returns t after an exchange of the given kind, for use within the round only. The root is
	// that of a broadcast. An all-gather stacks the ranks' tensors along a new first axis. No gradient passes.
	Exchange(kind backend.Exchange, root int, t *Tensor) *Tensor

	// Update ends the round with an [Update]. If that fails on any rank, no rank makes its assignments,
	// and the others get an [ErrPeer], as they would an index out of range.
	Update(assignments []Assignment, results ...*Tensor) error

	// Abandon ends the round on a rank that cannot do its part. It takes part in the exchanges with
	// zeros, so that the others get an [ErrPeer] and do not wait. Its error is that of the group.
	Abandon() error
}

// A round is a [Round].
type round struct {
	lazy.Round
	dev       *Device
	tag       uint64
	exchanges []*Tensor
}

// NewRound starts a round. Its tag stands for whatever else the ranks must agree on: if that differs,
// the round is an [ErrOutOfStep]. Package nn/dist is built on it, and is what most programs want.
func (d *Device) NewRound(tag uint64) Round { return &round{dev: d, tag: tag} }

func (r *round) Exchange(kind backend.Exchange, root int, t *Tensor) *Tensor {
	const op = "Exchange"
	r.dev.owns(op, required(op, t))
	switch {
	case kind > backend.AllGather:
		panic(mistake(op, t).because("there is no exchange %d", kind))
	case root < 0 || root >= r.dev.Ranks():
		panic(mistake(op, t).because("there is no rank %d among %d", root, r.dev.Ranks()))
	case kind == backend.Broadcast:
		return r.exchange(kind, root, t)
	case kind == backend.AllGather:
		return r.exchange(kind, 0, t.Unsqueeze(0).Expand(append([]int{r.dev.Ranks()}, t.shape...)...))
	}
	numbers.check(op, t)
	return r.exchange(kind, 0, t.Cast(t.dtype.Compute())).Cast(t.dtype)
}

func (r *round) exchange(kind backend.Exchange, root int, t *Tensor) *Tensor {
	refuse := func(c chain) *Tensor {
		panic(mistake("Grad", c.y).because("gradients do not pass between ranks; Detach the tensor before the %v", kind))
	}
	if r.dev.Ranks() == 1 || t.Numel() == 0 {
		return t.as(kind.String(), lazy.Custom, refuse, t)
	}
	// Each takes the one before as an input, which fixes their order.
	in := append([]*Tensor{t}, r.exchanges[max(len(r.exchanges)-1, 0):]...)
	attr := []int{int(kind), root, len(r.exchanges)}
	out := node(lazy.Op{Name: kind.String(), Kind: graph.Collective, DType: t.dtype, Shape: t.shape, Attr: attr}, refuse, in...)
	r.exchanges, r.Exchanges = append(r.exchanges, out), append(r.Exchanges, out.node())
	return out
}

func (r *round) Update(assignments []Assignment, results ...*Tensor) (err error) {
	if r.dev.Ranks() == 1 {
		return Update(assignments, results...)
	}
	r.vote(r.dev.source(lazy.Op{Name: "Round", Kind: graph.Status, DType: I64}))
	defer func() { // also on a panic
		if !r.Launched {
			_ = r.abstain() // The first error is the one to report, and a broken group tells the next round.
		}
	}()
	return update(r, assignments, results)
}

func (r *round) Abandon() error {
	if r.dev.Ranks() == 1 {
		return nil
	}
	r.vote(r.dev.constant(I64, 1))
	return r.abstain()
}

// abstain makes r's exchanges, the last of which is its vote, with none of its inputs.
func (r *round) abstain() error {
	empty := &round{dev: r.dev, tag: r.tag}
	for _, t := range r.exchanges[:len(r.exchanges)-1] {
		empty.exchange(backend.Exchange(t.attr()[0]), t.attr()[1], ZerosLike(t))
	}
	empty.vote(r.dev.constant(I64, 1))
	if err := update(empty, nil, nil); !errors.Is(err, ErrPeer) {
		return err
	}
	return nil
}

// Status words below those of a NaN come from a vote: first outOfStep, then one for each rank that
// may have failed. The greatest wins, so a rank that has a fault of its own reports that.
const (
	outOfStep   = 1
	rankFailed  = 2
	maxVoteWord = 1<<nanShift - 1
)

// vote adds the last exchange, which turns each rank's own status word into the round's.
func (r *round) vote(own *Tensor) {
	if r.Verdict != nil {
		panic(mistake("Round").because("the round has ended"))
	}
	const prime = 0x100000001b3
	hash := r.tag
	for _, t := range r.exchanges {
		for _, x := range [...]int{t.attr()[0], t.attr()[1], int(t.dtype), t.Numel()} {
			hash = hash*prime + uint64(x)
		}
	}
	// All ranks have the same signature if its greatest and its least value are equal.
	signature, at := r.dev.operand("Round", I64, (hash^hash>>32)&(1<<62-1)), r.dev.iota(I32, 3)
	failed := own.Ne(literal(0)).Cast(I64).Mul(rankFailed + r.dev.Rank())
	votes := r.exchange(backend.AllMax, 0, Where(at.Eq(literal(0)), failed, Where(at.Eq(literal(1)), signature, signature.Neg())))
	count := func(i int) *Tensor { return votes.Narrow(0, i, 1).reshape(nil) }
	r.Verdict = count(1).Ne(count(2).Neg()).Cast(I64).Mul(literal(outOfStep)).Maximum(count(0)).Maximum(own).node()
}

func explainVote(word int) error {
	if word == outOfStep {
		return ErrOutOfStep
	}
	return fmt.Errorf("%w (rank %d), and has the reason", ErrPeer, word-rankFailed)
}
