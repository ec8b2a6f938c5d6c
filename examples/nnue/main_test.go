package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/nnue"
)

func TestHeldOutLossFalls(t *testing.T) {
	path, out := testenv.Data(t, "chess/positions.bf"), filepath.Join(t.TempDir(), "net.bin")
	var printed strings.Builder
	testenv.Must(t, run(&printed, path, out, 8, 256, 0.003))
	var before, after, mean, worst float64
	_, err := fmt.Sscanf(printed.String(), "held-out loss %f, from %f\nin integers, scores are off by %f centipawns on average and %f",
		&after, &before, &mean, &worst)
	// Rounding the output weights gives an error whose standard deviation is 400/64/√12 = 1.8
	// centipawns times the length of the vector of activations: 9 if a tenth of them are at 1.
	if err != nil || after > 0.9*before || mean > 9 || worst > 5*9 {
		t.Errorf("printed %q, %v", &printed, err)
	}

	file, err := os.ReadFile(out)
	testenv.Must(t, err)
	net, err := nnue.ParseQuantized(file, nnue.Config{})
	testenv.Must(t, err)
	// Black lacks the queen and both rooks.
	for side, sign := range map[string]int{"w": 1, "b": -1} {
		p, err := nnue.ParsePosition("1nb1kbn1/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR " + side)
		testenv.Must(t, err)
		if score := net.Evaluate(p); sign*score < 50 {
			t.Errorf("with %s to move, the score is %d", side, score)
		}
	}
}

func TestItLearnsFromABinpack(t *testing.T) {
	var printed strings.Builder
	testenv.Must(t, run(&printed, testenv.Data(t, "chess/binpack/small.binpack"), filepath.Join(t.TempDir(), "net.bin"), 2, 1024, 0.003))
	var before, after float64
	if _, err := fmt.Sscanf(printed.String(), "held-out loss %f, from %f", &after, &before); err != nil || after > 0.9*before {
		t.Errorf("printed %q, %v", &printed, err)
	}
}
