package ops

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// The errors that come from another rank, in work that the ranks of a group do together.
var (
	ErrPeer      = errors.New("another rank failed")
	ErrOutOfStep = errors.New("the ranks are out of step")
)

var errStrayExchange = errors.New("the result of an exchange was needed outside its round; pass it to the round's Update")

// A round is an evaluation that all the ranks of a group make together. It is a ranks.Round, where
// its exported methods are described.
type round struct {
	dev       *Device
	tag       uint64
	exchanges []*Tensor
	verdict   *Tensor // the round's status word, once it is being made
	launched  bool    // whether any exchange may have begun
}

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
		return t.as(kind.String(), roleCustom, refuse, t)
	}
	// Each takes the one before as an input, which fixes their order.
	in := append([]*Tensor{t}, r.exchanges[max(len(r.exchanges)-1, 0):]...)
	out := node(kind.String(), graph.Collective, t.dtype, t.shape, refuse, in...).with(int(kind), root, len(r.exchanges))
	r.exchanges = append(r.exchanges, out)
	return out
}

// has reports whether t, an exchange, is one of r's. The round may be nil.
func (r *round) has(t *Tensor) bool {
	return r != nil && t.attr[2] < len(r.exchanges) && r.exchanges[t.attr[2]] == t
}

func (r *round) Update(assignments []Assignment, results ...*Tensor) (err error) {
	if r.dev.Ranks() == 1 {
		return Update(assignments, results...)
	}
	r.vote(r.dev.source("Round", graph.Status, I64, nil))
	defer func() { // also on a panic
		if !r.launched {
			_ = r.abstain() // The first error is the one to report, and a broken group tells the next round.
		}
	}()
	return request{assignments: assignments, results: results, round: r}.update()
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
		empty.exchange(backend.Exchange(t.attr[0]), t.attr[1], ZerosLike(t))
	}
	empty.vote(r.dev.constant(I64, 1))
	if err := r.dev.evaluate(request{round: empty}); !errors.Is(err, ErrPeer) {
		return err
	}
	return nil
}

// Status words below those of a NaN come from a vote: first outOfStep, then one for each rank that
// may have failed. The greatest wins, so a rank that has a fault of its own reports that.
const (
	outOfStep   = 1
	rankFailed  = 2
	maxVoteWord = 1<<sizeShift - 1
)

// vote adds the last exchange, which turns each rank's own status word into the round's.
func (r *round) vote(own *Tensor) {
	if r.verdict != nil {
		panic(mistake("Round").because("the round has ended"))
	}
	const prime = 0x100000001b3
	hash := r.tag
	for _, t := range r.exchanges {
		for _, x := range [...]int{t.attr[0], t.attr[1], int(t.dtype), t.Numel()} {
			hash = hash*prime + uint64(x)
		}
	}
	// All ranks have the same signature if its greatest and its least value are equal.
	signature, at := r.dev.operand("Round", I64, (hash^hash>>32)&(1<<62-1)), r.dev.iota(I32, 3)
	failed := own.Ne(literal(0)).Cast(I64).Mul(rankFailed + r.dev.Rank())
	votes := r.exchange(backend.AllMax, 0, Where(at.Eq(literal(0)), failed, Where(at.Eq(literal(1)), signature, signature.Neg())))
	count := func(i int) *Tensor { return votes.Narrow(0, i, 1).reshape(nil) }
	r.verdict = count(1).Ne(count(2).Neg()).Cast(I64).Mul(literal(outOfStep)).Maximum(count(0)).Maximum(own)
}

func explainVote(word int) error {
	if word == outOfStep {
		return ErrOutOfStep
	}
	return fmt.Errorf("%w (rank %d), and has the reason", ErrPeer, word-rankFailed)
}

// conclude adds the round's verdict to a walk, as its last fault.
func (w *walk) conclude(r *round) {
	w.err = cmp.Or(w.dev.member.broken, w.err)
	w.visit(r.verdict)
	w.yield(r.verdict) // A round has work to do even with no results.
	w.faults = append(w.faults, r.verdict.id)
}

// launch notes that the round's plan has been started, and what came of that. One that stopped part
// way leaves the ranks at different exchanges. The round may be nil.
func (r *round) launch(err error) {
	if r == nil {
		return
	}
	if r.launched = true; err != nil {
		r.dev.member.broken = err
	}
}
