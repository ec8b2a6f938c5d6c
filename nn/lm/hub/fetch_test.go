package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func (m *mock) draft() string { return m.cache().blob(hashOf(weightsName, weights)) + ".incomplete" }

// begin sends n bytes of the weights from where the request asks, having promised all the rest.
func begin(w http.ResponseWriter, r *http.Request, n int) {
	from := 0
	_, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
	w.Header().Set("Content-Length", fmt.Sprint(len(weights)-from))
	if err == nil {
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(weights)-1, len(weights)))
		w.WriteHeader(http.StatusPartialContent)
	}
	_, _ = io.WriteString(w, weights[from:from+n])
	w.(http.Flusher).Flush()
}

func wantLastRange(t *testing.T, m *mock, want string) {
	t.Helper()
	if got := m.asked("GET /store"); !strings.HasSuffix(got[len(got)-1], ".safetensors "+want+" ") {
		t.Errorf("the requests were %q, and the last should have the range %q", got, want)
	}
}

func TestResumesWhileItGetsFurther(t *testing.T) {
	m := newMock(t, small())
	m.on("/store", 3*maxRetries, func(w http.ResponseWriter, r *http.Request) { begin(w, r, 1001) })
	fetched(t, small())
	wantLastRange(t, m, fmt.Sprintf("bytes=%d-", 3*maxRetries*1001))
}

func TestResumesAfterCancel(t *testing.T) {
	m := newMock(t, small())
	ctx, cancel := context.WithCancel(t.Context())
	m.on("/store", 1, func(w http.ResponseWriter, r *http.Request) {
		begin(w, r, 1234)
		for info, err := os.Stat(m.draft()); err == nil && info.Size() < 1234; info, err = os.Stat(m.draft()) {
			time.Sleep(time.Millisecond)
		}
		cancel()
	})
	if _, err := Download(ctx, model); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	failed(t, "has no model.safetensors", Revision(first))
	t.Setenv("HF_HUB_OFFLINE", "")
	fetched(t, small())
	wantLastRange(t, m, "bytes=1234-")
}

func TestGivesUpOnSilence(t *testing.T) {
	m := newMock(t, small())
	m.on("/store", 1, func(w http.ResponseWriter, r *http.Request) {
		begin(w, r, 10)
		<-r.Context().Done()
	})
	fetched(t, small(), func(d *download) { d.patience = time.Second })
	wantLastRange(t, m, "bytes=10-")
}

func TestDrafts(t *testing.T) {
	for name, draft := range map[string]string{"damaged": "xyz", "too long": weights + "x", "whole": weights, "range ignored": weights[:7]} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t, small())
			testenv.Must(t, write(m.draft(), draft))
			if name == "range ignored" {
				m.on("/store", 1, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, weights) })
			}
			fetched(t, small())
			want := map[string]int{"damaged": 2, "too long": 1, "whole": 0, "range ignored": 1}[name]
			if got := m.asked("GET /store"); len(got) != want || exists(m.draft()) {
				t.Errorf("want %d requests and no draft, got %q", want, got)
			}
		})
	}
}

func TestWrongContents(t *testing.T) {
	for want, sent := range map[string]string{
		"does not have the file's hash":      "x" + weights[1:],
		"more than the file's 1000000 bytes": weights + "x",
		"broke off after 10 of 1000000":      weights[:10],
	} {
		m := newMock(t, small())
		m.on("/store", 100, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, sent) })
		failed(t, want)
		if exists(m.cache().snapshot(first, weightsName)) || exists(strings.TrimSuffix(m.draft(), ".incomplete")) {
			t.Errorf("%s: the file is in the cache", want)
		}
		m.on("/", 0, nil)
		fetched(t, small())
	}

	m := newMock(t, small())
	m.on("/api", 100, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Etag", hashOf(configName, "{}"))
		_, _ = io.WriteString(w, "[]")
	})
	failed(t, "config.json: what the hub sent does not have the file's hash")
}

func TestErrorsHideSignedAddresses(t *testing.T) {
	m := newMock(t, small())
	m.on("/store", 100, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	if _, err := Download(t.Context(), model, hasty); err == nil || strings.Contains(err.Error(), "hidden") {
		t.Errorf("got %v", err)
	}
}

func TestManyAtOnce(t *testing.T) {
	m := newMock(t, small())
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() { fetched(t, small()) })
	}
	all.Wait()
	if got := m.asked("GET /store"); len(got) != 1 {
		t.Errorf("the weights were fetched %d times", len(got))
	}
}
