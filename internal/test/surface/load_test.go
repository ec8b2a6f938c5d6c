package surface

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

const (
	module = "github.com/weft-ml/weft"
	root   = "../../.."
)

// A library is the compiled packages of the module, and all that they import.
type library struct {
	types.Importer
	files  *token.FileSet
	public []*types.Package
}

func load(t *testing.T) *library {
	l, err := loadOnce()
	testenv.Must(t, err)
	return l
}

// loadOnce reads the compiler's own summaries of the packages, which a build has left in its cache.
var loadOnce = sync.OnceValues(func() (*library, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-json=ImportPath,Name,Dir,Export", module+"/...")
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		return nil, err
	}
	l, exports := &library{files: token.NewFileSet()}, map[string]string{}
	l.Importer = importer.ForCompiler(l.files, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			return nil, fmt.Errorf("nothing in the module imports %s", path)
		}
		return os.Open(exports[path])
	})
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p struct{ ImportPath, Name, Dir, Export string }
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		exports[p.ImportPath] = p.Export
		if !strings.HasPrefix(p.ImportPath, module) {
			continue
		}
		// The go command keeps a test's result until something that the test opened has changed.
		if _, err := os.ReadDir(p.Dir); err != nil {
			return nil, err
		}
		if p.Name != "main" && !internal(p.ImportPath) {
			imported, err := l.Import(p.ImportPath)
			if err != nil {
				return nil, err
			}
			l.public = append(l.public, imported)
		}
	}
	return l, nil
})

func internal(path string) bool { return strings.Contains(path+"/", "/internal/") }
