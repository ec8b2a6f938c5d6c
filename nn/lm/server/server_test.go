package server_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/server"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

func device(t testing.TB, options ...ops.DeviceOption) *ops.Device {
	dev := ops.NewDevice(cpu.New(), options...)
	t.Cleanup(func() { dev.Close() })
	return dev
}

var (
	letters  = tokenizer.Bytes([]byte("\n abcdefghijklmnopqrstuvwxyz"))
	template = chat.WithTemplate("{% for m in messages %}{{ m.role }} {{ m.content }}\n{% endfor %}")
)

func tiny(t testing.TB, dev *ops.Device) *lm.Model {
	m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "llama", Vocab: 28, Context: 1024, Width: 64, Hidden: 64, Layers: 2, Heads: 2})
	testenv.Must(t, err)
	m.Tokenizer = letters
	return m
}

// start serves on loopback until the test ends, and returns the URL.
func start(t testing.TB, options ...server.Option) string {
	url, _ := startUntil(t.Context(), t, options...)
	return url
}

func startUntil(ctx context.Context, t testing.TB, options ...server.Option) (url string, wait func() error) {
	s, err := server.New(options...)
	testenv.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	done := make(chan error, 1)
	go func() { done <- s.Serve(ctx, listener) }()
	wait = sync.OnceValue(func() error { return <-done })
	t.Cleanup(func() { testenv.Must(t, wait()) })
	return "http://" + listener.Addr().String(), wait
}

// client keeps no connection, and so no goroutine, between requests.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func send(ctx context.Context, url, body string, headers ...string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""], url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(headers); i += 2 {
		if r.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	return client.Do(r)
}

// fetch posts a body, or without one gets.
func fetch(t testing.TB, url, body string, headers ...string) (status int, text string) {
	response, err := send(t.Context(), url, body, headers...)
	if err != nil {
		t.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	all, err := io.ReadAll(response.Body)
	if err != nil {
		t.Error(err)
	}
	if kind := response.Header.Get("Content-Type"); strings.HasPrefix(string(all), "data: ") && kind != "text/event-stream; charset=utf-8" {
		t.Errorf("a stream came as %q", kind)
	}
	return response.StatusCode, string(all)
}

// An answer has the parts of any that the tests look at.
type answer struct {
	Choices []struct {
		Index          int
		Text           string
		Message, Delta struct{ Content string }
		Finish         string `json:"finish_reason"`
	}
	Data  []struct{ Embedding []float64 }
	Usage struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
	}
}

// read joins the events of an answer, if it has any, into the text and the reason of each choice.
func read(t testing.TB, body string) (texts map[int]string, last answer) {
	texts = map[int]string{}
	if strings.HasPrefix(body, "data: ") && !strings.HasSuffix(body, "\n\ndata: [DONE]\n\n") {
		t.Errorf("the stream has no end: %.300q", body[max(len(body)-300, 0):])
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(body, "\n\ndata: [DONE]\n\n"), "\n\n") {
		if last = (answer{}); json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &last) != nil {
			t.Errorf("%q is not JSON", event)
		}
		for _, c := range last.Choices {
			if texts[c.Index] += c.Text + c.Message.Content + c.Delta.Content; c.Finish != "" {
				texts[c.Index] += "|" + c.Finish
			}
		}
	}
	return texts, last
}

const hello = `"messages": [{"role": "user", "content": "a secret"}]`

