package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// chatty saves an untrained model with a chat template, whose turns end in a full stop.
func chatty(t *testing.T) (*lm.Model, string) {
	dev := ops.NewDevice(cpu.New())
	t.Cleanup(func() { dev.Close() })
	m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "llama", Vocab: 28, Context: 48, Width: 32, Layers: 1, Heads: 2})
	testenv.Must(t, err)
	m.Tokenizer = tokenizer.Bytes([]byte(".:abcdefghijklmnopqrstuvwxyz"))
	dir := filepath.Join(t.TempDir(), "model")
	testenv.Must(t, m.Save(dir))
	const template = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}.{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o666))
	m, err = lm.Load(dev, dir)
	testenv.Must(t, err)
	return m, dir
}

func TestTrainsOnAnswersAlone(t *testing.T) {
	_, base := chatty(t)
	var lines strings.Builder
	for i := range 40 { // Nothing could predict the questions.
		fmt.Fprintf(&lines, `{"id": %d, "messages": [{"role": "user", "content": "%c%c"}, {"role": "assistant", "content": "yes"}]}`+"\r\n\r\n", i, 'a'+i*7%26, 'a'+i*i%23)
	}
	file, out := testenv.File(t, "talks.jsonl", "\ufeff"+lines.String()), filepath.Join(t.TempDir(), "tuned")
	status, stdout, stderr := runWeft(t, "train", "-device", "cpu", "-model", base, "-rate", "0.02", "-steps", "60", "-out", out, file)
	if status != 0 || !strings.Contains(stdout, "validation loss 0.0") || !strings.Contains(stderr, "40 examples of up to 11 tokens") {
		t.Fatalf("got %d, %q and %q", status, stdout, stderr)
	}
	if status, stdout, stderr := runWeft(t, "chat", "-device", "cpu", "-model", out, "-stop", ".", "hi"); status != 0 || stdout != "yes\n" {
		t.Errorf("got %d, %q and %q", status, stdout, stderr)
	}

	const question = `{"messages": [{"role": "user", "content": "a"}`
	for text, want := range map[string]string{
		lines.String() + question + "]}": "line 81: no message is an answer",
		"# talks\n" + lines.String():     "line 1: invalid character",
		lines.String() + question:        "line 81: unexpected EOF",
		"[\n" + question + `, {"role": "assistant", "content": "` + strings.Repeat("b", 50) + `"}]}]`: "line 2: the conversation has 56 tokens",
		question + `, {"role": "assistant", "content": "b", "weight": 0}]}`:                           "line 1: message 1 has a weight",
		question + `, {"role": "assistant", "content": "b"}], "system": "Be brief."}`:                 "line 1: system, functions",
		question + `, {"role": "assistant", "value": "b"}]}`:                                          "line 1: a message has no content",
		"[" + question + `, {"role": "assistant", "content": "b"}]} ]`:                                "two conversations",
	} {
		if status, _, stderr := runWeft(t, "train", "-device", "cpu", "-model", base, testenv.File(t, "bad.jsonl", text)); status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("got %d and %q, want %q", status, stderr, want)
		}
	}
}

func TestAChatGoesOnPastTheContext(t *testing.T) {
	m, _ := chatty(t)
	model, err := chat.New(m)
	testenv.Must(t, err)
	var stdout, stderr strings.Builder
	c := conversation{model: model, options: []lm.GenerateOption{lm.MaxTokens(5)}}
	in := &invocation{ctx: t.Context(), stdout: &output{w: &stdout}, stderr: &stderr}
	testenv.Must(t, c.converse(in, strings.NewReader("one\r\n\r\ntwo\nthree\nfour\n/clear\none"), false))
	if answers := strings.Fields(stdout.String()); len(answers) != 5 || answers[0] != answers[4] || len(c.messages) != 2 || !strings.Contains(stderr.String(), "oldest 2 messages") {
		t.Errorf("got %q and %q", answers, &stderr)
	}
}

func TestServes(t *testing.T) {
	_, dir := chatty(t)
	t.Setenv(keyVariable, "")
	if status, _, stderr := runWeft(t, "serve", "-model", dir, "-address", ":0"); status != 2 || !strings.Contains(stderr, "-no-api-key") {
		t.Errorf("got %d and %q", status, stderr)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	log, w := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, []string{"serve", "-device", "cpu", "-model", dir, "-address", "127.0.0.1:0"}, io.Discard, w)
		w.Close()
	}()
	var url string
	first, _ := bufio.NewReader(log).ReadString('\n')
	go io.Copy(io.Discard, log) //nolint:errcheck
	if _, err := fmt.Sscanf(first, "serving on %s", &url); err != nil {
		t.Fatalf("got %q", first)
	}
	response, err := http.Post(url+"/v1/chat/completions", "", strings.NewReader(`{"model": "model", "messages": [{"role": "user", "content": "hi"}]}`))
	testenv.Must(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if stop(); !strings.Contains(string(body), `"total_tokens":48`) || <-status != 0 {
		t.Errorf("got %s", body)
	}
}
