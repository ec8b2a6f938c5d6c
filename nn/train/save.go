package train

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/internal/option"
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

// save calls write with a copy of x's state and the notes, unless the saving is left to rank 0.
func save(path string, x any, options []SaveOption, write func(state nn.State, metadata map[string]string) error) error {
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
	for _, t := range state {
		if t.Device().Rank() != 0 && !s.everyRank {
			return nil
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return write(state, s.metadata)
}