func TestStreamsAgreeWithWholeAnswers(t *testing.T) {
	var log strings.Builder
	ctx, stop := context.WithCancel(t.Context())
	url, wait := startUntil(ctx, t, server.WithModel("owner/tiny", tiny(t, device(t)), template), server.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	for _, c := range []struct {
		path, fields    string
		choices, prompt int
	}{
		{"/v1/chat/completions", hello + `, "model": "tiny", "n": 3`, 3, 14},
		{"/v1/chat/completions", `"messages": [{"role": "developer", "content": [{"type": "text", "text": "a"}]}], "logprobs": true, "tools": null`, 1, 9},
		{"/v1/completions", `"prompt": ["ab", "a secret"], "n": 2, "echo": true`, 4, 10},
		{"/v1/completions", `"prompt": [2, 3, 4], "logprobs": 2, "user": "me"`, 1, 3},
	} {
		body := `{"seed": 7, "max_tokens": 12, "ignore_eos": true, ` + c.fields
		_, whole := fetch(t, url+c.path, body+"}")
		_, streamed := fetch(t, url+c.path, body+`, "stream": true, "stream_options": {"include_usage": true}}`)
		a, first := read(t, whole)
		b, second := read(t, streamed)
		if fmt.Sprint(a) != fmt.Sprint(b) || len(a) != c.choices || a[0] == a[1] || !strings.HasSuffix(a[0], "|length") ||
			first.Usage != second.Usage || first.Usage.Prompt != c.prompt || first.Usage.Completion != 12*c.choices {
			t.Errorf("%s gave %s\nand streamed %v, %v", body, whole, b, second.Usage)
		}
	}
	if _, text := fetch(t, url+"/metrics", ""); !strings.Contains(text, "weft_completion_tokens_total 216\n") ||
		!strings.Contains(text, `weft_requests_total{route="/v1/completions",status="200"} 4`) {
		t.Errorf("the metrics are %s", text)
	}
	stop()
	if testenv.Must(t, wait()); strings.Contains(log.String(), "secret") || strings.Count(log.String(), "status=200") != 8 {
		t.Errorf("the log is %s", &log)
	}
}

func TestRefusesBadRequests(t *testing.T) {
	url := start(t, server.WithModel("tiny", tiny(t, device(t)), template))
	const chats, completions = "/v1/chat/completions", "/v1/completions"
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{chats, `{`, 400, "not JSON"}, {chats, `[]`, 400, "JSON object"}, {chats, "\"\xff\"", 400, "UTF-8"}, {chats, `{}`, 400, `"param":"messages"`},
		{chats, "", 405, "takes POST"}, {"/v2", "", 404, "no endpoint"}, {"/v1/models/big", "", 404, "model_not_found"},
		{chats, `{"model": "big", ` + hello + `}`, 404, "model_not_found"},
		{chats, `{"n": 129, ` + hello + `}`, 400, "from 1 to 128"},
		{chats, `{"max_tokens": 1.5, ` + hello + `}`, 400, "whole number"},
		{chats, `{"max_tokens": 1011, "stream": true, ` + hello + `}`, 400, "context_length_exceeded"},
		{chats, `{"temperature": "hot", ` + hello + `}`, 400, `"param":"temperature"`},
		{chats, `{"logit_bias": {"28": 1}, ` + hello + `}`, 400, "logit_bias"},
		{chats, `{"stop": [""], ` + hello + `}`, 400, `"param":"stop"`},
		{chats, `{"modalities": ["audio"], ` + hello + `}`, 400, "unsupported_parameter"},
		{chats, `{"tools": [{"type": "function", "function": {"name": "f"}}], ` + hello + `}`, 400, "calls of tools"},
		{chats, `{"response_format": {"type": "json_object", "schema": {"not": {}}}, ` + hello + `}`, 400, "cannot be enforced"},
		{chats, `{"response_format": {"type": "text", "json_schema": {"schema": {}}}, ` + hello + `}`, 400, "must have the type"},
		{chats, `{"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}, ` + hello + `}`, 400, "cannot be enforced"},
		{chats, `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, 400, "image_url"},
		{chats, `{"messages": [{"role": "king", "content": "a"}]}`, 400, "king"},
		{chats, `{"messages": "` + strings.Repeat("a", 8<<20) + `"}`, 413, "8 MiB"},
		{completions, `{"prompt": [28]}`, 400, `"param":"prompt"`}, {completions, `{"prompt": []}`, 400, `"param":"prompt"`},
		{completions, `{"prompt": [1, null]}`, 400, `"param":"prompt"`},
		{completions, `{"prompt": "a", "suffix": "b"}`, 400, "suffix"}, {completions, `{"prompt": "a", "best_of": 2}`, 400, "best_of"},
		{completions, `{"prompt": ["a", "b"], "n": 65}`, 400, `"param":"prompt"`},
		{"/v1/embeddings", `{"input": "a"}`, 400, "no model that embeds"},
	} {
		if status, text := fetch(t, url+c.path, c.body); status != c.status || !strings.Contains(text, c.want) || !strings.HasPrefix(text, `{"error":{"code":`) {
			t.Errorf("%.100s gave %d %s, want %d and %s", c.body, status, text, c.status, c.want)
		}
	}
}

func TestAClientThatSendsAllBeforeItReadsGetsItsRefusal(t *testing.T) {
	url, body := start(t, server.WithModel("tiny", tiny(t, device(t)))), strings.Repeat("a", 20<<20)
	for path, status := range map[string]int{"/v1/completions": http.StatusRequestEntityTooLarge, "/v2": http.StatusNotFound} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		testenv.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
		testenv.Must(t, err)
		wantStatus(t, bufio.NewReader(conn), status)
	}
}

// elsewhere is a listener on loopback that claims an address of a network.
type elsewhere struct{ net.Listener }

var networkAddress = &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}

func (elsewhere) Addr() net.Addr { return networkAddress }

func TestWhoIsAnswered(t *testing.T) {
	model := server.WithModel("tiny", tiny(t, device(t)))
	plain, locked := start(t, model), start(t, model, server.APIKey("key"))
	for _, c := range []struct {
		url     string
		headers []string
		status  int
	}{
		{plain + "/v1/models", []string{"Origin", plain}, 200},
		{plain + "/v1/models", []string{"Host", "localhost:1"}, 200},
		{plain + "/v1/models", []string{"Origin", "http://localhost:1"}, 403},
		{plain + "/v1/models", []string{"Origin", "null"}, 403},
		{plain + "/v1/models", []string{"Sec-Fetch-Site", "cross-site"}, 403},
		{plain + "/v1/models", []string{"Host", "rebound.example", "Origin", "http://rebound.example"}, 403},
		{locked + "/health", nil, 200}, {locked + "/metrics", nil, 401},
		{locked + "/v1/models", []string{"Authorization", "Bearer ke"}, 401},
		{locked + "/v1/models/tiny", []string{"Authorization", "bearer key", "Host", "name.example"}, 200},
	} {
		if status, text := fetch(t, c.url, "", c.headers...); status != c.status {
			t.Errorf("%v gave %d %s", c, status, text)
		}
	}

	s, err := server.New(model)
	testenv.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	if err := s.Serve(t.Context(), elsewhere{listener}); !errors.Is(err, server.ErrExposed) {
		t.Errorf("got %v", err)
	}
	open, err := server.New(model, server.WithoutAPIKey())
	testenv.Must(t, err)
	for handler, want := range map[*server.Server]int{s: 403, open: 200} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, networkAddress), "GET", "http://localhost/v1/models", nil))
		if w.Code != want {
			t.Errorf("beyond loopback, got %d, want %d", w.Code, want)
		}
	}
}

// begin sends the headers of a request whose body is to come, and waits until the server reads that.
func begin(t *testing.T, url, body string) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	testenv.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body))
	r := bufio.NewReader(conn)
	wantStatus(t, r, http.StatusContinue)
	return conn, r
}

func wantStatus(t *testing.T, r *bufio.Reader, status int) {
	t.Helper()
	if response, err := http.ReadResponse(r, nil); err != nil || response.StatusCode != status {
		t.Fatalf("got %v (%v), want %d", response, err, status)
	}
}

func TestAFullQueueASlowClientAndTheEnd(t *testing.T) {
	const body = `{"prompt": "a"}`
	model := server.WithModel("tiny", tiny(t, device(t)))
	_, r := begin(t, start(t, model, server.ClientTimeout(time.Second)), body)
	wantStatus(t, r, http.StatusRequestTimeout)

	ctx, stop := context.WithCancel(t.Context())
	url, wait := startUntil(ctx, t, model, server.Queue(1))
	conn, r := begin(t, url, body)
	if status, text := fetch(t, url+"/v1/completions", body); status != http.StatusTooManyRequests {
		t.Errorf("got %d %s", status, text)
	}
	stop()
	time.Sleep(50 * time.Millisecond)
	fmt.Fprint(conn, body)
	wantStatus(t, r, http.StatusOK)
	testenv.Must(t, wait())
}

func TestCallersShareBatchesOfEmbeddings(t *testing.T) {
	dev := device(t)
	e, err := lm.NewEncoder(ops.NewRNG(dev, 1), lm.Config{Architecture: "bert", Vocab: 28, Context: 32, Width: 16, Layers: 1, Heads: 2})
	testenv.Must(t, err)
	e.Tokenizer = letters
	url := start(t, server.WithEncoder("tiny", e)) + "/v1/embeddings"
	var group sync.WaitGroup
	for i := range 24 {
		text := strings.Repeat(string(rune('a'+i)), 1+i)
		want, err := e.Embed(t.Context(), []string{text})
		testenv.Must(t, err)
		ids, _ := letters.Encode(text)
		asIDs, _ := json.Marshal([][]int{{2}, ids})
		group.Go(func() {
			_, body := fetch(t, url, `{"dimensions": 5, "input": `+[]string{`["a", "` + text + `"]`, string(asIDs)}[i%2]+`}`)
			if _, got := read(t, body); len(got.Data) != 2 || len(got.Data[1].Embedding) != 5 || got.Usage.Prompt != 2+i ||
				math.Abs(got.Data[1].Embedding[4]-float64(want[0][4])) > 1e-5 {
				t.Errorf("%q gave %s, want %v", text, body, want)
			}
		})
		group.Go(func() {
			if status, body := fetch(t, url, []string{`{"input": "` + strings.Repeat("a", 33) + `"}`, `{"input": [99]}`}[i%2]); status != http.StatusBadRequest {
				t.Errorf("got %d %s", status, body)
			}
		})
	}
	group.Wait()
}
