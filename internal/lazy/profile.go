package lazy

import (
	"errors"
	"sync"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/compile"
)

// A profile is told the times of the plans that run on a device.
type profile struct {
	mu  sync.Mutex
	ran func(*compile.Plan, []time.Duration)
}

// Profile calls f, and meanwhile has plans run a kernel at a time and calls ran, never twice at once, with the times.
func (e *Evaluator) Profile(f func() error, ran func(*compile.Plan, []time.Duration)) error {
	if !e.profile.CompareAndSwap(nil, &profile{ran: ran}) {
		return errors.New("the device is being profiled already")
	}
	defer func() {
		e.running.Lock() // Other goroutines' runs end first.
		defer e.running.Unlock()
		e.profile.Store(nil)
	}()
	return f()
}

// launch runs a plan, and times it if the device is being profiled.
func (e *Evaluator) launch(plan *compile.Plan, spans []backend.Span, scalars []byte) error {
	p := e.profile.Load()
	if p == nil {
		return plan.Run(spans, scalars)
	}
	wait := func() error { return spans[0].Buffer.Read(spans[0].Offset, make([]byte, 1)) }
	if err := wait(); err != nil {
		return err
	}
	times := make([]time.Duration, len(plan.Steps))
	err := plan.RunSteps(spans, scalars, func(step int, run func() error) error {
		start := time.Now()
		err := errors.Join(run(), wait())
		times[step] += time.Since(start)
		return err
	})
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ran(plan, times)
	}
	return err
}
