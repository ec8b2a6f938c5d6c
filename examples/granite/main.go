// Granite continues a text with a model of a family that package lm does not have. granite.go defines it.
//
//	go run ./examples/granite -model DIR 'Once upon a time'
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
)

func main() {
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	dir := flag.String("model", "", "the folder of a Granite model")
	flag.Parse()
	dev, err := weft.Open(*device)
	if err != nil {
		log.Fatal(err)
	}
	model, err := lm.Load(dev, *dir, lm.WithFamily(granite))
	if err != nil {
		log.Fatal(err)
	}
	for text, err := range model.Generate(context.Background(), flag.Arg(0)) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(text)
	}
	fmt.Println()
}
