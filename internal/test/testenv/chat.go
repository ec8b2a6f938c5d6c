package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// ChatModel is the model that tests of chat use.
const ChatModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// ChatTemplate returns one of the real templates that the Jinja library has for its own tests, such as "Qwen3-8B-Q8_0.jinja".
func ChatTemplate(t testing.TB, name string) string {
	t.Helper()
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja").Output()
	Must(t, err)
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "testdata", "templates", name))
	Must(t, err)
	return string(source)
}
