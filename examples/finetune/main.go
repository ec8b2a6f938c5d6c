// Finetune teaches a pretrained ResNet or ViT the classes of a folder of pictures, which has a folder for each
// class, and saves a model that Weft and transformers load. Pictures named after the flags are then classified.
//
//	go run ./examples/finetune -data flowers -out flower-model rose.jpg
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/lm/hub"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/nn/vision"
	"github.com/weft-ml/weft/ops"
)

type config struct {
	device, model, dir, out string
	epochs, batch           int
	rate                    float64
	pictures                []string
}

func main() {
	var c config
	flag.StringVar(&c.device, "device", "auto", "where to compute: auto, cpu or cuda")
	flag.StringVar(&c.model, "model", "microsoft/resnet-50", "the folder of the model to start from, or owner/name on the hub")
	flag.StringVar(&c.dir, "data", "", "the folder of pictures, with a folder for each class")
	flag.StringVar(&c.out, "out", "finetuned", "the folder to save the model in")
	flag.IntVar(&c.epochs, "epochs", 3, "passes over the pictures")
	flag.IntVar(&c.batch, "batch", 16, "pictures in a step")
	flag.Float64Var(&c.rate, "rate", 1e-4, "the backbone's learning rate; the new head's is 30 times that")
	flag.Parse()
	c.pictures = flag.Args()
	if err := run(context.Background(), c, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c config, stdout io.Writer) error {
	if c.dir == "" || c.epochs < 1 || c.batch < 1 || !(c.rate > 0) {
		return errors.New("-data must name a folder, and -epochs, -batch and -rate must be positive")
	}
	dev, err := weft.Open(c.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	if _, err := os.Stat(c.model); errors.Is(err, fs.ErrNotExist) {
		if c.model, err = hub.Download(ctx, c.model, hub.Progress(os.Stderr)); err != nil {
			return err
		}
	}
	rng := ops.NewRNG(dev, 1)
	pretrained, err := vision.Load(dev, c.model, vision.WithRNG(rng))
	if err != nil {
		return err
	}
	set, err := data.ImageFolder(c.dir, data.WithPixels(pretrained.Pixels))
	if err != nil {
		return err
	}
	if set.Len() < 5 {
		return fmt.Errorf("%s has %d pictures, which are too few to hold a fifth of them out", c.dir, set.Len())
	}
	trainSet, heldOut := data.RandomSplit(set, 0.2, 1)
	loader := data.NewLoader(dev, trainSet, c.batch, data.Shuffle(1))

	model := pretrained.WithHead(rng, set.Classes...)
	opt := optim.NewAdamW(model, c.rate, optim.For(optim.Named("classifier"), optim.RateFactor(30)),
		optim.WithSchedule(optim.OneCycle(c.epochs*loader.Len())))
	objective := func(m *vision.Model, batch data.Batch) train.Metrics {
		if m == model { // Validation gets a view of it.
			batch.X = data.RandomFlip(rng, batch.X)
		}
		return train.Classification(m, batch)
	}
	// A few steps are too few for BatchNorm's running statistics to follow new pictures, so they stay as they were learnt.
	model.Backbone = nn.Eval(model.Backbone)
	history, err := train.Fit(ctx, model, opt, loader, objective, c.epochs, train.Validate(data.NewLoader(dev, heldOut, c.batch)))
	if err != nil {
		return err
	}
	if err := model.Save(c.out); err != nil {
		return err
	}
	fmt.Fprintln(stdout, "held out:", history[len(history)-1].Validation)

	for _, path := range c.pictures {
		img, err := data.ReadImage(path)
		if err != nil {
			return err
		}
		all, err := model.Classify(img)
		if err != nil {
			return err
		}
		fmt.Fprintf(stdout, "%q is %q (%.2f)\n", path, all[0][0].Label, all[0][0].Score)
	}
	return nil
}
