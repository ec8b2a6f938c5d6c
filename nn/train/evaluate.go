package train

import (
	"context"
	"io"
	"slices"

	"github.com/weft-ml/weft/internal/terminal/progress"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

// Evaluate runs the evaluation view of model on one epoch of loader, and returns the means of the
// objective's metrics over its examples. It takes [Progress], and is otherwise silent. It is an error if
// a class that the model learnt in [Fit] has another number in loader.
//
// The ranks of a group call it together, and get the same scores.
func Evaluate[M any](ctx context.Context, model M, loader *data.Loader, objective Objective[M], options ...Option) (Scores, error) {
	scores, err := score(ctx, model, loader, objective, options...)
	if err == nil { // Only now has the loader met all its examples.
		err = ranks.Agree(loader.Device(), checkNumbers(model, loader))
	}
	if err != nil {
		return nil, err
	}
	return scores, nil
}

// score is Evaluate without its check of the classes.
func score[M any](ctx context.Context, model M, loader *data.Loader, objective Objective[M], options ...Option) (Scores, error) {
	dev := loader.Device()
	bar := progress.New(configure("Evaluate", "Progress", dev, io.Discard, options).progress, "evaluation", 0, loader.Len())
	defer bar.Done()
	model = nn.Eval(model)
	var (
		m    meter
		mine shares
		poll ranks.Poll
		done int
		own  error
	)
	for batch, err := range loader.Epoch(loading(ctx, dev)) {
		if own = err; own != nil {
			break
		}
		// A rank that has failed tells the others at their next poll, or else at the end.
		if err := poll.Err(ctx, dev); err != nil {
			return nil, err
		}
		if own = m.measure(newReading(objective(model, batch), batch), mine.add); own != nil {
			break
		}
		done++
		bar.Update(done)
	}
	if own == nil {
		own = m.drain(mine.add)
	}
	if err := ranks.Agree(dev, own); err != nil {
		return nil, err
	}
	if dev.Ranks() > 1 {
		return mine.pool(dev)
	}
	return m.means(), nil
}

// measure evaluates a reading and adds it.
func (m *meter) measure(r reading, visit func(reading, Scores) error) error {
	if err := ops.Eval(slices.Concat(r.tensors, r.counts)...); err != nil || !m.add(r) {
		return err
	}
	return m.drain(visit)
}

// shares are a rank's part of each batch. They are exchanged only at the end, as a rank that fails leaves the loop early.
type shares []share

type share struct {
	Means, Counts Scores
	Examples      float64
}

func (s *shares) add(r reading, means Scores) (err error) {
	counts := Scores{}
	for i := 0; i < len(r.counts) && err == nil; i++ {
		counts[r.names[i]], err = r.counts[i].Item()
	}
	if r.counts != nil {
		*s = append(*s, share{means, counts, r.examples})
	}
	return err
}

// pool returns the scores that one process would: a share counts by its labels within its batch, and that by its examples.
func (s shares) pool(dev *ops.Device) (Scores, error) {
	all, err := ranks.Gather(dev, s)
	if err != nil {
		return nil, err
	}
	total := meter{Sums: Scores{}, Counts: Scores{}}
	for b := range slices.MaxFunc(all, func(a, b shares) int { return len(a) - len(b) }) {
		sums, counts, examples := Scores{}, Scores{}, Scores{}
		for _, theirs := range all {
			if b >= len(theirs) {
				continue
			}
			for name, count := range theirs[b].Counts {
				sums[name] += theirs[b].Means[name] * count
				counts[name] += count
				examples[name] += theirs[b].Examples
			}
		}
		for name, sum := range sums {
			total.Sums[name] += sum / counts[name] * examples[name]
			total.Counts[name] += examples[name]
		}
	}
	return total.means(), nil
}
