// Operations times single operations at usual sizes, through the public API. It prints a line of JSON for each,
// which also says how PyTorch does the same; ratios.py beside it times that and prints the ratios.
//
// With -sweep it times GEMMs, convolutions and attentions instead, at the shapes that real models give them.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/training/bench"
	"github.com/weft-ml/weft/ops"
)

func main() {
	device := flag.String("device", "auto", "where to compute: auto, cpu, cuda or webgpu")
	only := flag.String("run", "", "a regular expression for the names of the operations")
	budget := flag.Duration("time", 300*time.Millisecond, "how long to time each")
	explain := flag.Bool("explain", false, "log the kernels of each")
	sweep := flag.String("sweep", "", "time the shapes of real models, in f32 or bf16")
	flag.Parse()
	if err := run(os.Stdout, *device, *only, *sweep, *budget, *explain); err != nil {
		log.Fatal(err)
	}
}

// A measurement is a line of the output.
type measurement struct {
	Name      string  `json:"name"`
	Torch     string  `json:"torch"`
	Inputs    []input `json:"inputs"`
	Backward  bool    `json:"backward"`
	Ms        float64 `json:"ms"`
	Fallbacks int     `json:"fallbacks"` // kernels that the device left to the CPU
}

func run(w io.Writer, device, only, sweep string, budget time.Duration, explain bool) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dev, err := weft.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	rows := table()
	if dtype, ok := map[string]ops.DType{"f32": ops.F32, "bf16": ops.BF16}[sweep]; ok {
		rows = sweepTable(dtype, bench.OnGPU(dev))
	} else if sweep != "" {
		return fmt.Errorf("-sweep takes f32 or bf16, not %q", sweep)
	}
	for _, r := range rows {
		for _, backward := range []bool{false, true} {
			if !wanted.MatchString(r.name) || backward && !r.backward {
				continue
			}
			m, err := measure(dev, r, backward, budget, explain)
			if err != nil {
				return err
			}
			if err := json.NewEncoder(w).Encode(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// measure times a row, with the gradients by all its inputs of floats if backward is set.
func measure(dev *ops.Device, r row, backward bool, budget time.Duration, explain bool) (measurement, error) {
	m := measurement{Name: r.name, Torch: r.torch, Inputs: r.inputs, Backward: backward}
	rng := ops.NewRNG(dev, 1)
	var x []*ops.Tensor
	var by []ops.Value
	for i, in := range r.inputs {
		if x = append(x, in.draw(rng).Detach()); x[i].DType().IsFloat() {
			by = append(by, x[i])
		}
	}
	if err := ops.Eval(x...); err != nil {
		return m, err
	}
	defer func() {
		for _, t := range x {
			t.Free()
		}
	}()
	y, err := r.weft(x)
	if err != nil {
		return m, err
	}
	var seed *ops.Tensor
	if backward {
		seed = rng.RandN(y.DType(), y.Shape()...).Detach()
		if err := ops.Eval(seed); err != nil {
			return m, err
		}
		defer seed.Free()
	}
	step := func() error {
		y, err := r.weft(x)
		if err != nil {
			return err
		}
		results := []*ops.Tensor{y}
		if backward {
			results = slices.DeleteFunc(append(results, ops.Pullback(y, seed, by...)...), func(g *ops.Tensor) bool { return g == nil })
		}
		err = ops.Eval(results...)
		for _, t := range results {
			if t != seed && !slices.Contains(x, t) {
				t.Free()
			}
		}
		return err
	}
	before := dev.Stats().Fallbacks
	if err := step(); err != nil {
		return m, err
	}
	m.Fallbacks = dev.Stats().Fallbacks - before
	if m.Ms, err = median(dev, step, budget); err != nil || !explain {
		return m, err
	}
	reports, err := dev.Profile(step)
	log.Println(r.name, reports)
	return m, err
}

// median returns the milliseconds that a step takes in the median of several rounds, each of which ends by waiting
// for the device. Rounds grow until they fill their share of the budget, which also warms up.
func median(dev *ops.Device, step func() error, budget time.Duration) (float64, error) {
	const rounds = 5
	var times []float64
	for steps := 1; len(times) < rounds; {
		start := time.Now()
		for range steps {
			if err := step(); err != nil {
				return 0, err
			}
		}
		if err := dev.Synchronize(); err != nil {
			return 0, err
		}
		if took := time.Since(start); took < budget/(2*rounds) {
			steps, times = 2*steps, nil
		} else {
			times = append(times, 1e3*took.Seconds()/float64(steps))
		}
	}
	slices.Sort(times)
	return times[rounds/2], nil
}
