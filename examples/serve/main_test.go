package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// tinyModel returns a folder with one of package lm's test models, and a tokenizer of letters.
func tinyModel(t *testing.T, name string) string {
	dir := t.TempDir()
	testenv.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("..", "..", "nn", "lm", "testdata", name))))
	letters := tokenizer.Bytes([]byte(" 0123456789ABCabcdefghijklmnopqrstuvwxyz"))
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), letters.JSON(), 0o666))
	return dir
}

func post(t *testing.T, server *httptest.Server, text string) (status int, body string) {
	response, err := server.Client().Post(server.URL, "text/plain", strings.NewReader(text))
	if err != nil {
		t.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	all, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(all)
}

func TestConcurrentRequestsGetTheirOwnAnswers(t *testing.T) {
	const text = "the quick brown fox jumps over the lazy dog 1234"
	for name, start := range map[string]string{"bert": `{"embeddings":[[`, "llama3": `{"text":"the`} {
		t.Run(name, func(t *testing.T) {
			dev, err := weft.Open("auto")
			testenv.Must(t, err)
			defer dev.Close()
			answer, err := load(dev, tinyModel(t, name), 8)
			testenv.Must(t, err)
			server := httptest.NewServer(handler(answer))
			defer server.Close()

			alone := map[string]string{}
			for i := range 32 {
				request := text[:3+i*45/31]
				if _, alone[request] = post(t, server, request); !strings.HasPrefix(alone[request], start) {
					t.Fatalf("%q: got %s", request, alone[request])
				}
			}
			together := func(rounds int) (bytes int) {
				var clients sync.WaitGroup
				for request, want := range alone {
					clients.Go(func() {
						for range rounds {
							if _, got := post(t, server, request); got != want {
								t.Errorf("%q: got %s, and alone %s", request, got, want)
							}
						}
					})
				}
				clients.Wait()
				var heap runtime.MemStats
				runtime.GC()
				runtime.GC() // The first only found the device's garbage.
				runtime.ReadMemStats(&heap)
				return int(heap.HeapAlloc) + dev.Stats().InUse
			}
			// A step that callers share has its own plan for each mix of none, one or several prompts and continuations.
			const mixes = 3*3 - 3
			misses := dev.Stats().PlanMisses
			if early, late := together(2), together(20); late > early+2<<20 || dev.Stats().PlanMisses > misses+mixes {
				t.Errorf("memory went from %d to %d, and plans from %d to %d", early, late, misses, dev.Stats().PlanMisses)
			}

			for request, want := range map[string]int{"": 400, "\xff": 400, strings.Repeat("a", maxBytes+1): 400, text + "5": 413} {
				if status, body := post(t, server, request); status != want {
					t.Errorf("%.20q: got %s (%s), want %d", request, http.StatusText(status), body, want)
				}
			}
		})
	}
}
