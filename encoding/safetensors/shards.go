package safetensors

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/shard"
)

func openShards(fsys fs.FS, index string) (_ *File, err error) {
	all := &File{metadata: map[string]string{}}
	all.items, err = shard.Gather(fsys, index, func(name string) (map[string]item, error) {
		part, err := openOne(fsys, name)
		if err != nil {
			return nil, err
		}
		all.sources = append(all.sources, part.sources...)
		maps.Copy(all.metadata, part.metadata)
		return part.items, nil
	})
	if err != nil {
		return nil, errors.Join(err, all.Close())
	}
	all.names = slices.Sorted(maps.Keys(all.items))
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
	idx := shard.Index{Metadata: map[string]any{"total_size": total}, Shards: map[string]string{}}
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
