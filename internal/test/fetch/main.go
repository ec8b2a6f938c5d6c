// Fetch downloads the models of models.txt into Hugging Face's cache, where testenv.Model finds them.
//
// Usage:
//
//	go run ./internal/test/fetch [-all] [NAME...]
//
// It fetches the named ones, or else the small ones that CI uses, or with -all every one.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/lm/hub"
)

//go:embed models.txt
var list string

func main() {
	all := flag.Bool("all", false, "also fetch the models that are too large for CI")
	flag.Parse()
	log.SetFlags(0)

	var failures error
	for line := range strings.Lines(list) {
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		if len(words) < 2 || words[0] != "ci" && words[0] != "all" {
			log.Fatalf("models.txt: %q must be ci or all, and then a model", line)
		}
		if slices.Contains(flag.Args(), words[1]) || flag.NArg() == 0 && (*all || words[0] == "ci") {
			failures = errors.Join(failures, fetch(context.Background(), words[1], words[2:]))
		}
	}
	if failures != nil {
		log.Fatal(failures)
	}
}

func fetch(ctx context.Context, model string, files []string) (err error) {
	if len(files) == 0 {
		_, err = hub.Download(ctx, model, hub.Progress(os.Stderr))
	}
	for i := 0; i < len(files) && err == nil; i++ {
		_, err = hub.File(ctx, model, files[i], hub.Progress(os.Stderr))
	}
	return err
}
