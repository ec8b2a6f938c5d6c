// Export trains a small CNN on Fashion-MNIST and writes it as an ONNX file. With -from it fine-tunes an ONNX model
// instead, whose input is [batch, 1, 28, 28] and whose output is ten logits.
//
//	go run ./examples/export -out first.onnx
//	go run ./examples/export -from first.onnx -invert -out clothes.onnx
//
// Those two commands made the model of examples/clothes.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/onnx"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

type config struct {
	from, out string
	invert    bool
	epochs    int
}

func main() {
	var c config
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	dir := flag.String("data", "/usr/share/datasets/fashion-mnist", "the folder of the IDX files")
	flag.StringVar(&c.from, "from", "", "an ONNX `file` to fine-tune")
	flag.StringVar(&c.out, "out", "clothes.onnx", "the `file` to write")
	flag.BoolVar(&c.invert, "invert", false, "invert half of the pictures, to learn dark clothes on white too")
	flag.IntVar(&c.epochs, "epochs", 1, "passes over the training set")
	flag.Parse()
	trainSet, _, err := data.FashionMNIST(*dir)
	if err != nil {
		log.Fatal(err)
	}
	dev, err := weft.Open(*device)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := run(context.Background(), dev, trainSet, c); err != nil {
		log.Fatal(err)
	}
	fmt.Println("wrote", c.out)
}

// run returns the model that it has written.
func run(ctx context.Context, dev *ops.Device, set data.Dataset, c config) (nn.Layer, error) {
	rng := ops.NewRNG(dev, 1)
	if c.from != "" {
		model, err := onnx.Load(dev, c.from)
		if err != nil {
			return nil, err
		}
		if err := fit(ctx, rng, model, set, c); err != nil {
			return nil, err
		}
		return model, model.Save(c.out)
	}
	model := nn.Sequential(
		nn.NewConv2d(rng, 1, 16, 5, nn.Stride(2), nn.Padding(2)), nn.ReLU,
		nn.NewConv2d(rng, 16, 24, 3, nn.Stride(2), nn.Padding(1)), nn.ReLU,
		nn.Flatten, nn.NewLinear(rng, 24*7*7, 10))
	if err := fit(ctx, rng, model, set, c); err != nil {
		return nil, err
	}
	return model, onnx.Export(c.out, onnx.Graph{
		Model:   nn.Eval(model),
		Inputs:  []onnx.Input{{Name: "pixels", Example: ops.Zeros(dev, ops.F32, 1, 1, 28, 28), Axes: map[int]string{0: "batch"}}},
		Outputs: []string{"logits"},
	})
}

// fit is the same for a model of Weft's layers and for an imported one.
func fit(ctx context.Context, rng *ops.RNG, model nn.Layer, set data.Dataset, c config) error {
	loader := data.NewLoader(rng.Device(), set, 64, data.Shuffle(1))
	opt := optim.NewAdamW(model, 1e-2, optim.WithSchedule(optim.OneCycle(c.epochs*loader.Len())))
	for range c.epochs {
		for batch, err := range loader.Epoch(ctx) {
			if err != nil {
				return err
			}
			x := batch.X
			if c.invert {
				x = ops.Where(rng.Bernoulli(0.5, x.Size(0), 1, 1, 1), x.RSub(1), x)
			}
			if err := opt.Minimize(nn.CrossEntropy(model.Forward(x), batch.Y)); err != nil {
				return err
			}
		}
	}
	return opt.Err()
}
