package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/shard"
)

const extension = ".safetensors"

// An index says which shard holds each array.
type index struct {
	Metadata map[string]any    `json:"metadata"`
	Shards   map[string]string `json:"weight_map"`
}

// findModel returns the file or index in dir that has the usual name, or else the only one.
func findModel(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	var files, indexes []string
	hint := ""
	for _, e := range entries {
		_, err := os.Stat(filepath.Join(dir, e.Name()))
		switch name := strings.ToLower(e.Name()); {
		case strings.HasPrefix(name, "."), errors.Is(err, fs.ErrNotExist): // as macOS's ._ files, and links to nothing
		case name == "model"+extension, name == "model"+extension+shard.IndexSuffix:
			return filepath.Join(dir, e.Name()), nil
		case strings.HasSuffix(name, extension):
			files = append(files, e.Name())
		case strings.HasSuffix(name, extension+shard.IndexSuffix):
			indexes = append(indexes, e.Name())
		case strings.HasPrefix(name, "pytorch_model"):
			hint = fmt.Sprintf(" (%s is a pickle, which is never read)", e.Name())
		}
	}
	if len(indexes) > 0 {
		files = indexes
	}
	switch {
	case len(files) == 0:
		return "", fmt.Errorf("%s: model%s: %w%s", dir, extension, fs.ErrNotExist, hint)
	case len(files) > 1 || len(indexes) == 0 && strings.Contains(files[0], "-of-0"):
		return "", fmt.Errorf("%s holds %s and no single index of them: name the file to open", dir, strings.Join(files, ", "))
	}
	return filepath.Join(dir, files[0]), nil
}

// isIndex reports whether a file is named as an index, and does not hold arrays after all.
func isIndex(path string) bool {
	if !strings.HasSuffix(strings.ToLower(path), ".json") {
		return false
	}
	kind, _ := input.ReadFile(path, func(_ *input.Stream, head []byte) (input.Kind, error) { return input.Sniff(head), nil })
	return kind != input.Safetensors // If it cannot be read, opening it says why.
}

func parseIndex(data []byte) (idx index, err error) {
	if input.Sniff(data) != input.Unknown {
		return idx, input.Mistaken(data, "an index of shards")
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &idx); err != nil {
		return idx, fmt.Errorf("truncated or corrupt index: %w", err)
	}
	if idx.Shards == nil {
		return idx, errors.New("not an index of shards: it has no weight_map")
	}
	for _, name := range idx.Shards {
		if !filepath.IsLocal(name) {
			return idx, fmt.Errorf("the shard %q lies outside the index's folder", name)
		}
	}
	return idx, nil
}

func openShards(path string) (_ *File, err error) {
	idx, err := input.ReadFile(path, func(s *input.Stream, _ []byte) (index, error) {
		data, err := io.ReadAll(io.LimitReader(s, maxHeader))
		if err != nil {
			return index{}, err
		}
		return parseIndex(data)
	})
	if err != nil {
		return nil, err
	}
	all := &File{names: slices.Sorted(maps.Keys(idx.Shards)), items: map[string]item{}, metadata: map[string]string{}}
	defer func() {
		if err != nil {
			all.Close()
		}
	}()
	for _, name := range slices.Backward(slices.Compact(slices.Sorted(maps.Values(idx.Shards)))) {
		part, err := openOne(filepath.Join(filepath.Dir(path), name))
		if err != nil {
			return nil, fmt.Errorf("a shard of %s: %w", path, err)
		}
		all.sources = append(all.sources, part.sources...)
		maps.Copy(all.metadata, part.metadata)
		for key, it := range part.items {
			if idx.Shards[key] == name {
				all.items[key] = it
			}
		}
	}
	for _, name := range all.names {
		if _, ok := all.items[name]; !ok {
			return nil, fmt.Errorf("%s: array %q is not in the shard %q that is listed for it", path, name, idx.Shards[name])
		}
	}
	return all, nil
}

// WriteShards writes entries, in order, to files of at most maxBytes of data each; a larger array
// gets a file to itself. For the path dir/model.safetensors they are named
// dir/model-00001-of-00003.safetensors and so on, and are listed in
// dir/model.safetensors.index.json. They replace an older index and its shards all together or,
// after a failure or a kill, not at all.
func WriteShards(path string, maxBytes int, entries []Entry, metadata map[string]string) error {
	if _, _, err := layOut(entries, metadata); err != nil {
		return err
	}
	var shards [][]Entry
	total, filled := 0, 0
	for _, e := range entries {
		size, _ := array.Size(e.DType, e.Shape) // layOut has checked it
		if len(shards) == 0 || filled+size > maxBytes {
			shards, filled = append(shards, nil), 0
		}
		shards[len(shards)-1] = append(shards[len(shards)-1], e)
		total, filled = total+size, filled+size
	}
	idx := index{Metadata: map[string]any{"total_size": total}, Shards: map[string]string{}}
	dir, whole := filepath.Dir(path), filepath.Base(path)
	return atomicfile.Replace(dir, whole+shard.IndexSuffix, func(stage string) ([]string, error) {
		if _, err := os.Stat(path); err == nil {
			return nil, fmt.Errorf("%s exists, and readers would take it in place of the shards", path)
		}
		for i, part := range shards {
			name := shard.Name(whole, i+1, len(shards))
			if err := WriteFile(filepath.Join(stage, name), part, metadata); err != nil {
				return nil, err
			}
			for _, e := range part {
				idx.Shards[e.Name] = name
			}
		}
		text, _ := json.MarshalIndent(idx, "", "  ") // Strings and ints cannot fail.
		return shard.Files(dir, whole), atomicfile.WriteBytes(filepath.Join(stage, whole+shard.IndexSuffix), append(text, '\n'))
	})
}
