package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/weft-ml/weft/internal/terminal/interrupt"
	"github.com/weft-ml/weft/internal/terminal/progress"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn/dist"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

const (
	trainTime = time.Minute // without -steps
	undecided = -1          // as a number of steps, until they have been timed
)

// A trainer trains a new byte-level GPT, or a pretrained model.
type trainer struct {
	recipe
	steps int
	seed  uint64
	out   checkpoints

	validationWindows, sampleTokens int
	baseChecksum                    string // of the weights of -model, or empty

	dev     *ops.Device
	text    dataset
	rng     *ops.RNG
	model   *lm.Model
	trained any // the model, or its adapters
	opt     *optim.Optimizer
	loss    *ops.Tensor // of the last step
	poll    ranks.Poll
}

func trainGPT(flags *flag.FlagSet) func(*invocation) error {
	t := trainer{steps: undecided}
	countFlag(flags, &t.steps, "steps", 0, math.MaxInt, "how many `steps` to take (default: as many as fit in a minute)")
	flags.Uint64Var(&t.seed, "seed", 1, "the seed of the weights, the batches and the sample")
	flags.StringVar(&t.out.dir, "out", "", "the `folder` to save the model and a checkpoint in, and to resume from")
	countFlag(flags, &t.out.every, "save-every", 0, math.MaxInt, "how many `steps` to take between checkpoints (default: 20 seconds' worth)")
	t.declare(flags)
	return t.run
}

func (t *trainer) run(in *invocation) (err error) {
	if t.out.every > 0 && t.out.dir == "" {
		return usageError("-save-every needs -out")
	}
	if err := t.check(); err != nil {
		return err
	}
	if t.dev, err = dist.Open(in.device); err != nil {
		return err
	}
	defer t.dev.Close()
	if t.dev.Rank() != 0 {
		in = &invocation{ctx: in.ctx, args: in.args, stdout: &output{w: io.Discard}, stderr: io.Discard}
	}
	t.rng = ops.NewRNG(t.dev, t.seed)
	fmt.Fprintf(in.stderr, "device %v: %s\n", t.dev, t.dev.Info().Detail)
	if t.original, err = ranks.From(t.dev, 0, t.out.readsOriginally()); err != nil {
		return err
	}
	start := t.startNew
	if t.base.name != "" {
		start = t.startPretrained
	}
	if err := ranks.Agree(t.dev, start(in)); err != nil {
		return err
	}
	if err := t.distribute(in.stderr); err != nil {
		return err
	}

	if err := t.fit(in.ctx, in.stderr); err != nil {
		return err
	}
	if err := t.compareWeights(in.stderr); err != nil {
		return err
	}
	sample, err := ranks.Lead(t.dev, func() (string, error) { return t.sample(in.ctx) })
	if err != nil {
		return err
	}
	loss, err := t.validate()
	if err != nil {
		return err
	}
	if n := t.dev.Stats().Fallbacks; n > 0 {
		fmt.Fprintf(in.stderr, "%d kernels fell back to the CPU\n", n)
	}
	_, err = fmt.Fprintf(in.stdout, "%s\n\nvalidation loss %.4f\n", sample, loss)
	return err
}

// fit takes the steps that are left, between a resumption and a last checkpoint if there is -out.
func (t *trainer) fit(ctx context.Context, log io.Writer) (err error) {
	if t.out.dir != "" {
		var stop context.CancelFunc
		ctx, stop = interrupt.Context(ctx)
		defer stop()
		defer t.out.release()
		if err := t.resume(log); err != nil {
			return err
		}
	}
	if t.steps == undecided {
		if t.steps, err = t.stepsIn(ctx, trainTime); err == nil {
			err = t.save() // A second run must aim at the same number.
		}
	}
	if err == nil {
		err = t.takeSteps(ctx, log)
	}
	if t.out.dir == "" || err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	if err := ranks.Agree(t.dev, t.save()); err != nil { // If another rank ended first, its launcher might kill rank 0.
		return err
	}
	if err != nil {
		return fmt.Errorf("stopped after step %d and saved to %s; run the same command to go on", t.opt.Steps(), t.out.dir)
	}
	return nil
}

func (t *trainer) step(ctx context.Context) error {
	if err := t.poll.Err(ctx, t.dev); err != nil {
		return err
	}
	loss := t.text.loss(t)
	if err := t.opt.Minimize(loss); err != nil {
		return err
	}
	means, err := ranks.Mean(loss)
	if err != nil {
		return err
	}
	if t.loss = means[0]; !t.out.due(t.opt.Steps()) {
		return nil
	}
	return t.save()
}

// stepsIn trains for a moment, and returns how many steps in all will take about the given time.
func (t *trainer) stepsIn(ctx context.Context, total time.Duration) (int, error) {
	const warmUp = 3 // These include compiling.
	var start time.Time
	for n := -warmUp; ; n++ {
		if n == 0 {
			start = time.Now()
		}
		enough, err := ranks.From(t.dev, 0, n > 0 && time.Since(start) > total/40)
		if err == nil && enough {
			if err = t.dev.Synchronize(); err == nil {
				return ranks.From(t.dev, 0, max(t.opt.Steps(), int(float64(n)*float64(total)/float64(time.Since(start)))))
			}
		}
		if err == nil {
			err = t.step(ctx)
		}
		if err != nil {
			return undecided, err
		}
	}
}

func (t *trainer) takeSteps(ctx context.Context, log io.Writer) error {
	bar := progress.New(log, "train", t.opt.Steps(), t.steps)
	defer bar.Done()
	perStep, unit := t.text.pace(t)
	for t.opt.Steps() < t.steps {
		if err := t.step(ctx); err != nil {
			return err
		}
		if done := t.opt.Steps(); bar.Due() || done == t.steps {
			loss, err := t.lastLoss()
			if err != nil {
				return err
			}
			bar.Update(done, fmt.Sprintf("loss %.4f", loss), bar.Rate(done, perStep, unit))
		}
	}
	return t.opt.Err()
}

// lastLoss returns the loss of the last step. One that is not finite is an error, which keeps the
// ruined weights from being saved.
func (t *trainer) lastLoss() (float64, error) {
	if t.loss == nil {
		return 0, nil
	}
	loss, err := t.loss.Item()
	if err == nil && (math.IsNaN(loss) || math.IsInf(loss, 0)) {
		err = fmt.Errorf("the loss is %v at step %d; try a lower -rate", loss, t.opt.Steps())
	}
	return loss, err
}
