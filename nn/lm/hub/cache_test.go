package hub

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// failures are ways in which a hub, or what stands before it, tells nothing of a model.
var failures = map[string]http.HandlerFunc{
	"401":        func(w http.ResponseWriter, _ *http.Request) { refuse(w, 401, "RepoNotFound") },
	"403":        func(w http.ResponseWriter, _ *http.Request) { refuse(w, 403, "GatedRepo") },
	"404":        http.NotFound,
	"407":        func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(407) },
	"429":        func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Retry-After", "500"); w.WriteHeader(429) },
	"login page": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
	"hang up":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
}

// plant leaves a snapshot as Python may, with no note of what is missing.
func (m *mock) plant(t *testing.T, some files) {
	testenv.Must(t, m.cache().setCommit("main", first))
	for name, text := range some {
		testenv.Must(t, write(m.cache().snapshot(first, name), text))
	}
}

func TestCachedModelOutlastsTheServer(t *testing.T) {
	bare := files{configName: "{}", indexName: `{"weight_map": {"a": "1.safetensors"}}`, "1.safetensors": "one"}
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			m := newMock(t, bare)
			m.plant(t, bare)
			m.on("/", 1000, fail)
			fetched(t, bare)
			fetched(t, bare, Revision(first))
			m.on("/"+model+"/resolve/"+first, 1000, fail) // after it has named the commit
			fetched(t, bare)

			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			if _, err := Download(ctx, model); !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled download gave %v", err)
			}
		})
	}
}

func TestCachedCommitAsksOnlyForWhatItCannotGoWithout(t *testing.T) {
	m := newMock(t, small())
	m.plant(t, small())
	fetched(t, small(), Revision(first))
	if got := m.asked(""); len(got) > 0 {
		t.Errorf("requests were made: %q", got)
	}

	encoder := small()
	encoder[configName], encoder[modulesName] = `{"model_type": "bert"}`, "[]"
	for _, lacking := range []string{tokenizerName, modulesName, poolingName} {
		m, some := newMock(t, encoder), maps.Clone(encoder)
		delete(some, lacking)
		m.plant(t, some)
		fetched(t, encoder, Revision(first))
	}
}

func TestOnlyTheHubSaysThatAFileIsMissing(t *testing.T) {
	all := small()
	all["tokenizer_config.json"] = "{}"
	for _, revision := range []string{"main", first} {
		m := newMock(t, all)
		m.on("/"+model+"/resolve/"+first+"/"+weightsName, 1, http.NotFound)
		failed(t, "404 Not Found, but not as a hub does", Revision(revision))
		fetched(t, all, Revision(revision))

		m = newMock(t, all)
		m.on("/"+model+"/resolve/"+first+"/tokenizer_config.json", 1, http.NotFound)
		failed(t, "tokenizer_config.json: the server answered 404", Revision(revision))
		fetched(t, all, Revision(revision))

		m = newMock(t, all) // as a mirror that never gives the hub's code, and lacks a file at first
		m.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			_, name, resolving := strings.Cut(r.URL.Path, "/resolve/"+first+"/")
			if resolving && small()[name] == "" {
				http.NotFound(w, r)
				return true
			}
			return false
		}
		fetched(t, small(), Revision(revision))
		m.on("/", 0, nil)
		fetched(t, all, Revision(revision))
	}
}

func TestAnEncoderIsNotUsedWithoutKnowingItsPooling(t *testing.T) {
	encoder := small()
	encoder[configName] = `{"model_type": "bert"}`
	m := newMock(t, encoder)
	m.plant(t, encoder)
	m.on("/", 1, failures["401"])
	failed(t, "has no modules.json, which may say how the model pools, and the hub answered 401")
	fetched(t, encoder)
	t.Setenv("HF_HUB_OFFLINE", "1")
	fetched(t, encoder)
}

func TestACachedModelGetsItsGenerationSettings(t *testing.T) {
	without := small()
	without[configName] = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"]}`
	all := maps.Clone(without)
	all[generationName] = "{}"
	list := func(m *mock, more string) {
		listing := `{"format_version": 1, "files": {` + more + `"tokenizer.json": {"size": 2}}}`
		testenv.Must(t, write(filepath.Join(m.cache().dir, "trees", first+".json"), listing))
	}

	m := newMock(t, all)
	m.plant(t, without)
	m.on("/", 2, failures["401"])
	var log strings.Builder
	if fetched(t, without, Revision(first), Progress(&log)); !strings.Contains(log.String(), "going without "+generationName) {
		t.Errorf("it said only %q", log.String())
	}
	list(m, `"generation_config.json": {"size": 2}, `)
	failed(t, "has no generation_config.json, which the model has", Revision(first))
	fetched(t, all, Revision(first))

	m = newMock(t, all)
	m.plant(t, without)
	fetched(t, all, Revision(first))

	m = newMock(t, without)
	m.plant(t, without)
	list(m, "")
	if fetched(t, without, Revision(first)); len(m.asked("")) > 0 {
		t.Errorf("requests were made: %q", m.asked(""))
	}
}

func TestWaitsAsLongAsItIsAsked(t *testing.T) {
	busy := func(header, value string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(header, value)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
	for _, prefix := range []string{"/", "/store"} {
		newMock(t, small()).on(prefix, 1, busy("Retry-After", "1"))
		start := time.Now()
		if fetched(t, small()); time.Since(start) < time.Second {
			t.Errorf("it asked %s again after %v", prefix, time.Since(start))
		}
	}
	for want, handle := range map[string]http.HandlerFunc{
		"asks to wait 1h0m0s": busy("Retry-After", "3600"),
		"asks to wait 2h0m0s": busy("RateLimit", `"resolvers";r=0;t=7200`),
		"asks to wait 3h":     busy("Retry-After", time.Now().Add(210*time.Minute).UTC().Format(http.TimeFormat)),
	} {
		newMock(t, small()).on("/", 1, handle)
		failed(t, want)
	}
}

func TestAGroupCanShareTheCache(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such permissions")
	}
	m := newMock(t, small())
	// These stand for the files of another user, which this one may only read.
	for _, path := range []string{m.draft(), filepath.Join(m.cache().locks, hashOf(weightsName, weights)+".lock")} {
		testenv.Must(t, write(path, ""))
		testenv.Must(t, os.Chmod(path, 0o444))
	}
	fetched(t, small())
	info, err := os.Stat(filepath.Join(m.cache().locks, hashOf(configName, small()[configName])+".lock"))
	if testenv.Must(t, err); info.Mode().Perm() != 0o664 {
		t.Errorf("a lock has the mode %v", info.Mode())
	}
}
