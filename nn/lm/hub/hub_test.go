package hub

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestLayout(t *testing.T) {
	all := small()
	all["pytorch_model.bin"], all["README.md"], all["onnx/model.onnx"] = "unwanted", "unwanted", "unwanted"
	all["tokenizer_config.json"] = "hello\n"
	m := newMock(t, all)
	want := small()
	want["tokenizer_config.json"] = "hello\n"
	var shown strings.Builder
	dir := fetched(t, want, Progress(&shown))

	root := filepath.Join(m.home, "hub", "models--owner--name")
	if dir != filepath.Join(root, "snapshots", first) {
		t.Errorf("the folder is %s", dir)
	}
	if ref, err := os.ReadFile(filepath.Join(root, "refs", "main")); string(ref) != first {
		t.Errorf("refs/main is %q: %v", ref, err)
	}
	const hello = "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a" // by git hash-object
	if target, err := os.Readlink(filepath.Join(dir, "tokenizer_config.json")); target != hello && runtime.GOOS != "windows" {
		t.Errorf("the link is to %q: %v", target, err)
	}
	if !exists(filepath.Join(root, ".no_exist", first, "modules.json")) {
		t.Error("a file that the model lacks is not noted")
	}
	if !strings.Contains(shown.String(), "model.safetensors (kB)") || !strings.Contains(shown.String(), "1000/1000") {
		t.Errorf("the progress shown was %q", &shown)
	}

	m.asked("")
	fetched(t, want)
	if got := m.asked("HEAD /" + model); len(got) != 1 {
		t.Errorf("a cached model needs one request, and took %q", got)
	}
	fetched(t, want, Revision(first))
	if got := m.asked(""); len(got) > 0 {
		t.Errorf("a cached commit needs no request, and took %q", got)
	}

	testenv.Must(t, os.RemoveAll(filepath.Join(root, "blobs")))
	fetched(t, want)
}

// Users have caches like this one, so this test must never be eased.
func TestReadsAStoredCache(t *testing.T) {
	m := newMock(t, nil)
	t.Setenv("HF_HUB_OFFLINE", "1")
	for name, text := range map[string]string{
		"refs/main": first, "snapshots/" + first + "/config.json": "{}", "snapshots/" + first + "/model.safetensors": "weights",
	} {
		testenv.Must(t, write(filepath.Join(m.home, "hub", "models--owner--name", name), text))
	}
	fetched(t, files{"config.json": "{}", "model.safetensors": "weights"})
}

func TestRevisions(t *testing.T) {
	m := newMock(t, small())
	next := small()
	next[configName] = "{}"
	m.commits[later], m.refs["refs/pr/1"] = next, later
	fetched(t, small())
	m.asked("")
	fetched(t, next, Revision("refs/pr/1"))
	if got := m.asked("GET /store"); len(got) > 0 && runtime.GOOS != "windows" {
		t.Errorf("weights that did not change were fetched again: %q", got)
	}
	failed(t, `no revision "v2"`, Revision("v2"))
	t.Setenv("HF_HUB_OFFLINE", "1")
	fetched(t, next, Revision("refs/pr/1"))
	fetched(t, small())
}

func TestRenamedModel(t *testing.T) {
	newMock(t, small())
	dir, err := Download(t.Context(), "former/name")
	if got, _ := os.ReadFile(filepath.Join(dir, weightsName)); string(got) != weights {
		t.Errorf("got %d bytes of weights: %v", len(got), err)
	}
}

func TestShards(t *testing.T) {
	index := func(shard string) string {
		return fmt.Sprintf(`{"weight_map": {"a": "1.safetensors", "b": %q, "c": "1.safetensors"}}`, shard)
	}
	sharded := files{configName: "{}", indexName: index("2.safetensors"), "1.safetensors": "one", "2.safetensors": ""}
	newMock(t, sharded)
	fetched(t, sharded)

	for contents, want := range map[string]string{
		index("3.safetensors"):          "it has no 3.safetensors",
		index("../../../x.safetensors"): "leaves the folder",
		index("/x.safetensors"):         "leaves the folder",
		index(`..\x.safetensors`):       "leaves the folder",
		index("x.bin"):                  "not a .safetensors file",
		"{}":                            "names no shard",
		"<html>":                        "not an index",
	} {
		bad := maps.Clone(sharded)
		bad[indexName] = contents
		newMock(t, bad)
		failed(t, want)
	}
}

