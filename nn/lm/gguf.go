package lm

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/gguf"
	fileinput "github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/shard"
	"github.com/weft-ml/weft/internal/files/tensorfile"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/lm/internal/llamacpp"
)

// A GGUF file is read as the folder that it stands for. Package llamacpp makes that folder's files of its metadata.

// A ggufFile is where one lies.
type ggufFile struct {
	fsys fs.FS
	name string
}

// findGGUF returns the file at a place, or else the one GGUF model in a folder that has no other weights, or else nil.
func findGGUF(place jsonfile.Folder) (*ggufFile, error) {
	fsys, name := fileinput.OS, place.Dir
	if place.FS != nil {
		fsys, name = place.FS, "."
	}
	if info, err := fs.Stat(fsys, name); err != nil {
		return nil, err
	} else if !info.IsDir() {
		if !isGGUFName(name) && info.Mode().IsRegular() {
			if head, _ := fileinput.ReadStart(fsys, name, fileinput.HeadSize); fileinput.Sniff(head) != fileinput.GGUF {
				return nil, fmt.Errorf("%s is a file, and not in GGUF; name the folder that has %s and the weights", name, configName)
			}
		}
		return &ggufFile{fsys, name}, nil
	}

	entries, _ := fs.ReadDir(fsys, name) // If it cannot be listed, its files may still be read.
	var models []string
	for _, e := range entries {
		if isGGUFName(e.Name()) && !strings.HasPrefix(e.Name(), ".") && !strings.Contains(e.Name(), "mmproj") {
			models = append(models, shard.GGUFParts(e.Name())[0])
		}
	}
	if models = slices.Compact(models); models == nil {
		return nil, nil
	}
	if _, err := tensorfile.Find(fsys, name); !errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if len(models) > 1 {
		return nil, fmt.Errorf("%s holds the GGUF files %q: name one of them", place.Dir, models)
	}
	if name = models[0]; place.FS == nil {
		name = place.Path(name)
	}
	return &ggufFile{fsys, name}, nil
}

func isGGUFName(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// folder returns the place of the files that g stands for.
func (g *ggufFile) folder() (jsonfile.Folder, error) {
	f, err := gguf.OpenFS(g.fsys, g.name)
	if err != nil {
		return jsonfile.Folder{}, err
	}
	defer f.Close()
	files, err := llamacpp.Files(f)
	return jsonfile.Folder{Dir: g.name, FS: fileinput.Memory(files)}, fileinput.Named(g.name, err)
}

// releaseFiles frees the tokenizer.json that was made for a GGUF file, once it has been read.
func (f *folder) releaseFiles() {
	if f.gguf != nil {
		f.FS = fileinput.Memory(f.Files)
	}
}

func (g *ggufFile) weights() (tensorfile.File, error) {
	f, err := gguf.OpenFS(g.fsys, g.name)
	if err != nil {
		return nil, err
	}
	w, err := llamacpp.NewWeights(f)
	if err != nil {
		return nil, errors.Join(fileinput.Named(g.name, err), f.Close())
	}
	return w, nil
}
