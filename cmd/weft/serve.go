package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/VictoriaMetrics/metrics"
	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/terminal/interrupt"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/server"
	"github.com/weft-ml/weft/ops"
)

const keyVariable = "WEFT_API_KEY"

// serving has the flags of weft serve.
type serving struct {
	model                    modelFlags
	embedder, reranker, name string
	address, key             string
	open                     bool
	queue, mebibytes         int
	template                 func() (chat.Option, error)
}

func serve(flags *flag.FlagSet) func(*invocation) error {
	s := serving{queue: 512, template: templateFlag(flags)}
	s.model.declare(flags, "to serve, which may be a language model, an embedding model or a reranker")
	flags.StringVar(&s.embedder, "embedding-model", "", "a further `model`, for /v1/embeddings")
	flags.StringVar(&s.reranker, "rerank-model", "", "a further `model`, for /v1/rerank")
	flags.StringVar(&s.name, "name", "", "the `name` that requests call -model by (default: as -model has it)")
	flags.StringVar(&s.address, "address", "127.0.0.1:8080", "the `host:port` to listen on; any but loopback needs an API key, or -no-api-key")
	flags.StringVar(&s.key, "api-key", "", "the `key` that requests must have (default $"+keyVariable+", which other users cannot see in a list of processes)")
	flags.BoolVar(&s.open, "no-api-key", false, "answer on any address without an API key")
	countFlag(flags, &s.queue, "queue", 1, 1<<20, "how many `texts` may be running or waiting before a request gets a 429 (default 512)")
	countFlag(flags, &s.mebibytes, "memory", 1, 1<<30, "the most `MiB` of the device's memory to use, for weights and the KV cache together (default: all)")
	return s.run
}

func (s *serving) run(in *invocation) error {
	if s.model.name+s.embedder+s.reranker == "" {
		return usageError("name a model: weft serve -model HuggingFaceTB/SmolLM2-135M-Instruct")
	}
	address, err := net.ResolveTCPAddr("tcp", s.address)
	if err != nil {
		return usageError(fmt.Sprintf("-address must be HOST:PORT: %v", err))
	}
	s.key = strings.TrimSpace(cmp.Or(s.key, os.Getenv(keyVariable)))
	options := []server.Option{server.APIKey(s.key), server.Queue(s.queue), server.WithLogger(slog.New(slog.NewTextHandler(in.stderr, nil)))}
	if s.open {
		options = append(options, server.WithoutAPIKey())
	} else if s.key == "" && !address.IP.IsLoopback() {
		return usageError(fmt.Sprintf("on %s, %v; set %s or -api-key, or say -no-api-key", s.address, server.ErrExposed, keyVariable))
	}
	listener, err := net.ListenTCP("tcp", address) // A port that is taken is found before the model is loaded.
	if err != nil {
		return err
	}
	defer listener.Close()
	dev, err := weft.Open(in.device, weft.With(ops.MemoryLimit(s.mebibytes<<20)))
	if err != nil {
		return err
	}
	defer dev.Close()

	for i, name := range []string{s.model.name, s.embedder, s.reranker} {
		if name != "" {
			option, err := s.load(in, dev, name, purpose(i))
			if options = append(options, option); err != nil {
				return err
			}
		}
	}
	handler, err := server.New(options...)
	if err != nil {
		return err
	}
	metrics.ExposeMetadata(true)
	ctx, stop := interrupt.Context(in.ctx)
	defer stop()
	fmt.Fprintf(in.stderr, "serving on http://%v with device %v\n", listener.Addr(), dev)
	return handler.Serve(ctx, listener)
}

// A purpose is what a model is served for.
type purpose int

const (
	asItsFilesSay purpose = iota // which is to generate, unless they say otherwise
	toEmbed
	toRerank
)

func (s *serving) load(in *invocation, dev *ops.Device, name string, p purpose) (server.Option, error) {
	flags := modelFlags{name: name}
	if name = filepath.ToSlash(filepath.Clean(name)); p == asItsFilesSay {
		flags, name = s.model, cmp.Or(s.name, name)
	}
	dir, err := flags.folder(in)
	if err != nil {
		return nil, err
	}
	switch cmp.Or(p, purposeOf(dir)) {
	case toEmbed:
		e, err := lm.LoadEncoder(dev, dir, flags.options()...)
		return server.WithEncoder(name, e), err
	case toRerank:
		c, err := lm.LoadClassifier(dev, dir, flags.options()...)
		return server.WithReranker(name, c), err
	}
	m, err := loadModel(dev, dir, flags.options()...)
	template, failed := s.template()
	return server.WithModel(name, m, template), errors.Join(err, failed)
}

// purposeOf leaves the errors of a folder to its loading.
func purposeOf(dir string) purpose {
	config, _ := lm.ReadConfig(dir)
	text, _ := readFiles([]string{filepath.Join(dir, configName)}, reading{}, 1<<30)
	_, noModules := os.Stat(filepath.Join(dir, "modules.json"))
	switch {
	case strings.Contains(string(text), `ForSequenceClassification"`):
		return toRerank
	case noModules == nil || slices.ContainsFunc(lm.Families(), func(f lm.Family) bool { return f.Encoder && f.Type == config.Architecture }):
		return toEmbed
	}
	return asItsFilesSay
}
