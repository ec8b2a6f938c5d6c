// Clothes says what piece of clothing each of some pictures shows. Its ONNX model is a part of the binary, which is static and
// needs no other file:
//
//	CGO_ENABLED=0 go build ./examples/clothes
//	./clothes shoe.jpg
//
// examples/export trained the model, on Zalando Research's Fashion-MNIST. Any other goes in the same way.
package main

import (
	"context"
	"embed"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/onnx"
	"github.com/weft-ml/weft/ops"
)

//go:embed clothes.onnx
var files embed.FS

var classes = []string{"T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: clothes PICTURE...")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, pictures []string) error {
	dev := ops.NewDevice(cpu.New()) // weft.Open would link the GPU backends, and make the binary dynamic.
	defer dev.Close()
	model, err := onnx.LoadFS(dev, files, "clothes.onnx")
	if err != nil {
		return err
	}
	for _, path := range pictures {
		img, err := data.ReadImage(path)
		if err != nil {
			return err
		}
		pixels, err := data.ToArray(data.FromImage(dev, img, data.Gray(), data.Resize(28, 28)).Unsqueeze(0))
		if err != nil {
			return err
		}
		outputs, err := model.Run(ctx, map[string]array.Array{"pixels": pixels})
		if err != nil {
			return err
		}
		logits, err := array.ToSlice[float32](outputs["logits"])
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "%q: %s\n", path, classes[slices.Index(logits, slices.Max(logits))])
	}
	return nil
}
