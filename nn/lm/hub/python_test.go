package hub

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

var withPython = flag.Bool("huggingface_hub", false, "WEFT_PYTHON has huggingface_hub")

func TestSharesItsCacheWithPython(t *testing.T) {
	if !*withPython {
		t.Skip("pass -huggingface_hub, with WEFT_PYTHON set to a Python that has it")
	}
	t.Setenv("HF_HUB_DISABLE_TELEMETRY", "1")
	t.Run("Python reads ours", func(t *testing.T) {
		newMock(t, small())
		dir := fetched(t, small())
		t.Setenv("HF_HUB_OFFLINE", "1")
		got := testenv.Python(t, `
import huggingface_hub as hub
print(hub.snapshot_download("owner/name"))
print(hub.hf_hub_download("owner/name", "model.safetensors"))
print(hub.try_to_load_from_cache("owner/name", "modules.json") is hub._CACHED_NO_EXIST)
cache = hub.scan_cache_dir()
print(cache.warnings, [(repo.repo_id, repo.nb_files, *repo.refs) for repo in cache.repos], end="")`)
		if want := strings.Join([]string{dir, filepath.Join(dir, weightsName), "True", "[] [('owner/name', 4, 'main')]"}, "\n"); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})
	// This also shows that the mock speaks the protocol that huggingface_hub expects.
	t.Run("we read Python's", func(t *testing.T) {
		m := newMock(t, small())
		m.store.URL = strings.Replace(m.store.URL, "127.0.0.1", "localhost", 1) // Python tells it from the hub by name alone.
		testenv.Python(t, `
import sys, huggingface_hub as hub
for name in sys.argv[1:]:
    hub.hf_hub_download("owner/name", name)`, configName, "tokenizer.json", "1_Pooling/config.json", weightsName)
		if !exists(m.cache().blob(hashOf(weightsName, weights))) {
			t.Error("Python names the blob otherwise")
		}
		t.Setenv("HF_HUB_OFFLINE", "1")
		fetched(t, small())
	})
}
