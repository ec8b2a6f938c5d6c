// Package train saves and loads weights and checkpoints, and has an optional training loop with
// validation, early stopping, a progress bar and TensorBoard's event files. All but [Fit] itself
// can also be used in a loop of your own.
package train

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/weft-ml/weft/internal/files/filelock"
	"github.com/weft-ml/weft/internal/terminal/interrupt"
	"github.com/weft-ml/weft/internal/terminal/progress"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// An Epoch is the outcome of one pass over the training data.
type Epoch struct {
	Number     int // from 1
	Step       int // how many steps had been made by its end
	Train      Scores
	Validation Scores // nil without [Validate]
}

// Fit minimises the objective's loss over that many epochs of loader, counting those in a
// checkpoint that it resumes. It returns the epochs that are finished, even with an error. A loss
// that is not finite is an error. Neither its step nor a weight that is NaN is ever saved over a checkpoint.
//
// The ranks of a group call it together, and it distributes the optimiser. Their metrics are those of
// whole batches, and only rank 0 logs and saves.
func Fit[M any](ctx context.Context, model M, opt *optim.Optimizer, loader *data.Loader, objective Objective[M], epochs int, options ...Option) ([]Epoch, error) {
	r := &run{
		settings: configure("Fit", fitOptions, opt.Device(), os.Stderr, options),
		dev:      opt.Device(), model: model, opt: opt, loader: loader, epochs: epochs,
		objective: func(batch data.Batch) Metrics { return objective(model, batch) },
	}
	if r.validation == loader {
		return nil, errors.New("train: validation needs a loader of its own")
	}
	r.evaluate = func(ctx context.Context) (Scores, error) { return score(ctx, model, r.validation, objective) }
	if r.watched != "" {
		best, err := nn.Clone(model)
		if err != nil {
			return nil, err
		}
		defer nn.Free(best)
		r.best = best
	}
	err := r.fit(ctx)
	return r.History, err
}

// A run is one call of Fit.
type run struct {
	settings
	record
	dev         *ops.Device
	poll        ranks.Poll
	model, best any
	opt         *optim.Optimizer
	loader      *data.Loader
	epochs      int
	objective   func(data.Batch) Metrics
	evaluate    func(context.Context) (Scores, error)
	events      *EventWriter // nil without TensorBoard
}

// A record is the part of a run's state that is not on a device. Its JSON is part of a checkpoint's format.
type record struct {
	History   []Epoch
	Steps     int
	Batches   int // done in the epoch under way
	Meter     meter
	BestEpoch int  // its number, or 0
	Ended     bool // whether the run ended here, and so left the model at its best
	Identity  identity
}

func (r *run) fit(ctx context.Context) (err error) {
	r.beginEpoch(ctx)
	if err := r.distribute(); err != nil {
		return err
	}
	if err := r.learnClasses(); err != nil {
		return err
	}
	if r.checkpoint != "" {
		lock, err := r.claim()
		if lock != nil {
			defer func() { _ = filelock.Close(lock, os.Remove) }()
		}
		if err := ranks.Agree(r.dev, err); err != nil {
			return err
		}
		var stop context.CancelFunc
		ctx, stop = interrupt.Context(ctx)
		defer stop()
		if err := r.resume(); err != nil {
			return err
		}
	}
	if r.eventsDir != "" {
		if r.events, err = NewEventWriter(r.eventsDir); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.events.Close()) }()
		if err := r.events.Restart(r.Steps + 1); err != nil {
			return err
		}
	}

	for err == nil && !r.over() {
		err = r.epoch(ctx)
	}
	switch {
	case errors.Is(err, ErrStop) || err == nil && !r.Ended && r.BestEpoch > 0:
		r.Ended = true
		err = r.saveTogether()
	case r.cancelled(ctx, err) && r.checkpoint != "":
		if err := r.saveTogether(); err != nil {
			return err
		}
		return fmt.Errorf("stopped after step %d and saved to %s: %w", r.Steps, r.checkpoint, err)
	}
	if err == nil {
		err = r.restoreBest()
	}
	if err != nil {
		return err
	}
	return r.shareBuffers()
}

func (r *run) over() bool { return len(r.History) >= r.epochs || r.outOfPatience() }

// beginEpoch has the loader leave an epoch that its owner broke off, as after a look at one batch. Saving
// or sharing the loader's state would otherwise make the run go on from there.
func (r *run) beginEpoch(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	r.loader.Epoch(ctx)(func(data.Batch, error) bool { return false }) // The first pass meets any error again.
}

