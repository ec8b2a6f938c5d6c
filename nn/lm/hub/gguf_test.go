package hub

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func (m *mock) list(w http.ResponseWriter, r *http.Request) {
	commit := r.PathValue("revision")
	if named, ok := m.refs[commit]; ok {
		commit = named
	}
	if m.commits[commit] == nil {
		refuse(w, 404, "RevisionNotFound")
		return
	}
	var siblings []map[string]string
	for name := range m.commits[commit] {
		siblings = append(siblings, map[string]string{"rfilename": name})
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"id": model, "sha": commit, "siblings": siblings})
}

func TestPickGGUF(t *testing.T) {
	names := strings.Fields(`README.md m-Q4_K_M.gguf m-Q4_K.gguf m-IQ4_XS.gguf m-Q4_0.gguf m-Q4_0_4_4.gguf m-BF16.gguf m-f16.gguf mmproj-f16.gguf
		Q8_0/m-Q8_0-00002-of-00002.gguf Q8_0/m-Q8_0-00001-of-00002.gguf m.q5_k_m-imat.gguf a-Q2_K.gguf b-Q2_K.gguf ../m-Q3_K.gguf`)
	for tag, want := range map[string]string{
		"Q4_K_M": "m-Q4_K_M.gguf", "q4_k": "m-Q4_K.gguf", "Q4_0": "m-Q4_0.gguf", "F16": "m-f16.gguf", "Q5_K_M": "m.q5_k_m-imat.gguf",
		"Q8_0": "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf", "b-Q2_K.gguf": "b-Q2_K.gguf",
	} {
		if got, err := pickGGUF(names, tag); err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s picks %q, %v; want %s", tag, got, err, want)
		}
	}
	for tag, want := range map[string]string{"Q2_K": `several files`, "Q4_XS": `only ["Q8_0/`, "Q3_K": "no GGUF file for", "Q4.*": "no GGUF file for"} {
		_, err := pickGGUF(names, tag)
		testenv.WantError(t, err, want)
	}
}

func TestGGUF(t *testing.T) {
	const one, two = "big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"
	m := newMock(t, files{"m-Q4_K_M.gguf": "four", one: "eight", two: "bits"})
	get := func(tag, want string) string {
		t.Helper()
		path, err := Download(t.Context(), model+":"+tag, hasty)
		testenv.Must(t, err)
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s has %q, %v; want %q", path, got, err, want)
		}
		return path
	}
	get("q4_k_m", "four")
	if exists(m.cache().snapshot(first, one)) {
		t.Error("another file was fetched too")
	}
	second := filepath.Join(filepath.Dir(get("Q8_0", "eight")), filepath.Base(two))
	m.asked("")
	if get("Q8_0", "eight"); len(m.asked("")) != 1 || !exists(second) {
		t.Error("a cached file should have all its parts, and cost one request")
	}

	m.on("/api/models", 1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
	get("Q8_0", "eight")
	_, err := Download(t.Context(), model+":Q6_K", hasty)
	testenv.WantError(t, err, `no GGUF file for "Q6_K"`, "m-Q4_K_M.gguf")
	_, err = Download(t.Context(), model+":Q8_0", hasty, Revision("v2"))
	testenv.WantError(t, err, `no revision "v2"`)
	m.on("/api/models", 1, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"sha": "../.."}`)) })
	_, err = Download(t.Context(), model+":Q6_K", hasty)
	testenv.WantError(t, err, "does not answer as a hub does")

	t.Setenv("HF_HUB_OFFLINE", "1")
	get("Q4_K_M", "four")
	testenv.Must(t, os.Remove(second))
	_, err = Download(t.Context(), model+":Q8_0", hasty)
	testenv.WantError(t, err, `no whole GGUF file for "Q8_0"`)

	t.Setenv("HF_HUB_OFFLINE", "")
	m.refs["main"], m.commits[later] = later, files{"m-Q4_K_M.gguf": "better"}
	get("Q4_K_M", "better")
}
