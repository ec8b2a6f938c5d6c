package testenv

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Model returns the folder of a model, named as "owner/name", in Hugging Face's cache. It never downloads: it skips the
// test unless the folder has the given files or, if none are given, a config and weights. internal/test/fetch/models.txt
// lists what .ci/run and make models fetch.
func Model(t testing.TB, name string, files ...string) string {
	t.Helper()
	user, _ := os.UserHomeDir()
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface"))
	model := filepath.Join(cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub")), "models--"+strings.ReplaceAll(name, "/", "--"))
	commit, err := os.ReadFile(filepath.Join(model, "refs", "main"))
	dir := filepath.Join(model, "snapshots", strings.TrimSpace(string(commit)))
	lacks := func(file string) bool {
		_, err := os.Stat(filepath.Join(dir, filepath.FromSlash(file)))
		return err != nil
	}
	unusable := lacks("config.json") || lacks("model.safetensors") && lacks("model.safetensors.index.json") && lacks("pytorch_model.bin")
	if err != nil || slices.ContainsFunc(files, lacks) || len(files) == 0 && unusable {
		t.Skipf("run make models to fetch %s", name)
	}
	return dir
}
