// Nnue trains a chess engine's evaluation network and exports it as 16-bit integers.
//
//	go run ./examples/nnue -out net.bin positions.bf
//
// The positions are a binpack, of which it takes the quiet ones, bulletformat, or lines of "FEN | score | result".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/nnue"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func main() {
	log.SetFlags(0)
	out := flag.String("out", "net.bin", "the `file` to export to")
	epochs := flag.Int("epochs", 20, "passes over the positions")
	batch := flag.Int("batch", 256, "positions in a step")
	rate := flag.Float64("rate", 0.001, "the first learning rate")
	if flag.Parse(); flag.NArg() != 1 || *epochs < 1 || *batch < 1 || !(*rate > 0) {
		log.Fatal("usage: nnue [-out FILE] [-epochs N] [-batch N] [-rate R] POSITIONS")
	}
	if err := run(os.Stdout, flag.Arg(0), *out, *epochs, *batch, *rate); err != nil {
		log.Fatal(err)
	}
}

func run(w io.Writer, path, out string, epochs, batchSize int, rate float64) error {
	dev, err := weft.Open("auto")
	if err != nil {
		return err
	}
	defer dev.Close()
	positions, err := nnue.Open(path, nnue.Filter(nnue.Quiet))
	if err != nil {
		return err
	}
	defer positions.Close()

	config := nnue.Config{Hidden: 128}
	net, err := nnue.New(ops.NewRNG(dev, 1), config)
	set, setErr := nnue.Dataset(positions, config, 0.75)
	if err = errors.Join(err, setErr); err != nil {
		return err
	}
	// Neighbours come from one game, so what is held out is a block.
	cut := set.Len() * 9 / 10
	training := data.NewLoader(dev, data.Slice(set, 0, cut), batchSize, data.Shuffle(1))
	heldOut := data.NewLoader(dev, data.Slice(set, cut, set.Len()), batchSize)

	objective := func(net *nnue.Network, b data.Batch) train.Metrics {
		return train.Metrics{"loss": nnue.Loss(net.Forward(b.X), b.Y)}
	}
	ctx := context.Background()
	before, err := train.Evaluate(ctx, net, heldOut, objective)
	if err != nil {
		return err
	}
	opt := net.Optimizer(rate, optim.WithSchedule(optim.Cosine(1, 0.01, epochs*training.Len())))
	history, err := train.Fit(ctx, net, opt, training, objective, epochs, train.Validate(heldOut))
	if err != nil {
		return err
	}
	after := history[epochs-1].Validation
	fmt.Fprintf(w, "held-out loss %.4f, from %.4f\n", after["loss"], before["loss"])

	quantised, err := net.Quantize()
	if err != nil {
		return err
	}
	var sum, worst float64
	for b, err := range heldOut.Epoch(ctx) {
		if err != nil {
			return err
		}
		scores, err := ops.ToSlice[float64](net.Forward(b.X).Mul(nnue.Scale))
		if err != nil {
			return err
		}
		for i, score := range scores {
			p, _ := positions.At(cut + b.Indices[i]) // The loader has just read it.
			off := math.Abs(float64(quantised.Evaluate(p)) - score)
			sum, worst = sum+off, max(worst, off)
		}
	}
	fmt.Fprintf(w, "in integers, scores are off by %.1f centipawns on average and %.1f at most\n", sum/float64(set.Len()-cut), worst)
	return quantised.WriteFile(out)
}
