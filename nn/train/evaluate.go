package train

import (
	"context"
	"io"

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
		if own = m.measure(newReading(objective(model, batch), batch.Weight*float64(batch.Total))); own != nil {
			break
		}
		done++
		bar.Update(done)
	}
	if own == nil {
		own = m.drain(nil)
	}
	if err := ranks.Agree(dev, own); err != nil {
		return nil, err
	}
	if err := m.pool(dev); err != nil {
		return nil, err
	}
	return m.means(), nil
}

// measure evaluates a reading and adds it.
func (m *meter) measure(r reading) error {
	if err := ops.Eval(r.tensors...); err != nil || !m.add(r) {
		return err
	}
	return m.drain(nil)
}
