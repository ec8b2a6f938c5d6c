package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/idx"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/input"
)

func inspect(flags *flag.FlagSet) func(*invocation) error {
	asJSON := flags.Bool("json", false, "print a line of JSON for each array")
	return func(in *invocation) error {
		if len(in.args) != 1 {
			return usageError("name one file, after any flags")
		}
		skip := func(err error) { fmt.Fprintf(in.stderr, "weft inspect: passing over %v\n", err) }
		if *asJSON {
			lines := json.NewEncoder(in.stdout)
			return eachArray(in.args[0], func(name string, a array.Array) error { return lines.Encode(summarise(name, a)) }, skip)
		}
		table, heading := tabwriter.NewWriter(in.stdout, 0, 0, 2, ' ', 0), summaryColumns+"\n"
		err := eachArray(in.args[0], func(name string, a array.Array) error {
			_, err := fmt.Fprintln(table, heading+summarise(name, a).row())
			heading = ""
			return err
		}, skip)
		return errors.Join(err, table.Flush())
	}
}

// eachArray calls visit for the arrays at path, or skip for those that hold no real numbers.
func eachArray(path string, visit func(name string, a array.Array) error, skip func(error)) error {
	var set interface {
		Names() []string
		Array(name string) (array.Array, error)
		Close() error
	}
	kind, err := kindOf(path)
	if err != nil {
		return err
	}
	switch kind {
	case input.NPY, input.IDX:
		read := npy.ReadFile
		if kind == input.IDX {
			read = idx.ReadFile
		}
		a, err := read(path)
		if err != nil {
			return err
		}
		return visit(filepath.Base(path), a)
	case input.Zip:
		set, err = npy.OpenArchive(path)
	default:
		set, err = safetensors.Open(path)
	}
	if err != nil {
		return err
	}
	defer set.Close()
	var failures error
	for _, name := range set.Names() {
		switch a, err := set.Array(name); {
		case errors.Is(err, errors.ErrUnsupported):
			skip(err)
		case err != nil:
			failures = errors.Join(failures, err)
		default:
			if err := visit(name, a); err != nil {
				return err
			}
		}
	}
	return failures
}

// kindOf tells the format at path by its contents, or where those are too damaged, by its name.
func kindOf(path string) (input.Kind, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return 0, err
	case info.IsDir():
		return input.Safetensors, nil
	case !info.Mode().IsRegular(): // Its start would be gone when it is opened again.
		return 0, fmt.Errorf("%s is a pipe or a device; save it to a file first", path)
	}
	return input.ReadFile(path, func(_ *input.Stream, head []byte) (input.Kind, error) {
		switch kind := input.Sniff(head); kind {
		case input.NPY, input.Zip, input.IDX, input.Safetensors:
			return kind, nil
		}
		switch strings.ToLower(filepath.Ext(path)) {
		case ".safetensors", ".json":
			return input.Safetensors, nil
		case ".npy":
			return input.NPY, nil
		}
		return 0, input.Mistaken(head, "a safetensors, npy, npz or IDX file")
	})
}

// A summary is what inspect says of an array. The statistics are of its finite values.
type summary struct {
	Name  string `json:"name"`
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	Head  []any  `json:"head"`
	Min   any    `json:"min"`
	Max   any    `json:"max"`
	Mean  any    `json:"mean"`
	Std   any    `json:"std"`
	NaN   int    `json:"nan"`
	Inf   int    `json:"inf"`
}

func summarise(name string, a array.Array) summary {
	s := summary{Name: name, DType: a.DType.String(), Shape: append([]int{}, a.Shape...), Head: []any{}}
	for i := range min(a.Len(), 8) {
		s.Head = append(s.Head, spelled(a.At(i)))
	}
	var least, most int // indices, so that large integers stay exact
	var n, mean, squares float64
	low, high := math.Inf(1), math.Inf(-1)
	for i := range a.Len() {
		switch x := a.Float(i); {
		case math.IsNaN(x):
			s.NaN++
		case math.IsInf(x, 0):
			s.Inf++
		default:
			if x < low {
				low, least = x, i
			}
			if x > high {
				high, most = x, i
			}
			n++ // Welford's method
			step := x - mean
			mean += step / n
			squares += step * (x - mean)
		}
	}
	if n > 0 {
		s.Min, s.Max, s.Mean, s.Std = a.At(least), a.At(most), spelled(mean), spelled(math.Sqrt(squares/n))
	}
	return s
}

// spelled returns v, or its name if it is a number that JSON lacks.
func spelled(v any) any {
	switch x, _ := v.(float64); {
	case math.IsNaN(x):
		return "NaN"
	case math.IsInf(x, 1):
		return "Infinity"
	case math.IsInf(x, -1):
		return "-Infinity"
	}
	return v
}

const summaryColumns = "name\tdtype\tshape\tmin\tmax\tmean\tstd\tnan\tinf\thead"

// row returns s as a line under summaryColumns.
func (s summary) row() string {
	short := func(values ...any) (cells []string) {
		for _, v := range values {
			switch v.(type) {
			case nil:
				cells = append(cells, "-")
			case float64:
				cells = append(cells, fmt.Sprintf("%.5g", v))
			default:
				cells = append(cells, fmt.Sprint(v))
			}
		}
		return cells
	}
	cells := short(plain(s.Name), s.DType, s.Shape, s.Min, s.Max, s.Mean, s.Std, s.NaN, s.Inf, strings.Join(short(s.Head...), " "))
	return strings.Join(cells, "\t")
}
