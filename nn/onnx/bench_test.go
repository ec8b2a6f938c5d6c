package onnx

import (
	"flag"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

var modelFile, inputsFile = flag.String("model", "", "the file of BenchmarkRun"), flag.String("inputs", "", "the npz file of its inputs")

// BenchmarkRun is for profiling the host's share of a run.
func BenchmarkRun(b *testing.B) {
	if *modelFile == "" {
		b.Skip("give -model and -inputs")
	}
	m, err := Load(device(b), *modelFile)
	testenv.Must(b, err)
	inputs := readArchive(b, *inputsFile)
	for b.Loop() {
		_, err = m.Run(b.Context(), inputs)
		testenv.Must(b, err)
	}
}
