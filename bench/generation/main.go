// Generation times a language model as compare.py times llama.cpp, and prints a line of JSON.
//
//	go run ./bench/generation -device cpu model.gguf
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
)

var (
	device  = flag.String("device", "cpu", "the `name` of the device")
	prompt  = flag.Int("prompt", 512, "the `tokens` of the prompt that is timed")
	cached  = flag.Int("cached", 8, "the `tokens` before those that are generated")
	tokens  = flag.Int("tokens", 128, "how many `tokens` to generate")
	rounds  = flag.Int("rounds", 3, "how many `times` to measure, after a warm-up")
	profile = flag.String("cpuprofile", "", "a `file` for a profile of the rounds")
	text    = flag.String("ids", "", "time nothing, and print the tokens of this `file` for quality.py")
)

func main() {
	if flag.Parse(); flag.NArg() != 1 || min(*prompt, *cached, *tokens, *rounds) < 1 {
		log.Fatal("name one model, after any flags, whose counts must be positive")
	}
	if err := run(flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	start := time.Now()
	dev, err := weft.Open(*device)
	if err != nil {
		return err
	}
	defer dev.Close()
	model, err := lm.Load(dev, path)
	if err != nil {
		return err
	}
	if *text != "" {
		return printIDs(model)
	}
	loaded := time.Since(start)
	var reading, writing []float64
	for round := range 1 + *rounds {
		if round == 1 && *profile != "" {
			if err := startProfile(); err != nil {
				return err
			}
			defer pprof.StopCPUProfile()
		}
		first, _, err := generate(model, *prompt, 0, round)
		if err != nil {
			return err
		}
		_, rest, err := generate(model, *cached, *tokens, round)
		if err != nil {
			return err
		}
		reading, writing = append(reading, float64(*prompt)/first.Seconds()), append(writing, float64(*tokens)/rest.Seconds())
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]float64{
		"load": loaded.Seconds(), "prompt": median(reading[1:]), "generate": median(writing[1:]),
		"memory": peakResident(), "device": float64(dev.Stats().Peak) / (1 << 20),
	})
}

func printIDs(model *lm.Model) error {
	contents, err := os.ReadFile(*text)
	if err != nil {
		return err
	}
	ids, err := model.Tokenizer.Encode(string(contents))
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(ids)
}

func startProfile() error {
	f, err := os.Create(*profile)
	if err != nil {
		return err
	}
	return pprof.StartCPUProfile(f)
}

// generate returns the time to the first token after a prompt, which is new in each round, and that of so many more.
func generate(model *lm.Model, length, more, round int) (first, rest time.Duration, err error) {
	ids := make([]int, length)
	for i := range ids {
		ids[i] = (7919*i + 31*round + 100) % model.Config().Vocab
	}
	options := []lm.GenerateOption{lm.MaxTokens(1 + more), lm.StopTokens(), lm.Temperature(0), lm.RepetitionPenalty(1)}
	model.FreeCache() // as the peer clears its own
	start := time.Now()
	for _, err := range model.GenerateTokens(context.Background(), [][]int{ids}, options...) {
		if err != nil {
			return 0, 0, err
		}
		if first == 0 {
			first = time.Since(start)
		}
	}
	return first, time.Since(start) - first, nil
}

func median(x []float64) float64 {
	slices.Sort(x)
	return (x[(len(x)-1)/2] + x[len(x)/2]) / 2
}

// peakResident returns the most MiB that the process has had in memory, or 0 on another system than Linux.
func peakResident() (mebibytes float64) {
	status, _ := os.ReadFile("/proc/self/status")
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(line, &mebibytes)
	return mebibytes / 1024
}
