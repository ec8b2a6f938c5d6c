package ops

import (
	"errors"

	"github.com/weft-ml/weft/internal/lazy"
)

// Eval computes the given tensors, all on one device, in one plan, so that what they share is
// computed once. On a GPU it queues the work and returns. An index found out of range there is
// reported when a result, or anything computed from one, is read.
func Eval(tensors ...*Tensor) error { return Update(nil, tensors...) }

// An Assignment gives a Var a new value of its shape and type.
type Assignment struct {
	Var   *Var
	Value *Tensor
}

// Update makes the assignments and evaluates results, in one plan. All values are computed from
// the Vars as they were. If there is an error, no assignment happens; one that the device finds
// after Update has returned is carried by the results, and reported by [Var.Err]. With no results, Update waits
// for such checks. Only a driver that fails between two kernels can leave an update half made, and the error then says so.
func Update(assignments []Assignment, results ...*Tensor) error {
	return update(nil, assignments, results)
}

// update is Update, as the end of a round unless that is nil.
func update(round *round, assignments []Assignment, results []*Tensor) error {
	d, r := request(round, assignments, results)
	if d == nil {
		return nil
	}
	for _, a := range assignments {
		if err := a.Var.unpack(false); err != nil {
			return err
		}
	}
	for _, t := range results {
		d.evaluator().Want(&t.nodeHandle)
	}
	err := d.evaluator().Evaluate(r)
	if errors.Is(err, lazy.ErrAssignedTwice) {
		panic(mistake("Update").because("%v", err))
	}
	return err
}

// request checks the arguments of an update, and returns it with its device, which is nil if it is empty.
func request(round *round, assignments []Assignment, results []*Tensor) (d *Device, r lazy.Request) {
	if round != nil {
		d, r.Round = round.dev, &round.Round
	}
	on := func(t *Tensor) *lazy.Node {
		if required("Eval", t); d == nil {
			d = t.dev
		} else if t.dev != d {
			panic(mistake("Eval", t).because("the tensors are on different devices, %v and %v", d, t.dev))
		}
		return t.node()
	}
	r.Assignments, r.Results = make([]lazy.Assignment, len(assignments)), make([]*lazy.Node, len(results))
	for i, a := range assignments {
		a.Var.fits("Update", a.Value)
		r.Assignments[i] = lazy.Assignment{Var: a.Var.variable(), Value: on(a.Value)}
	}
	for i, t := range results {
		r.Results[i] = on(t)
	}
	return d, r
}
