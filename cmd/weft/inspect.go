package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/idx"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/onnx"
)

func inspect(flags *flag.FlagSet) func(*invocation) error {
	asJSON := flags.Bool("json", false, "print a line of JSON for each array")
	return func(in *invocation) error {
		if len(in.args) != 1 {
			return usageError("name one file, after any flags")
		}
		if kind, _ := kindOf(in.args[0]); kind == input.GGUF {
			return inspectGGUF(in, *asJSON)
		}
		skip := func(err error) { fmt.Fprintf(in.stderr, "weft inspect: passing over %v\n", plain.Error(err)) }
		if kind, _ := kindOf(in.args[0]); kind == input.ONNX { // Its error comes below.
			if err := describeONNX(in, in.args[0], *asJSON); err != nil {
				return err
			}
		}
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
	case input.ONNX:
		set, err = onnx.Open(path)
	default:
		set, err = tensorfile.Open(path)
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
			if err := visit(cmp.Or(name, filepath.Base(path)), a); err != nil {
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
		return input.Unknown, err
	case info.IsDir():
		return input.Safetensors, nil
	case !info.Mode().IsRegular(): // Its start would be gone when it is opened again.
		return input.Unknown, fmt.Errorf("%s is a pipe or a device; save it to a file first", path)
	}
	return input.ReadFile(path, func(_ *input.Stream, head []byte) (input.Kind, error) {
		switch kind := input.Sniff(head); kind {
		case input.NPY, input.IDX, input.Safetensors, input.Torch, input.GGUF, input.ONNX:
			return kind, nil
		case input.Zip:
			if !tensorfile.NamedAsTorch(path) { // One that was packed again may start with any member.
				return kind, nil
			}
			return input.Torch, nil
		}
		switch strings.ToLower(filepath.Ext(path)) {
		case ".safetensors", ".json":
			return input.Safetensors, nil
		case ".gguf":
			return input.GGUF, nil
		case ".onnx":
			return input.ONNX, nil
		case ".npy":
			return input.NPY, nil
		}
		return input.Unknown, input.Mistaken(head, "a safetensors, GGUF, ONNX, torch.save, npy, npz or IDX file")
	})
}
