package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

func quantize(flags *flag.FlagSet) func(*invocation) error {
	var model modelFlags
	flags.Func("type", "the `type` of the matrices: "+quantizations()+", or f32, bf16 or f16 (default q4_k_m)", func(name string) error {
		model = modelFlags{}
		return model.setType(name)
	})
	out := flags.String("out", "", "the GGUF `file` to write")
	return func(in *invocation) error {
		if *out == "" || len(in.args) != 1 {
			return usageError("name a file to write and one model: weft quantize -type q4_k_m -out FILE.gguf MODEL")
		}
		if model.dtype == 0 {
			model.quantization = cmp.Or(model.quantization, "q4_k_m")
		}
		model.name = in.args[0]
		source, err := model.folder(in)
		if err := cmp.Or(err, checkTarget(*out, source)); err != nil {
			return err
		}
		if in.device == "auto" { // Quantising is work for the host.
			in.device = "cpu"
		}
		dev, err := weft.Open(in.device)
		if err != nil {
			return err
		}
		defer dev.Close()

		// The model is quantised as it is read, so it is never in memory at its own size.
		fmt.Fprintf(in.stderr, "converting %s to %s\n", model.name, cmp.Or(string(model.quantization), model.dtype.String()))
		options := []lm.Option{lm.WithQuantization(model.quantization)}
		if dev.String() != "cpu" { // Elsewhere the default may round the weights.
			options = append(options, lm.WithDType(ops.F32))
		}
		m, err := loadModel(dev, source, options...)
		if err == nil {
			err = m.SaveGGUF(*out, model.options()...)
		}
		if err != nil {
			return err
		}
		info, err := os.Stat(*out)
		if err == nil {
			fmt.Fprintf(in.stderr, "wrote %s: %.1f MiB\n", *out, float64(info.Size())/(1<<20))
		}
		return err
	}
}

// checkTarget finds, before any work is done, that a file cannot be written or holds what would be lost.
func checkTarget(out, source string) error {
	target, err := os.Stat(out)
	if err != nil {
		_, err = os.Stat(filepath.Dir(atomicfile.Follow(out)))
		return err
	}
	if !target.Mode().IsRegular() && !target.IsDir() {
		return nil
	}
	originals := shard.GGUFParts(source)
	if own, _ := kindOf(source); own != input.GGUF {
		if _, err := tensorfile.Find(input.OS, source); err != nil { // The model is then the folder's GGUF file.
			originals = []string{filepath.Join(source, filepath.Base(out))}
		}
	}
	for _, name := range originals {
		if original, err := os.Stat(name); err == nil && os.SameFile(original, target) {
			return fmt.Errorf("%s is the model itself, which quantising would lose; choose another -out", out)
		}
	}
	if kind, _ := kindOf(out); kind != input.GGUF && target.Size() > 0 {
		return fmt.Errorf("%s exists and is not a GGUF file; choose another -out", out)
	}
	return nil
}
