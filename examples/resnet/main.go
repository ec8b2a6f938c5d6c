// Resnet trains ResNet-18 on CIFAR-10, with random crops and flips. It wants a GPU.
//
//	go run ./examples/resnet -data cifar -download -checkpoint resnet.safetensors
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/data/download"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

type config struct {
	device, dir, checkpoint string
	epochs, batch, width    int
	fetch, bf16             bool
}

func main() {
	var c config
	flag.StringVar(&c.device, "device", "auto", "where to compute: auto, cpu or cuda")
	flag.StringVar(&c.dir, "data", "cifar", "the folder of CIFAR-10's binary version")
	flag.BoolVar(&c.fetch, "download", false, "fetch the data first, 170 MB")
	flag.StringVar(&c.checkpoint, "checkpoint", "", "a file to save to and resume from")
	flag.IntVar(&c.epochs, "epochs", 30, "passes over the training set")
	flag.IntVar(&c.batch, "batch", 512, "pictures in a step")
	flag.IntVar(&c.width, "width", 64, "channels of the first stage")
	flag.BoolVar(&c.bf16, "bf16", true, "compute in mixed precision")
	flag.Parse()
	scores, err := run(context.Background(), c)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("test", scores)
}

func run(ctx context.Context, c config) (train.Scores, error) {
	if min(c.epochs, c.batch, c.width) < 1 {
		return nil, fmt.Errorf("-epochs, -batch and -width must be positive, not %d, %d and %d", c.epochs, c.batch, c.width)
	}
	if c.fetch {
		if err := download.CIFAR10(ctx, c.dir); err != nil {
			return nil, err
		}
	}
	trainSet, testSet, err := data.CIFAR10(c.dir)
	if err != nil {
		return nil, err
	}
	dev, err := weft.Open(c.device)
	if err != nil {
		return nil, err
	}
	defer dev.Close()

	rng := ops.NewRNG(dev, 1)
	model := newResNet(rng, c.width)
	if c.bf16 {
		model = nn.Mixed(model, ops.BF16)
	}
	objective := func(m *ResNet, batch data.Batch) train.Metrics {
		if !m.BN1.Mode.Eval {
			batch.X = data.RandomFlip(rng, data.RandomCrop(rng, batch.X, 32, 32, 4))
		}
		batch.X = batch.X.Sub(0.5).Mul(4)
		return train.Classification(m, batch)
	}

	loader, test := data.NewLoader(dev, trainSet, c.batch, data.Shuffle(1)), data.NewLoader(dev, testSet, c.batch)
	rate := 0.2 * float64(c.batch) / 512 // the linear scaling rule
	opt := optim.NewSGD(model, rate, optim.Momentum(0.9), optim.Nesterov(), optim.WeightDecay(5e-4),
		optim.For(optim.Vectors, optim.WeightDecay(0)), optim.WithSchedule(optim.OneCycle(c.epochs*loader.Len())))
	options := []train.Option{train.Validate(test)}
	if c.checkpoint != "" {
		options = append(options, train.Checkpoint(c.checkpoint, 0, rng))
	}
	history, err := train.Fit(ctx, model, opt, loader, objective, c.epochs, options...)
	if err != nil {
		return nil, err
	}
	return history[len(history)-1].Validation, nil
}
