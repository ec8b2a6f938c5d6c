package train

import (
	"cmp"
	"errors"
	"io"

	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// ErrStop is what a callback returns to end [Fit] early and without an error.
var ErrStop = errors.New("stop training")

// An Option configures [Fit] or [Evaluate]. One that does not apply panics.
type Option func(*settings)

type settings struct {
	option.Guard

	validation *data.Loader
	progress   io.Writer
	eventsDir  string

	checkpoint string
	saveEvery  int
	rng        *ops.RNG
	also       map[string]any

	watched  string // the metric for early stopping, if any
	goal     Goal
	patience int

	afterStep  []func(step int, metrics Metrics) error
	afterEpoch []func(Epoch) error
}

const fitOptions = "Validate Progress TensorBoard Checkpoint SaveAlso EarlyStopping AfterStep AfterEpoch"

// configure returns the settings of a call on dev. Only rank 0 logs.
func configure(op, accepted string, dev *ops.Device, progress io.Writer, options []Option) settings {
	s := *option.Apply(settings{Guard: option.Guard{Op: op, Accepted: accepted}, progress: progress, also: map[string]any{}}, options)
	if dev.Rank() != 0 {
		s.progress, s.eventsDir = io.Discard, ""
	}
	return s
}

func named(name string, set func(*settings)) Option { return option.Named(name, set) }

// Validate evaluates the model on loader after each epoch. It is an error if its labels and those of the
// training data give one number different names.
func Validate(loader *data.Loader) Option {
	return named("Validate", func(s *settings) { s.validation = loader })
}

// Progress sends the progress bar and each epoch's scores to w instead of standard error. Unless
// w is a terminal, the bar is a plain line every few seconds. A nil w turns it off.
func Progress(w io.Writer) Option {
	return named("Progress", func(s *settings) { s.progress = cmp.Or(w, io.Discard) })
}

// TensorBoard writes the metrics and the learning rate of each step, and the validation scores of
// each epoch, to an event file in dir.
func TensorBoard(dir string) Option {
	return named("TensorBoard", func(s *settings) { s.eventsDir = dir })
}

// Checkpoint resumes from the file at path, if there is one, and saves to it after each epoch,
// every so many steps unless that is 0, and when the run is cancelled. Ctrl-C and SIGTERM then
// cancel the run; a second one kills the program. rng is the generator that dropout and
// augmentation draw from, or nil if there is none.
//
// It is an error if another run is using path, or if the file is from a run with other data, or another batch size,
// starting rate, optimiser or option of it. The number of epochs and the schedules may change.
func Checkpoint(path string, every int, rng *ops.RNG) Option {
	return named("Checkpoint", func(s *settings) { s.checkpoint, s.saveEvery, s.rng = path, every, rng })
}

// SaveAlso adds to checkpoints, under a name, something that callbacks change, such as an average
// of the weights or an optim.Plateau.
func SaveAlso(name string, state any) Option {
	return named("SaveAlso", func(s *settings) { s.also[name] = state })
}

// A Goal says which way a metric improves.
type Goal int

// The goals.
const (
	Lowest Goal = iota
	Highest
)

// EarlyStopping ends the run once a metric has gone patience epochs, or at least one, without a
// new best. It watches the validation scores if there are any. Whether or not the run ends early,
// the model is left with the weights of its best epoch.
func EarlyStopping(metric string, goal Goal, patience int) Option {
	return named("EarlyStopping", func(s *settings) { s.watched, s.goal, s.patience = metric, goal, max(patience, 1) })
}

// AfterStep calls f after each step, which count from 1. Reading a metric waits for the device.
func AfterStep(f func(step int, metrics Metrics) error) Option {
	return named("AfterStep", func(s *settings) {
		s.Require(f != nil, "the function of AfterStep is nil")
		s.afterStep = append(s.afterStep, f)
	})
}

// AfterEpoch calls f after each epoch and its validation, and before its checkpoint.
func AfterEpoch(f func(Epoch) error) Option {
	return named("AfterEpoch", func(s *settings) {
		s.Require(f != nil, "the function of AfterEpoch is nil")
		s.afterEpoch = append(s.afterEpoch, f)
	})
}
