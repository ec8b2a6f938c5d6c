package train

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A SaveOption configures [Save] or [SaveWeights].
type SaveOption func(*saving)

type saving struct {
	metadata  map[string]string
	everyRank bool
}

// ownPrefix starts the keys of the metadata that are not notes.
const ownPrefix = "weft."

func isOwn(key string) bool { return strings.HasPrefix(key, ownPrefix) }

// WithNotes adds notes of your own to the file's metadata. Their names must not start with "weft.".
func WithNotes(notes map[string]string) SaveOption {
	return func(s *saving) { maps.Copy(s.metadata, notes) }
}

// EveryRank has a rank other than 0 write too, to a path that must be its own. It is for what differs
// from rank to rank, such as a model whose optimiser has optim.Local.
func EveryRank() SaveOption { return func(s *saving) { s.everyRank = true } }

// save writes a copy of x's state and the notes, unless the saving is left to rank 0. What complete returns is written, and
// it may add to the metadata.
func save(path string, x any, options []SaveOption, complete func(entries []safetensors.Entry, metadata map[string]string) []safetensors.Entry) error {
	s := option.Apply(saving{metadata: map[string]string{}}, options)
	for _, key := range slices.Sorted(maps.Keys(s.metadata)) {
		if isOwn(key) {
			return fmt.Errorf("saving %s: a note cannot be named %q, nor start with %q at all", path, key, ownPrefix)
		}
	}
	state, err := nn.StateDict(x)
	if err != nil {
		return fmt.Errorf("saving %s: %w", path, err)
	}
	defer free(state)
	var entries []safetensors.Entry
	for _, name := range state.Names() {
		t := state[name]
		if t.Device().Rank() != 0 && !s.everyRank {
			return nil
		}
		data := func() ([]byte, error) { return ops.ToBytes(t) }
		entries = append(entries, safetensors.Entry{Name: name, DType: array.DType(t.DType()), Shape: t.Shape(), Data: data})
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return safetensors.WriteFile(path, complete(entries, s.metadata), s.metadata)
}
