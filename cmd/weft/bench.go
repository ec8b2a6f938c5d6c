package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weft-ml/weft"
	workloads "github.com/weft-ml/weft/internal/training/bench"
	"github.com/weft-ml/weft/ops"
)

// A benchmark is the flags of weft bench.
type benchmark struct {
	json, profile bool
	seconds       float64
	saveSteps     string
}

func bench(flags *flag.FlagSet) func(*invocation) error {
	var b benchmark
	flags.BoolVar(&b.json, "json", false, "print a line of JSON for each workload")
	flags.Float64Var(&b.seconds, "seconds", 1.5, "how long to time each workload")
	flags.BoolVar(&b.profile, "profile", false, "also list each workload's kernels with their times, on standard error")
	flags.StringVar(&b.saveSteps, "save-steps", "", "instead of timing, write weights, batches and first losses to this `folder`")
	return b.run
}

func (b *benchmark) run(in *invocation) error {
	if !(b.seconds > 0 && b.seconds <= 3600) {
		return usageError("-seconds must be more than 0 and at most 3600")
	}
	chosen, err := chooseWorkloads(in.args)
	if err != nil {
		return err
	}
	for i, w := range chosen {
		dev, err := weft.Open(in.device) // A device each, so that the peak is the workload's own.
		if err != nil {
			return err
		}
		if i == 0 {
			fmt.Fprintf(in.stderr, "%v: %s\n", dev, dev.Info().Detail)
		}
		if len(in.args) > 0 || !w.GPUOnly || workloads.OnGPU(dev) {
			err = b.one(in, dev, w)
		}
		if dev.Close(); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
	}
	return nil
}

func chooseWorkloads(names []string) ([]workloads.Workload, error) {
	if len(names) == 0 {
		return workloads.Workloads, nil
	}
	var known []string
	for _, w := range workloads.Workloads {
		known = append(known, w.Name)
	}
	chosen := make([]workloads.Workload, len(names))
	for i, name := range names {
		at := slices.Index(known, name)
		if at < 0 {
			return nil, usageError(fmt.Sprintf("there is no workload %q: they are %s", name, strings.Join(known, ", ")))
		}
		chosen[i] = workloads.Workloads[at]
	}
	return chosen, nil
}

func (b *benchmark) one(in *invocation, dev *ops.Device, w workloads.Workload) error {
	trial, err := w.Prepare(dev)
	if err != nil {
		return err
	}
	if b.saveSteps != "" {
		return trial.SaveSteps(b.saveSteps, w.Name)
	}
	r, err := trial.Measure(time.Duration(b.seconds * float64(time.Second)))
	if err != nil {
		return err
	}
	row := struct {
		Workload  string  `json:"workload"`
		Device    string  `json:"device"`
		MS        float64 `json:"ms"`
		FirstStep float64 `json:"first_step_s"`
		PeakMiB   int     `json:"peak_mib"`
		Fallbacks int     `json:"fallbacks"`
	}{w.Name, dev.String(), math.Round(r.Step.Seconds()*1e7) / 1e4, math.Round(r.First.Seconds()*1e3) / 1e3, r.Peak >> 20, dev.Stats().Fallbacks}
	if b.json {
		err = json.NewEncoder(in.stdout).Encode(row)
	} else {
		_, err = fmt.Fprintf(in.stdout, "%-12s %10.4f ms   first step %6.2f s   peak %5d MiB\n", row.Workload, row.MS, row.FirstStep, row.PeakMiB)
	}
	if row.Fallbacks > 0 {
		fmt.Fprintf(in.stderr, "%s: %d kernels fell back to the CPU\n", w.Name, row.Fallbacks)
	}
	if err != nil || !b.profile {
		return err
	}
	reports, err := dev.Profile(func() (err error) {
		for i := 0; i < 5 && err == nil; i++ {
			_, err = trial.Step()
		}
		return err
	})
	for _, report := range reports {
		fmt.Fprintln(in.stderr, report)
	}
	return err
}
