package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/lm/hub"
	"github.com/weft-ml/weft/nn/onnx"
)

func runONNX(flags *flag.FlagSet) func(*invocation) error {
	repeat := 0
	countFlag(flags, &repeat, "repeat", 1, 100_000_000, "run the model `N` times, from host arrays to host arrays, and print the median time")
	out := flags.String("out", "", "write the outputs to this npz `file`, instead of printing them")
	profile := flags.Bool("profile", false, "also list the kernels with their times, on standard error")
	return func(in *invocation) error {
		if len(in.args) == 0 || len(in.args) > 2 {
			return usageError("name a model, and an npz file of its inputs if it has any, after any flags")
		}
		inputs := map[string]array.Array{}
		if len(in.args) == 2 {
			if err := readInputs(in.args[1], inputs); err != nil {
				return err
			}
		}
		path, err := onnxPath(in, in.args[0])
		if err != nil {
			return err
		}
		dev, err := weft.Open(in.device)
		if err != nil {
			return err
		}
		defer dev.Close()
		model, err := onnx.Load(dev, path)
		if err != nil {
			return err
		}
		var outputs map[string]array.Array
		var times []time.Duration
		for range max(repeat, 1) {
			start := time.Now()
			if outputs, err = model.Run(in.ctx, inputs); err != nil {
				return err
			}
			times = append(times, time.Since(start))
		}
		if *profile {
			if err := profileONNX(in, model, inputs); err != nil {
				return err
			}
		}
		if *out != "" {
			err = writeOutputs(*out, outputs)
		} else {
			err = printOutputs(in, model.Outputs(), outputs)
		}
		if slices.Sort(times); repeat > 0 && err == nil {
			median := (times[(repeat-1)/2] + times[repeat/2]) / 2
			fmt.Fprintf(in.stdout, "median %.4f ms of %d runs on %v\n", median.Seconds()*1e3, repeat, dev)
		}
		return err
	}
}

func profileONNX(in *invocation, model *onnx.Model, inputs map[string]array.Array) error {
	reports, err := model.Device.Profile(func() (err error) {
		for i := 0; i < 5 && err == nil; i++ {
			_, err = model.Run(in.ctx, inputs)
		}
		return err
	})
	for _, r := range reports {
		fmt.Fprintln(in.stderr, r)
	}
	return err
}

// onnxPath returns where a model is. It is downloaded if it is named as owner/name/file.onnx, and nothing here is called owner.
func onnxPath(in *invocation, name string) (string, error) {
	parts := strings.SplitN(name, "/", 3)
	if _, err := os.Stat(parts[0]); !errors.Is(err, fs.ErrNotExist) || len(parts) < 3 || !hubName.MatchString(parts[0]+"/"+parts[1]) {
		return name, nil
	}
	path, err := hub.File(in.ctx, parts[0]+"/"+parts[1], parts[2], hub.Progress(in.stderr))
	if err != nil {
		return "", fmt.Errorf("there is no file %s, so it was taken for one on the hub: %w", name, err)
	}
	return path, nil
}

func readInputs(path string, inputs map[string]array.Array) error {
	archive, err := npy.OpenArchive(path)
	if err != nil {
		return err
	}
	defer archive.Close()
	for _, name := range archive.Names() {
		if inputs[name], err = archive.Array(name); err != nil {
			return err
		}
	}
	return nil
}

func writeOutputs(path string, outputs map[string]array.Array) (err error) {
	for name, a := range outputs {
		if a.DType == array.BF16 { // NumPy lacks it.
			if outputs[name], err = a.Convert(array.F32); err != nil {
				return err
			}
		}
	}
	return npy.WriteArchiveFile(path, outputs)
}

// printOutputs lists them in the order of the graph.
func printOutputs(in *invocation, ports []onnx.Port, outputs map[string]array.Array) error {
	table, left := tabwriter.NewWriter(in.stdout, 0, 0, 2, ' ', 0), maps.Clone(outputs)
	fmt.Fprintln(table, summaryColumns)
	row := func(name string) bool {
		a, ok := left[name]
		if delete(left, name); ok {
			fmt.Fprintln(table, summarise(name, a).row())
		}
		return ok
	}
	for _, p := range ports {
		row(p.Name)
		for i := 0; p.Sequence && row(fmt.Sprint(p.Name, ".", i)); {
			i++
		}
	}
	return table.Flush()
}

// describeONNX prints what inspect says of a model besides its weights. With JSON, that goes to standard error.
func describeONNX(in *invocation, path string, asJSON bool) error {
	f, err := onnx.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var lines []string
	opsets := f.Opsets()
	for _, domain := range slices.Sorted(maps.Keys(opsets)) {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint("opset ", domain, " ", opsets[domain])), " "))
	}
	for _, p := range f.Inputs() {
		lines = append(lines, "input "+p.String())
	}
	for _, p := range f.Outputs() {
		lines = append(lines, "output "+p.String())
	}
	if err := f.Check(); err != nil {
		lines = append(lines, strings.Split(err.Error(), "\n")...)
	}
	w := in.stderr
	if !asJSON {
		w = in.stdout
	}
	_, err = fmt.Fprint(w, strings.Join(plain.Names(lines), "\n"), "\n\n")
	return err
}
