// Package server serves language models, encoders and rerankers over HTTP, with OpenAI's API.
//
// A [Server] is an [http.Handler], and [Server.Serve] runs one with time-outs and a graceful end. Without an API key it answers
// only on loopback. It refuses requests from the web pages of other origins, and it logs no prompts.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
)

// An Option configures a server.
type Option func(*Server)

// WithModel serves a language model under a name, for chat and completions. One without a chat template has only completions.
func WithModel(name string, model *lm.Model, options ...chat.Option) Option {
	return func(s *Server) {
		m := &served{name: name, kind: generates, model: model}
		if m.chat, m.noChat = chat.New(model, options...); !errors.Is(m.noChat, chat.ErrNoTemplate) {
			s.err = cmp.Or(s.err, m.noChat)
		}
		s.models = append(s.models, m)
	}
}

// WithEncoder serves an encoder under a name, for embeddings.
func WithEncoder(name string, encoder *lm.Encoder) Option {
	return func(s *Server) {
		s.models = append(s.models, &served{name: name, kind: embeds, embedder: newEmbedder(encoder)})
	}
}

// WithReranker serves a cross-encoder under a name, for reranking.
func WithReranker(name string, reranker *lm.Classifier) Option {
	return func(s *Server) { s.models = append(s.models, &served{name: name, kind: reranks, reranker: reranker}) }
}

// APIKey has every request but /health need the header "Authorization: Bearer " and this key. An empty key is none.
func APIKey(key string) Option { return func(s *Server) { s.key = key } }

// WithoutAPIKey lets a server that has no key answer on any address and to any host name. It is for a network that you
// trust, or a program that checks its callers itself.
func WithoutAPIKey() Option { return func(s *Server) { s.open = true } }

// Queue sets how many texts may be running or waiting, which is otherwise 512. A request counts once for each of its choices, or once
// for each 64 KiB of its body if that is more. One that does not fit gets a 429 at once.
func Queue(texts int) Option { return func(s *Server) { s.queue = texts } }

// ClientTimeout sets how long a client may take to send its request, and to take each part of the answer. It is otherwise 30 seconds.
func ClientTimeout(d time.Duration) Option { return func(s *Server) { s.timeout = d } }

// WithLogger has each request logged with its route, status, counts of tokens and duration.
func WithLogger(log *slog.Logger) Option { return func(s *Server) { s.log = log } }

// What a model is for.
const (
	generates = "generates text"
	embeds    = "embeds texts"
	reranks   = "reranks documents"
)

// served is a model with its name. It has the fields of its kind.
type served struct {
	name, kind string

	model    *lm.Model
	chat     *chat.Model
	noChat   error // why chat is nil
	embedder *embedder
	reranker *lm.Classifier
}

// A Server is safe for concurrent use. It has no goroutines between requests.
type Server struct {
	models  []*served
	key     string
	open    bool
	queue   int
	timeout time.Duration
	log     *slog.Logger
	err     error // of an option

	started time.Time
	queued  atomic.Int64
	metrics *meters
	routes  map[string]route
}

// A route is an endpoint.
type route struct {
	method string
	handle func(*exchange) error
}

// New returns a server of the models among the options.
func New(options ...Option) (*Server, error) {
	s := &Server{queue: 512, timeout: 30 * time.Second, log: slog.New(slog.DiscardHandler), started: time.Now()}
	for _, set := range options {
		set(s)
	}
	for i, m := range s.models {
		if m.name == "" || slices.ContainsFunc(s.models[:i], func(other *served) bool { return other.name == m.name && other.kind == m.kind }) {
			return nil, fmt.Errorf("the model %q needs a name of its own", m.name)
		}
	}
	switch {
	case s.err != nil:
		return nil, s.err
	case len(s.models) == 0:
		return nil, errors.New("the server has no model")
	case s.queue < 1 || s.timeout <= 0:
		return nil, errors.New("the queue and the time-out must be positive")
	}
	s.metrics = newMeters(s)
	s.routes = map[string]route{
		"/v1/chat/completions": {http.MethodPost, s.chat},
		"/v1/completions":      {http.MethodPost, s.complete},
		"/v1/embeddings":       {http.MethodPost, s.embed},
		"/v1/rerank":           {http.MethodPost, s.rerank},
		"/v1/models":           {http.MethodGet, s.listModels},
		modelRoute:             {http.MethodGet, s.showModel},
		"/metrics":             {http.MethodGet, s.metrics.write},
		healthRoute:            {http.MethodGet, func(x *exchange) error { return x.reply(http.StatusOK, object{"status": "ok"}) }},
	}
	return s, nil
}

