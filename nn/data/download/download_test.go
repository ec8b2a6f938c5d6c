package download

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func serve(t *testing.T, h http.HandlerFunc) Option {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return Mirror(server.URL + "/")
}

func TestFashionMNIST(t *testing.T) {
	mirror := serve(t, http.FileServer(http.Dir(testenv.FashionMNIST(t))).ServeHTTP)
	dir := filepath.Join(t.TempDir(), "new")
	var shown strings.Builder
	testenv.Must(t, FashionMNIST(t.Context(), dir, mirror, Progress(&shown)))
	if entries, _ := os.ReadDir(dir); len(entries) != 4 || !strings.Contains(shown.String(), "t10k-labels") {
		t.Errorf("got the files %v and the progress %q", entries, &shown)
	}
	// The two sets share their files' names, and one must not replace the other.
	testenv.WantError(t, MNIST(t.Context(), dir, mirror), "choose another folder")
}

const contents = "the right contents"

var small = []file{{name: "f", sha256: fmt.Sprintf("%x", sha256.Sum256([]byte(contents))), size: int64(len(contents))}}

func TestOnlyWhatIsLackingIsFetched(t *testing.T) {
	requests := make(chan bool, 2)
	mirror := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests <- true
		fmt.Fprint(w, contents)
	})
	path := testenv.File(t, "f", contents[:5])
	for range 2 {
		testenv.Must(t, fetchAll(t.Context(), filepath.Dir(path), "", []Option{mirror}, small))
	}
	if got, _ := os.ReadFile(path); string(got) != contents || len(requests) != 1 {
		t.Errorf("got %q after %d requests", got, len(requests))
	}
}

func TestBadServers(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"404":       http.NotFound,
		"checksum":  func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 1<<20)) },
		"truncated": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, contents[:5]) },
		"sent nothing": func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
	} {
		dir, options := t.TempDir(), []Option{serve(t, handler)}
		if want == "sent nothing" {
			options = append(options, func(f *fetcher) { f.patience = 20 * time.Millisecond })
		}
		testenv.WantError(t, fetchAll(t.Context(), dir, "", options, small), "downloading", want)
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			t.Errorf("%s: left %v", want, entries)
		}
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	mirror := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	if err := CIFAR10(ctx, t.TempDir(), mirror); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWithClient(t *testing.T) {
	// Only its own client trusts this server's certificate.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, contents) }))
	defer server.Close()
	testenv.Must(t, fetchAll(t.Context(), t.TempDir(), "", []Option{Mirror(server.URL), WithClient(server.Client())}, small))
}

func TestNilOptionsAreTheDefaults(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, contents) }))
	defer server.Close()
	testenv.Must(t, fetchAll(t.Context(), t.TempDir(), "", []Option{Mirror(server.URL), WithClient(nil), Progress(nil)}, small))
}
