package lazy

import (
	"errors"

	"github.com/weft-ml/weft/backend"
)

// A membership is a device's place in a group. The zero value is that of a device on its own.
type membership struct {
	backend.Group
	rank, peers int

	broken error // why the ranks are out of step for good; guarded by Evaluator.running
}

// Join makes the device a rank of the group that connect returns for its backend, and which it then owns.
func (e *Evaluator) Join(connect func(backend.Backend) (backend.Group, error)) error {
	e.running.Lock()
	defer e.running.Unlock()
	switch {
	case e.closed:
		return ErrClosed
	case e.group.Group != nil || e.Now() > 0:
		return errors.New("a device joins a group once, before it has any tensor")
	}
	group, err := connect(e.backend)
	if err != nil {
		return err
	}
	rank, ranks := group.Rank()
	e.group = membership{Group: group, rank: rank, peers: ranks - 1}
	e.compiler.Join(group)
	return nil
}

// Rank returns the device's number in its group.
func (e *Evaluator) Rank() int { return e.group.rank }

// Ranks returns how many devices its group has.
func (e *Evaluator) Ranks() int { return e.group.peers + 1 }

func (m *membership) leave() error {
	if m.Group == nil {
		return nil
	}
	return m.Close()
}

// A Round is an evaluation that all the ranks of a group make together. A lazy collective could run on one
// rank and not on another, so collectives are evaluated only in their round.
type Round struct {
	Exchanges []*Node // its collectives, in order
	Verdict   *Node   // the status word that the ranks agree on
	Launched  bool    // whether any exchange may have begun
}

var errStrayExchange = errors.New("the result of an exchange was needed outside its round; pass it to the round's Update")

// has reports whether n, a collective, is one of r's. The round may be nil.
func (r *Round) has(n *Node) bool {
	return r != nil && n.Attr[2] < len(r.Exchanges) && r.Exchanges[n.Attr[2]] == n
}

// conclude adds the round's verdict to a walk, as its last fault.
func (w *walk) conclude(r *Round) {
	w.visit(r.Verdict)
	w.yield(r.Verdict) // A round has work to do even with no results.
	w.faults = append(w.faults, r.Verdict.id)
}

// launch notes that the round's plan has been started, and what came of that. One that stopped part
// way leaves the ranks at different exchanges. The round may be nil.
func (r *Round) launch(e *Evaluator, err error) {
	if r == nil {
		return
	}
	if r.Launched = true; err != nil {
		e.group.broken = err
	}
}