// epoch does what is left of the epoch under way.
func (r *run) epoch(ctx context.Context) error {
	e := Epoch{Number: len(r.History) + 1}
	r.Ended = false
	label := fmt.Sprintf("epoch %d/%d", e.Number, r.epochs)
	// A checkpoint may have come between the last batch and the validation.
	if r.Batches == 0 || r.loader.Position().Example > 0 {
		if err := r.pass(ctx, label); err != nil {
			return err
		}
	}
	e.Step, e.Train = r.Steps, r.Meter.means()
	if r.validation != nil {
		var err error
		if e.Validation, err = r.validate(ctx); err != nil {
			return err
		}
		fmt.Fprintf(r.progress, "%s validation  %v\n", label, e.Validation)
	}
	r.History, r.Batches, r.Meter = append(r.History, e), 0, meter{}
	if err := r.keepIfBest(e); err != nil {
		return err
	}
	if err := callBack(r.dev, r.afterEpoch, func(f func(Epoch) error) error { return f(e) }); err != nil {
		return err
	}
	r.Ended = r.over()
	return r.saveTogether()
}

// pass trains on the rest of the loader's epoch.
func (r *run) pass(ctx context.Context, label string) error {
	bar := progress.New(r.progress, label, r.Batches, r.loader.Len())
	defer bar.Done()
	for batch, err := range r.loader.Epoch(loading(ctx, r.dev)) {
		if err != nil {
			return err
		}
		reading, err := r.step(batch)
		if err != nil {
			return fmt.Errorf("step %d: %w", reading.step, err)
		}
		r.Steps++
		r.Batches++
		if last := r.loader.Position().Example == 0; r.Meter.add(reading) || bar.Due() || last {
			if err := r.Meter.drain(r.log); err != nil {
				return err
			}
			bar.Update(r.Batches, r.Meter.means().String(), bar.Rate(r.Batches, r.loader.BatchSize(), "examples"))
		}
		if err := callBack(r.dev, r.afterStep, func(f func(int, Metrics) error) error { return f(r.Steps, reading.metrics()) }); err != nil {
			return err
		}
		if r.saveEvery > 0 && r.Steps%r.saveEvery == 0 {
			if err := r.save(); err != nil {
				return err
			}
		}
		if r.dev.Ranks() > 1 {
			if err := r.poll.Err(ctx, r.dev); err != nil {
				return err
			}
		}
	}
	return r.opt.Err()
}

// step trains on a batch, and returns its metrics.
func (r *run) step(batch data.Batch) (reading, error) {
	metrics := r.objective(batch)
	loss := metrics[Loss]
	option.Require("Fit", loss != nil, "the objective has no metric named %q", Loss)
	reading := newReading(metrics, batch)
	if reading.step, reading.examples = r.Steps+1, float64(batch.Total); r.events != nil {
		reading.rate = r.opt.RateLater()
	}
	// Weighed by their counts, the means of the ranks' shares average to that of the batch.
	usual, err := ranks.Mean(reading.counts...)
	if err != nil {
		return reading, err
	}
	for i, count := range reading.counts {
		weight := count.Div(usual[i])
		if reading.tensors[i] = reading.tensors[i].Cast(ops.F32).Mul(weight); reading.names[i] == Loss {
			loss = loss.Mul(weight.Cast(loss.DType()))
		}
	}
	if err = r.opt.Minimize(loss, reading.tensors...); err == nil {
		reading.tensors, err = ranks.Mean(reading.tensors...)
	}
	return reading, err
}

const ruinAdvice = "check the data, or lower the learning rate"

// log checks and records the metrics of a step.
func (r *run) log(step reading, values Scores) error {
	if loss := values[Loss]; math.IsNaN(loss) || math.IsInf(loss, 0) {
		return fmt.Errorf("step %d: the loss is %v; %s", step.step, loss, ruinAdvice)
	}
	if r.events == nil {
		return nil
	}
	rate, err := step.rate()
	if err != nil {
		return err
	}
	return errors.Join(r.publish("train/", step.step, values), r.publish("", step.step, Scores{"learning_rate": rate}))
}

func (r *run) publish(prefix string, step int, values Scores) error {
	if r.events == nil {
		return nil
	}
	for name, x := range values {
		if err := r.events.Scalar(prefix+name, step, x); err != nil {
			return err
		}
	}
	return nil
}

// validate scores the model. It leaves no trace in the random state, so it can be cut short and
// done again.
func (r *run) validate(ctx context.Context) (Scores, error) {
	if r.rng != nil {
		defer r.rng.SetState(r.rng.State())
	}
	if err := r.shareBuffers(); err != nil {
		return nil, err
	}
	if err := r.validation.Seek(data.Position{}); err != nil {
		return nil, err
	}
	scores, err := r.evaluate(ctx)
	if err == nil && len(r.History) == 0 { // Only now have the loaders met all their examples.
		err = r.learnClasses()
	}
	if err != nil {
		return nil, fmt.Errorf("validation: %w", err)
	}
	return scores, r.publish("validation/", r.Steps, scores)
}
