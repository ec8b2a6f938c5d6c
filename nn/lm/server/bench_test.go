package server_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/server"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

var (
	benchModel   = flag.String("model", "", "the folder or GGUF file that the benchmarks serve, or 1B for random weights of that Llama's shape (default: SmolLM2-135M-Instruct)")
	benchStreams = flag.Int("streams", 16, "how many clients BenchmarkServing has")
	benchTurns   = flag.Int("turns", 2, "how many requests it sends for each of them")
	benchPeer    = flag.String("peer", "", "the path of llama-server, to run BenchmarkServing on the same GGUF file with that too")
)

func loadBenchModel(b *testing.B) *lm.Model {
	dev, err := weft.Open("auto")
	testenv.Must(b, err)
	b.Cleanup(func() { dev.Close() })
	if *benchModel == "" {
		*benchModel = testenv.Model(b, testenv.ChatModel)
	}
	if *benchModel == "1B" {
		return randomLlama(b, dev)
	}
	model, err := lm.Load(dev, *benchModel)
	testenv.Must(b, err)
	return model
}

func randomLlama(b *testing.B, dev *ops.Device) *lm.Model {
	c := lm.Config{
		Architecture: "llama", Vocab: 128256, Context: 8192, Width: 2048, Hidden: 8192, Layers: 16, Heads: 32, KVHeads: 8,
		DType: ops.BF16, Settings: `{"tie_word_embeddings": true}`,
	}
	model, err := lm.New(ops.NewRNG(dev, 1), c)
	testenv.Must(b, err)
	words := map[string]int{}
	for id := range c.Vocab {
		words[fmt.Sprint("w", id)] = id
	}
	vocab, _ := json.Marshal(words)
	model.Tokenizer, err = tokenizer.Parse(fmt.Appendf(nil, `{"model": {"type": "BPE", "vocab": %s}}`, vocab))
	testenv.Must(b, err)
	return model
}

func randomPrompt(random *rand.Rand, n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = 100 + random.IntN(20000)
	}
	return ids
}

func complete(b *testing.B, url string, prompt []int, tokens int) {
	ids, _ := json.Marshal(prompt)
	status, text := fetch(b, url+"/v1/completions", fmt.Sprintf(
		`{"prompt": %s, "max_tokens": %d, "temperature": 0, "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true}}`, ids, tokens))
	if _, last := read(b, text); status != http.StatusOK || last.Usage.Completion != tokens {
		b.Errorf("got %d %.300s", status, text[max(len(text)-300, 0):])
	}
}

// serve keeps the streams busy until the requests have run out, with prompts of 16 to 127 tokens and answers of 32 to 127, and returns their tokens.
func serve(b *testing.B, url string, seed uint64) int {
	var group sync.WaitGroup
	var next, total atomic.Int64
	for range *benchStreams {
		group.Go(func() {
			for i := next.Add(1); i <= int64(*benchTurns**benchStreams); i = next.Add(1) {
				random := rand.New(rand.NewPCG(seed, uint64(i)))
				prompt, tokens := randomPrompt(random, 16+random.IntN(112)), 32+random.IntN(96)
				complete(b, url, prompt, tokens)
				total.Add(int64(tokens))
			}
		})
	}
	group.Wait()
	return int(total.Load())
}

var warm = flag.Bool("warm", true, "whether BenchmarkServing makes a round before those that it times")

// rate reports the tokens a second that rounds make.
func rate(b *testing.B, round func(seed uint64) int) {
	tokens, seed := 0, uint64(0)
	if *warm {
		round(seed)
	}
	for b.Loop() {
		seed++
		tokens += round(seed)
	}
	b.ReportMetric(float64(tokens)/b.Elapsed().Seconds(), "tokens/s")
}

func startPeer(b *testing.B) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(b, err)
	url = "http://" + listener.Addr().String()
	listener.Close()
	peer := exec.CommandContext(b.Context(), *benchPeer, "-m", *benchModel, "--host", "127.0.0.1", "--port", fmt.Sprint(listener.Addr().(*net.TCPAddr).Port),
		"-np", fmt.Sprint(*benchStreams), "-c", fmt.Sprint(256**benchStreams), "-t", fmt.Sprint(runtime.GOMAXPROCS(0)))
	testenv.Must(b, peer.Start())
	b.Cleanup(func() { _ = peer.Wait() }) // It has been killed.
	for range 600 {
		time.Sleep(100 * time.Millisecond)
		if response, err := send(b.Context(), url+"/health", ""); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			return url
		}
	}
	b.Fatal("the peer did not start")
	return ""
}

// BenchmarkServing counts generated tokens, and the time of reading the prompts with them.
func BenchmarkServing(b *testing.B) {
	model := loadBenchModel(b)
	overHTTP := func(b *testing.B, url string) {
		complete(b, url, []int{1, 2, 3}, 3)
		rate(b, func(seed uint64) int { return serve(b, url, seed) })
	}
	b.Run("weft", func(b *testing.B) { overHTTP(b, start(b, server.WithModel("model", model))) })
	b.Run("batch", func(b *testing.B) { // of texts of the mean lengths, with no server
		rate(b, func(seed uint64) (tokens int) {
			random, prompts := rand.New(rand.NewPCG(seed, 0)), make([][]int, *benchStreams)
			for i := range prompts {
				prompts[i] = randomPrompt(random, 72)
			}
			for _, err := range model.GenerateTokens(b.Context(), prompts, lm.MaxTokens(80), lm.Temperature(0), lm.StopTokens()) {
				testenv.Must(b, err)
				tokens++
			}
			return tokens
		})
	})
	if *benchPeer != "" {
		b.Run("peer", func(b *testing.B) { overHTTP(b, startPeer(b)) })
	}
}

// BenchmarkSecondTurn times the first token after 2,000 tokens of conversation and 20 new ones, and the same with an empty cache.
func BenchmarkSecondTurn(b *testing.B) {
	model, random := loadBenchModel(b), rand.New(rand.NewPCG(1, 1))
	url, conversation := start(b, server.WithModel("model", model)), randomPrompt(random, 2000)
	turn := func() time.Duration {
		start := time.Now()
		complete(b, url, slices.Concat(conversation, randomPrompt(random, 20)), 1)
		return time.Since(start)
	}
	var cold, warm time.Duration
	for b.Loop() {
		model.FreeCache()
		first, second := turn(), min(turn(), turn())
		cold, warm = min(cmp.Or(cold, first), first), min(cmp.Or(warm, second), second)
	}
	b.ReportMetric(cold.Seconds(), "s/cold")
	b.ReportMetric(warm.Seconds(), "s/warm")
}