const (
	modelRoute  = "/v1/models/"
	healthRoute = "/health"
)

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x, name, start := &exchange{server: s, w: w, r: r, control: http.NewResponseController(w)}, r.URL.Path, time.Now()
	if strings.HasPrefix(name, modelRoute) {
		name = modelRoute
	}
	defer x.linger()
	defer x.occupy(0)                                   //nolint:errcheck // Giving places up cannot fail.
	_ = x.control.SetReadDeadline(start.Add(s.timeout)) // A writer without deadlines has no client to wait for.
	route, known := s.routes[name]
	err := s.admit(r, name == healthRoute)
	switch {
	case !known:
		name, err = "unknown", cmp.Or(err, failure(http.StatusNotFound, "unknown_url", "there is no endpoint %.100q", r.URL.Path))
	case err != nil:
	case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		err = failure(http.StatusMethodNotAllowed, "", "%s takes %s", name, route.method)
	default:
		err = route.handle(x)
	}
	if err != nil {
		x.fail(err)
	}
	s.metrics.record(name, x, time.Since(start))
	if r.Method != http.MethodGet || x.status != http.StatusOK {
		attributes := []any{"route", name, "status", x.status, "prompt_tokens", x.usage.Prompt, "completion_tokens", x.usage.Generated,
			"duration", time.Since(start).Round(time.Millisecond)}
		if x.status == http.StatusInternalServerError { // Other errors may quote the request.
			attributes = append(attributes, "error", err)
		}
		s.log.Info("request", attributes...)
	}
}

// ErrExposed is the error for an address beyond loopback, on a server that has neither [APIKey] nor [WithoutAPIKey].
var ErrExposed = errors.New("other machines could use the server, which has no API key")

// Serve answers on a listener until ctx ends. It then takes no new requests, finishes those that it has, and returns nil.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	if s.key == "" && !s.open && !isLocal(listener.Addr()) {
		return fmt.Errorf("%v: %w", listener.Addr(), ErrExposed)
	}
	server := &http.Server{
		Handler: s, ReadHeaderTimeout: min(s.timeout, 10*time.Second), IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelError),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}

// find returns the model of a kind that a request names. Its name may lack the owner or the folders, or be left out.
func (s *Server) find(name, kind string) (*served, error) {
	var names []string
	for _, exact := range []bool{true, false} {
		for _, m := range s.models {
			if m.kind == kind && (m.name == name || !exact && (name == "" || strings.HasSuffix(m.name, "/"+name))) {
				return m, nil
			} else if m.kind == kind && exact {
				names = append(names, m.name)
			}
		}
	}
	if names == nil {
		return nil, invalid("model", "this server has no model that %s", kind)
	}
	return nil, &apiError{http.StatusNotFound, "model_not_found", "model", fmt.Sprintf("the model %.100q is not among those here that do this: %q", name, names)}
}

func (s *Server) describe(m *served) object {
	return object{"id": m.name, "object": "model", "created": s.started.Unix(), "owned_by": "weft"}
}

func (s *Server) listModels(x *exchange) error {
	var all []object
	for _, m := range s.models {
		all = append(all, s.describe(m))
	}
	return x.reply(http.StatusOK, object{"object": "list", "data": all})
}

func (s *Server) showModel(x *exchange) error {
	name := strings.TrimPrefix(x.r.URL.Path, modelRoute)
	if i := slices.IndexFunc(s.models, func(m *served) bool { return m.name == name }); i >= 0 {
		return x.reply(http.StatusOK, s.describe(s.models[i]))
	}
	return failure(http.StatusNotFound, "model_not_found", "there is no model %.100q", name)
}
