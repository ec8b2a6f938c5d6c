// Embed is Weft's side of bench/embed_bench.py. For each line on standard input it embeds the lines of a file, writes the
// vectors to an npy file, and prints the seconds that embedding took.
//
//	embed MODEL TEXTS VECTORS.npy
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/nn/lm"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: embed MODEL TEXTS VECTORS.npy")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(model, textsPath, vectorsPath string) error {
	text, err := os.ReadFile(textsPath)
	if err != nil {
		return err
	}
	texts := strings.Split(string(text), "\n")
	dev, err := weft.Open("cpu")
	if err != nil {
		return err
	}
	defer dev.Close()
	encoder, err := lm.LoadEncoder(dev, model)
	if err != nil {
		return err
	}
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		start := time.Now()
		vectors, err := encoder.Embed(context.Background(), texts, lm.Truncate())
		if err != nil {
			return err
		}
		took := time.Since(start)
		if err := npy.WriteFile(vectorsPath, array.FromSlice(slices.Concat(vectors...))); err != nil {
			return err
		}
		fmt.Println(took.Seconds())
	}
	return nil
}
