// Serve answers HTTP requests with one language model: an encoder such as BERT gives the vector of the
// text that is posted, and any other model continues it.
//
//	go run ./examples/serve -model DIR
//	curl -d 'Once upon a time' localhost:8080
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

const (
	maxBytes   = 64 << 10 // in a request, whose tokens must also fit the model's context
	maxRunning = 8        // requests; the others wait, which bounds the memory
)

func main() {
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	dir := flag.String("model", "", "the folder of a Hugging Face model")
	address := flag.String("address", "127.0.0.1:8080", "where to listen")
	tokens := flag.Int("n", 64, "the most tokens to add to a text")
	flag.Parse()
	dev, err := weft.Open(*device)
	if err != nil {
		log.Fatal(err)
	}
	answer, err := load(dev, *dir, *tokens)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving on %s, with %v", *address, dev)
	log.Fatal((&http.Server{Addr: *address, Handler: handler(answer), ReadTimeout: time.Minute}).ListenAndServe())
}

// An answerer may be called from any number of goroutines, since a model needs no lock.
type answerer func(ctx context.Context, text string) (any, error)

func load(dev *ops.Device, dir string, tokens int) (answerer, error) {
	if config, _ := lm.ReadConfig(dir); slices.ContainsFunc(lm.Families(), func(f lm.Family) bool { return f.Encoder && f.Type == config.Architecture }) {
		encoder, err := lm.LoadEncoder(dev, dir)
		return func(ctx context.Context, text string) (any, error) {
			vectors, err := encoder.Embed(ctx, []string{text})
			return map[string]any{"embeddings": vectors}, err
		}, err
	}
	model, err := lm.Load(dev, dir)
	return func(ctx context.Context, text string) (any, error) {
		prompt := tokenizer.Prompt{tokenizer.Untrusted(text)} // A client cannot write control tokens.
		for piece, err := range model.GeneratePrompt(ctx, prompt, lm.MaxTokens(tokens), lm.Temperature(0)) {
			if err != nil {
				return nil, err
			}
			text += piece
		}
		return map[string]any{"text": text}, nil
	}, err
}

func handler(answer answerer) http.Handler {
	mux, running := http.NewServeMux(), make(chan struct{}, maxRunning)
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBytes))
		if err != nil || len(text) == 0 || !utf8.Valid(text) {
			http.Error(w, "post from 1 byte to 64 KiB of UTF-8", http.StatusBadRequest)
			return
		}
		select {
		case running <- struct{}{}:
		case <-r.Context().Done(): // The client has gone.
			return
		}
		result, err := answer(r.Context(), string(text))
		<-running
		switch {
		case errors.Is(err, lm.ErrTooLong):
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			if err := json.NewEncoder(w).Encode(result); err != nil {
				log.Print(err)
			}
		}
	})
	return mux
}
