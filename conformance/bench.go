package conformance

import (
	"errors"
	"fmt"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance/internal/judge"
	"github.com/weft-ml/weft/conformance/internal/probe"
	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/ops"
)

// A bench is one opened backend, with the means to test it. It serves one goroutine.
type bench struct {
	config
	backend backend.Backend
	probe   *probe.Probe
	judge   *judge.Judge

	// target runs on the probed backend. Its device lasts from case to case, so that the caches of
	// plans and kernels have the chance to confuse one with another.
	target program.Machine
}

func newBench(open Opener, c config) (*bench, error) {
	opened, err := open()
	if err != nil {
		return nil, err
	}
	b := &bench{config: c, backend: opened, probe: probe.New(opened), judge: judge.New()}
	b.renew()
	return b, nil
}

// renew starts the target afresh.
func (b *bench) renew() {
	if b.target.Device != nil {
		b.target.Device.Close()
	}
	b.target.Device = ops.NewDevice(b.probe.Backend(), ops.WithFallback(cpu.Reference()))
}

func (b *bench) close() error {
	b.judge.Close()
	return errors.Join(b.target.Device.Close(), b.backend.Close())
}

// test tries a property on its cases, until one fails.
func (b *bench) test(p property) Result {
	start, r := time.Now(), Result{Name: p.name}
	seeds, cases := b.seeds(p), b.cases(p)
	if p.needs != nil && !p.needs(b.backend.Info()) {
		cases = 0
	}
	for r.Err == nil && r.Cases < cases {
		b.probe.Refusal = nil
		if r.Err = p.try(b, trial{r.Cases, seeds.Uint64()>>2 + 1}); r.Err == nil && b.probe.Refusal != nil {
			r.Err = fmt.Errorf("every backend must run loops on Bool and 32-bit types: %w", b.probe.Refusal)
		}
		r.Cases++
	}
	if r.Err != nil {
		b.renew()
	}
	r.Elapsed = time.Since(start)
	return r
}

// agrees returns the check that a program's outputs on the target are those of the reference.
func (b *bench) agrees(c trial, fused bool) func(program.Program) error {
	return func(p program.Program) error {
		b.probe.Guard = p.Rounds < replayRounds && c.seed%8 != 0
		return b.compare(b.target, judge.Trial{Program: p, Fused: fused})
	}
}

func (b *bench) compare(m program.Machine, t judge.Trial) (err error) {
	if t.Got, err = m.Run(t.Program); err != nil {
		return err
	}
	t.Flushed = m.Device.Info().FlushesDenormals
	return b.judge.Decide(t)
}

// blame says so if a failure has nothing to do with the backend.
func (b *bench) blame(p program.Program, check func(program.Program) error) string {
	target := b.target
	defer func() { b.target = target }()
	for _, suspect := range []struct {
		options []ops.DeviceOption
		verdict string
	}{
		{[]ops.DeviceOption{ops.WithoutOptimization()}, "The reference backend fails too, even unoptimised: look in package ops.\n"},
		{nil, "The reference backend fails too, if the graph is optimised: look in the compiler.\n"},
	} {
		b.target.Device = ops.NewDevice(probe.New(cpu.Reference()).Backend(), suspect.options...)
		err := check(p)
		b.target.Device.Close()
		if err != nil {
			return suspect.verdict
		}
	}
	return ""
}
