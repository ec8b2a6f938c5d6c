package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/internal/discover"
	"github.com/weft-ml/weft/internal/terminal/progress"
)

// maxProcesses bounds the flag -processes, each of which opens the device.
const maxProcesses = 256

// A checkRun is one run of the conformance suite.
type checkRun struct {
	*invocation
	effort    float64
	seed      uint64
	only      string
	shrink    time.Duration
	processes int
	verbose   bool

	bar                 *progress.Bar
	done, cases, failed int
}

func check(flags *flag.FlagSet) func(*invocation) error {
	var c checkRun
	flags.Float64Var(&c.effort, "effort", 1, "scale the number of cases by this `factor`, such as 0.1 or 20")
	flags.Uint64Var(&c.seed, "seed", 1, "the `number` that chooses the cases")
	flags.StringVar(&c.only, "run", "", "test only the properties whose names match this `regexp`, such as ^graphs/ or /MatMul$")
	flags.DurationVar(&c.shrink, "shrink", 10*time.Second, "the `time` to spend on making each failure smaller")
	flags.IntVar(&c.processes, "processes", min(runtime.GOMAXPROCS(0), 16), "share the work among `n` processes, each of which opens the device")
	flags.BoolVar(&c.verbose, "v", false, "print a line for each property")

	return func(in *invocation) error {
		if c.invocation = in; c.processes < 1 || c.processes > maxProcesses {
			return usageError(fmt.Sprintf("-processes must be from 1 to %d", maxProcesses))
		}
		if shard, err := strconv.Atoi(os.Getenv(shardVariable)); err == nil {
			return c.serveShard(shard)
		}
		return c.run()
	}
}

func (c *checkRun) run() error {
	var report *conformance.Report
	var err error
	if c.processes == 1 {
		report, err = c.runShard(0, c.show)
	} else {
		report, err = c.runProcesses()
	}
	if c.bar != nil {
		c.bar.Done()
	}
	if report != nil {
		fmt.Fprint(c.stdout, report)
	}
	switch {
	case err != nil:
		return err
	case c.failed > 0:
		return fmt.Errorf("%d of %d properties failed", c.failed, c.done)
	}
	fmt.Fprintf(c.stdout, "PASS: %d cases\n", c.cases)
	return nil
}

func (c *checkRun) runShard(i int, progress func(conformance.Result, int)) (*conformance.Report, error) {
	return conformance.Check(
		func() (backend.Backend, error) { return discover.Open(c.device, discover.Settings{}) },
		conformance.Effort(c.effort), conformance.Seed(c.seed), conformance.Only(c.only),
		conformance.ShrinkTime(c.shrink), conformance.Shard(i, c.processes), conformance.Progress(progress),
	)
}

// show reports on one of total properties.
func (c *checkRun) show(r conformance.Result, total int) {
	if c.bar == nil {
		c.bar = progress.New(c.stderr, "check", 0, total)
	}
	c.done++
	if c.cases += r.Cases; r.Err != nil {
		c.failed++
		pattern := strings.ReplaceAll(regexp.QuoteMeta(r.Name), "'", ".")
		fmt.Fprintf(c.stdout, "FAIL %s: %v\nTo repeat it: weft check -device %s -seed %d -effort %v -run '^%s$'\n\n",
			r.Name, r.Err, c.device, c.seed, c.effort, pattern)
	} else if c.verbose {
		fmt.Fprintf(c.stdout, "ok   %s: %d cases in %.2f s\n", r.Name, r.Cases, r.Elapsed.Seconds())
	}
	c.bar.Update(c.done, fmt.Sprintf("%d cases", c.cases), fmt.Sprintf("%d failed", c.failed))
}