func TestWhatIsFetched(t *testing.T) {
	const modules = `[{"path": ""}, {"path": "2_Dense", "type": "x.Dense"}, {"path": "3_Dense", "type": "x.Dense"}, {"path": "../4", "type": "x.Dense"}]`
	for name, c := range map[string]struct{ wanted, spared files }{
		"safetensors first": {files{weightsName: "s"}, files{torchName: "t"}},
		"torch":             {files{torchName: "t"}, files{"training_args.bin": "a"}},
		"torch in shards":   {files{torchName + ".index.json": `{"weight_map": {"a": "1.bin", "b": "2.bin"}}`, "1.bin": "1", "2.bin": "2"}, nil},
		"vocabulary":        {files{weightsName: "s", "vocab.json": "v", "merges.txt": "m"}, nil},
		"tokenizer first":   {files{weightsName: "s", tokenizerName: "{}"}, files{"vocab.txt": "v"}},
		"pictures":          {files{weightsName: "s", configName: `{"num_channels": 3}`, preprocessorName: "{ }"}, nil},
		"dense modules": {
			files{weightsName: "s", modulesName: modules, "2_Dense/config.json": "2", "2_Dense/" + weightsName: "w", "3_Dense/" + torchName: "t"},
			files{"2_Dense/" + torchName: "t"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			wanted := files{configName: "{}"}
			maps.Copy(wanted, c.wanted)
			all := maps.Clone(wanted)
			maps.Copy(all, c.spared)
			m := newMock(t, all)
			fetched(t, wanted)
			m.asked("")
			if fetched(t, wanted, Revision(first)); len(m.asked("")) > 0 {
				t.Error("the hub was asked about a cached commit")
			}
		})
	}
}

func TestModelsThatCannotBeUsed(t *testing.T) {
	newMock(t, files{configName: "{}"})
	failed(t, "it has no model.safetensors")
	newMock(t, files{"model.gguf": "GGUF"})
	failed(t, "no such file: config.json")
}

func TestBadNames(t *testing.T) {
	m := newMock(t, small())
	for _, name := range []string{"", "a/b/c", "../b", "/a", "a/", "a--b/c", "a/b..c", `a\b`, "a/b?c", "a/b\n", "a b/c"} {
		_, err := Download(t.Context(), name)
		testenv.WantError(t, err, "owner/name")
	}
	for _, revision := range []string{"", ".", "../x", "/x", `a\b`, "a\n"} {
		failed(t, "not the name of a branch", Revision(revision))
	}
	if got := m.asked(""); len(got) > 0 {
		t.Errorf("requests were made: %q", got)
	}
	_, err := Download(t.Context(), "owner/other")
	testenv.WantError(t, err, "owner/other", "check the name", "HF_TOKEN")
}

func TestRefusals(t *testing.T) {
	m := newMock(t, small())
	m.on("/", 1, func(w http.ResponseWriter, _ *http.Request) { refuse(w, 403, "GatedRepo") })
	failed(t, "accept its terms")
	m.on("/", 100, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/again", http.StatusFound) })
	failed(t, "302 Found")
	m.on("/", 100, func(w http.ResponseWriter, _ *http.Request) { refuse(w, 503, "") })
	failed(t, "503 Service Unavailable")

	// The commit and the hash become names of files.
	for _, header := range []string{"X-Repo-Commit", "Etag", "Content-Length"} {
		m.on("/", 1, func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), http.Header{"X-Repo-Commit": {first}, "Etag": {later}, "Content-Length": {"1"}})
			if w.Header().Set(header, "../../x"); header == "Content-Length" {
				w.Header().Del(header)
			}
		})
		failed(t, "does not answer as a hub does")
	}
	if exists(filepath.Join(m.home, "hub")) {
		t.Error("something was written")
	}
}

