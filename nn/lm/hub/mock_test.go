package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

const (
	model = "owner/name"
	first = "1111111111111111111111111111111111111111"
	later = "2222222222222222222222222222222222222222"
)

type files = map[string]string

var weights = strings.Repeat("0123456789", 100_000)

func small() files {
	return files{configName: `{"model_type": "llama"}`, "tokenizer.json": "{}", "1_Pooling/config.json": "{ }", weightsName: weights}
}

// A mock is a hub on one port, which sends requests for weights on to a store on another.
type mock struct {
	hub, store *httptest.Server
	home       string

	mu        sync.Mutex
	refs      map[string]string
	commits   map[string]files
	requests  []string
	intercept func(w http.ResponseWriter, r *http.Request) (handled bool)
}

// newMock also points every variable that Download reads at the mock, or clears it.
func newMock(t *testing.T, main files) *mock {
	m := &mock{home: t.TempDir(), refs: map[string]string{"main": first}, commits: map[string]files{first: main}}
	mux := http.NewServeMux()
	mux.HandleFunc("/"+model+"/resolve/{revision}/{name...}", m.resolve)
	mux.HandleFunc("/api/models/"+model+"/revision/{revision}", m.list)
	mux.HandleFunc("/api/resolve-cache/{revision}/{name...}", m.contents)
	mux.HandleFunc("/store/{revision}/{name...}", m.contents)
	mux.HandleFunc("/former/name/", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, strings.Replace(r.URL.Path, "former", "owner", 1), http.StatusTemporaryRedirect)
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, 401, "RepoNotFound") })
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.requests = append(m.requests, strings.Join([]string{r.Method, r.URL.Path, r.Header.Get("Range"), r.Header.Get("Authorization")}, " "))
		intercept := m.intercept
		m.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			mux.ServeHTTP(w, r)
		}
	})
	m.hub, m.store = httptest.NewServer(handler), httptest.NewServer(handler)
	t.Cleanup(m.hub.Close)
	t.Cleanup(m.store.Close)
	for _, name := range strings.Fields(`HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH
		HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_DISABLE_IMPLICIT_TOKEN XDG_CACHE_HOME`) {
		t.Setenv(name, "") // so that it is put back afterwards
		testenv.Must(t, os.Unsetenv(name))
	}
	t.Setenv("HF_HOME", m.home)
	t.Setenv("HF_ENDPOINT", m.hub.URL+"/")
	return m
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func hashOf(name, contents string) string {
	if strings.HasSuffix(name, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(contents)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(contents), contents)))
}

func (m *mock) resolve(w http.ResponseWriter, r *http.Request) {
	commit, name := r.PathValue("revision"), r.PathValue("name")
	if named, ok := m.refs[commit]; ok {
		commit = named
	}
	if m.commits[commit] == nil {
		refuse(w, 404, "RevisionNotFound")
		return
	}
	w.Header().Set("X-Repo-Commit", commit)
	contents, ok := m.commits[commit][name]
	switch {
	case !ok:
		refuse(w, 404, "EntryNotFound")
	case strings.HasSuffix(name, ".safetensors"):
		w.Header().Set("X-Linked-Etag", `"`+hashOf(name, contents)+`"`)
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(contents)))
		http.Redirect(w, r, m.store.URL+"/store/"+commit+"/"+name+"?signature=hidden", http.StatusFound)
	default:
		http.Redirect(w, r, "/api/resolve-cache/"+commit+"/"+name, http.StatusTemporaryRedirect)
	}
}

func (m *mock) contents(w http.ResponseWriter, r *http.Request) {
	commit, name := r.PathValue("revision"), r.PathValue("name")
	w.Header().Set("X-Repo-Commit", commit)
	w.Header().Set("Etag", `W/"`+hashOf("", m.commits[commit][name])+`"`)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(m.commits[commit][name]))
}

// on makes handle answer the next requests whose path starts with prefix, as many as times.
func (m *mock) on(prefix string, times int, handle http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		m.mu.Lock()
		mine := strings.HasPrefix(r.URL.Path, prefix) && times > 0
		if mine {
			times--
		}
		m.mu.Unlock()
		if mine {
			handle(w, r)
		}
		return mine
	}
}

// asked returns the requests since the last call that start with prefix.
func (m *mock) asked(prefix string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	requests := slices.DeleteFunc(m.requests, func(r string) bool { return !strings.HasPrefix(r, prefix) })
	m.requests = nil
	return requests
}

func (m *mock) cache() cache { return newCache(filepath.Join(m.home, "hub"), model) }

func hasty(d *download) { d.pause = time.Millisecond }

// fetched downloads the model, and checks that its folder has just the wanted files.
func fetched(t *testing.T, want files, options ...Option) string {
	t.Helper()
	dir, err := Download(t.Context(), model, append(options, hasty)...)
	testenv.Must(t, err)
	got := files{}
	testenv.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		contents, err := os.ReadFile(filepath.Join(dir, name))
		got[name] = string(contents)
		return err
	}))
	if !maps.Equal(got, want) {
		t.Errorf("the folder has %.30q, want %.30q", got, want)
	}
	return dir
}

func failed(t *testing.T, want string, options ...Option) {
	t.Helper()
	_, err := Download(t.Context(), model, append(options, hasty)...)
	testenv.WantError(t, err, want)
}
