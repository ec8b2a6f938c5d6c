package train

import (
	"fmt"
	"math"

	"github.com/weft-ml/weft/nn"
)

func (r *run) keepIfBest(e Epoch) error {
	if r.watched == "" {
		return nil
	}
	score, ok := e.watched()[r.watched]
	if !ok {
		return fmt.Errorf("early stopping watches %q, but the scores are: %v", r.watched, e.watched())
	}
	better := !math.IsNaN(score)
	if r.BestEpoch > 0 {
		if best, ok := r.History[r.BestEpoch-1].watched()[r.watched]; ok { // A resumed run may watch a new metric.
			better = r.goal == Lowest && score < best || r.goal == Highest && score > best
		}
	}
	if !better {
		return nil
	}
	r.BestEpoch = e.Number
	return nn.Copy(r.best, r.model)
}

func (e Epoch) watched() Scores {
	if e.Validation != nil {
		return e.Validation
	}
	return e.Train
}

func (r *run) outOfPatience() bool {
	return r.watched != "" && len(r.History)-r.BestEpoch >= r.patience
}

func (r *run) restoreBest() error {
	if r.BestEpoch == 0 || r.best == nil {
		return nil
	}
	fmt.Fprintf(r.progress, "keeping the weights of epoch %d, with the best %s\n", r.BestEpoch, r.watched)
	return nn.Copy(r.model, r.best)
}