func TestToken(t *testing.T) {
	for _, source := range []string{"variable", "file"} {
		m := newMock(t, small())
		if source == "file" {
			testenv.Must(t, write(filepath.Join(m.home, "token"), "made-up\r\n"))
		} else {
			t.Setenv("HF_TOKEN", "made-up")
		}
		fetched(t, small())
		// The store differs from the hub only by its port, which net/http disregards.
		stored := 0
		for _, request := range m.asked("") {
			toStore := strings.Contains(request, " /store/")
			if toStore {
				stored++
			}
			if strings.HasSuffix(request, "Bearer made-up") == toStore {
				t.Errorf("token from a %s: wrong request %q", source, request)
			}
		}
		if stored != 1 {
			t.Errorf("the store had %d requests", stored)
		}
	}
	t.Setenv("HF_TOKEN", "made\nup")
	failed(t, "that no token has")
}

func TestWithheldToken(t *testing.T) {
	m := newMock(t, small())
	testenv.Must(t, write(filepath.Join(m.home, "token"), "made-up"))
	t.Setenv("HF_TOKEN", "made-up")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "true")
	fetched(t, small())
	if got := strings.Join(m.asked(""), "\n"); strings.Contains(got, "made-up") {
		t.Errorf("the token was sent:\n%s", got)
	}
	_, err := Download(t.Context(), "owner/private")
	testenv.WantError(t, err, "unset HF_HUB_DISABLE_IMPLICIT_TOKEN")
}

func TestOffline(t *testing.T) {
	m := newMock(t, small())
	t.Setenv("HF_HUB_OFFLINE", "yes")
	failed(t, `has no revision "main", and HF_HUB_OFFLINE is set`)
	failed(t, "has no config.json, and HF_HUB_OFFLINE is set", Revision(first))
	if got := m.asked(""); len(got) > 0 {
		t.Errorf("requests were made: %q", got)
	}
	t.Setenv("HF_HUB_OFFLINE", "0")
	fetched(t, small())

	// A newer commit that did not arrive leaves the one before in use.
	m.commits[later], m.refs["main"] = files{configName: "{}", weightsName: "new"}, later
	m.on("/store", 100, func(w http.ResponseWriter, _ *http.Request) { refuse(w, 500, "") })
	failed(t, "500")
	m.on("/", 100, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	var shown strings.Builder
	fetched(t, small(), Progress(&shown))
	if !strings.Contains(shown.String(), "using the cached copy") {
		t.Errorf("the user was told %q", &shown)
	}
}

func TestEnvironment(t *testing.T) {
	m := newMock(t, small())
	t.Setenv("HOME", m.home)
	t.Setenv("USERPROFILE", m.home)
	t.Setenv("MODELS", filepath.Join(m.home, "root"))
	for _, c := range []struct{ name, value, want string }{ // Each overrides those before it.
		{"HF_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", filepath.Join(m.home, "xdg"), "xdg/huggingface/hub"},
		{"HF_HOME", "~/my models", "my models/hub"},
		{"HF_HOME", "$HOME/hf", "hf/hub"},
		{"HF_HUB_CACHE", "${MODELS}/a$NOT_SET", "root/a$NOT_SET"},
		{"HF_HUB_CACHE", filepath.Join(m.home, "cache"), "cache"},
	} {
		t.Setenv(c.name, c.value)
		if dir := fetched(t, small()); dir != filepath.Join(m.home, c.want, "models--owner--name", "snapshots", first) {
			t.Errorf("with %s=%s the folder is %s", c.name, c.value, dir)
		}
	}
	t.Setenv("HF_ENDPOINT", strings.TrimPrefix(m.hub.URL, "http://"))
	failed(t, "HF_ENDPOINT must be a URL")
}

func TestNilProgressShowsNothing(t *testing.T) {
	newMock(t, small())
	fetched(t, small(), Progress(nil))
}
