package ranks

import (
	"context"
	"time"

	"github.com/weft-ml/weft/ops"
)

const (
	pollInterval = 250 * time.Millisecond
	maxPollSteps = 64
)

// A Poll has all ranks notice a cancelled context at the same step, although a signal reaches each at
// a time of its own. Asking waits for the device, so it is done only a few times a second.
type Poll struct {
	steps, left int // from the last question to the next, and from now
	asked       time.Time
}

// Err is ctx.Err, once for each step of a loop.
func (p *Poll) Err(ctx context.Context, dev *ops.Device) error {
	if dev.Ranks() == 1 {
		return ctx.Err()
	}
	if p.left--; p.left > 0 {
		return nil
	}
	if err := Agree(dev, ctx.Err()); err != nil {
		return err
	}
	steps := 1
	if p.steps > 0 {
		steps = min(max(int(pollInterval*time.Duration(p.steps)/max(time.Since(p.asked), 1)), 1), maxPollSteps)
	}
	steps, err := Max(dev, steps)
	p.steps, p.left, p.asked = steps, steps, time.Now()
	return err
}
