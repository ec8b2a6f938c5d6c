package gguf

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/shard"
)

// Each part of a split file has these keys. Only the first has the model's metadata.
const (
	partKey    = "split.no" // from 0
	partsKey   = "split.count"
	tensorsKey = "split.tensors.count"
)

// openParts opens a split file, given the name and the metadata of one part.
func openParts(fsys fs.FS, name string, metadata Metadata) (*File, error) {
	own, _ := metadata.Int(partKey)
	count, _ := metadata.Int(partsKey)
	names := shard.GGUFParts(name)
	if len(names) != count || own < 0 || own >= count || names[own] != name {
		const wrong = "it is part %d of %d of a split file, whose parts are found by name, so its own must end in -%05[1]d-of-%05[2]d.gguf"
		return nil, input.Named(name, fmt.Errorf(wrong, own+1, count))
	}
	f := &File{index: map[string]int{}}
	if err := f.addParts(fsys, names); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) addParts(fsys fs.FS, names []string) error {
	for i, name := range names {
		metadata, err := f.addFile(fsys, name)
		if err != nil {
			return fmt.Errorf("part %d of %d: %w", i+1, len(names), err)
		}
		if i == 0 {
			f.metadata = metadata
		}
		part, _ := metadata.Int(partKey)
		if parts, _ := metadata.Int(partsKey); part != i || parts != len(names) {
			return input.Named(name, fmt.Errorf("it says that it is part %d of %d", part+1, parts))
		}
	}
	if want, given := f.metadata.Int(tensorsKey); given && want != len(f.items) {
		return input.Named(names[0], fmt.Errorf("its parts have %d tensors and should have %d, so they are not of one model", len(f.items), want))
	}
	return nil
}
