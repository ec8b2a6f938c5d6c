package train

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
)

// A checkpoint is a safetensors file with versionKey in its metadata and one array more, at its
// end, where a streaming writer can put it. That is U8 [n+1, 4]: the little-endian CRC-32C of the
// data of the n other arrays in the order of their names, and then that of [outline].
const (
	version      = "2"
	versionKey   = ownPrefix + "checkpoint"
	checksumsKey = ownPrefix + "checksums"
)

// Save writes a checkpoint of state, which is anything that [nn.StateDict] takes, and usually
//
//	map[string]any{"model": model, "optimizer": opt, "rng": rng, "loader": loader}
//
// Save makes path's folder if need be. Whatever goes wrong, a kill included, path holds the whole
// of either the last checkpoint or this one.
// Of the ranks of a group, which have the same state, rank 0 does and the others do nothing.
func Save(path string, state any, options ...SaveOption) error {
	return save(path, state, options, asCheckpoint)
}

// asCheckpoint adds the version and the checksums.
func asCheckpoint(entries []safetensors.Entry, metadata map[string]string) []safetensors.Entry {
	metadata[versionKey] = version
	sums := make([]byte, 4*len(entries))
	for i, e := range entries {
		entries[i].Data = func() ([]byte, error) {
			data, err := e.Data()
			copy(sums[4*i:], checksum(data))
			return data, err
		}
	}
	sums = append(sums, checksum(outline(entries, metadata))...)
	return append(entries, safetensors.Entry{
		Name: checksumsKey, DType: array.U8, Shape: []int{len(entries) + 1, 4},
		Data: func() ([]byte, error) { return sums, nil },
	})
}

// Load restores state from a checkpoint that [Save] wrote of its like, and returns the notes. If it
// fails, nothing has changed. The error matches [io/fs.ErrNotExist] if there is no checkpoint yet.
//
// The ranks of a group call it together. Rank 0 reads the file, which any number of ranks may have saved.
func Load(path string, state any, options ...nn.LoadOption) (notes map[string]string, err error) {
	return load(path, state, func(f *safetensors.File, names []string) error { return restore(f, names, "", state, options...) })
}

// load is open on rank 0, for a use that restores state. The other ranks get the outcome from there.
func load(path string, state any, use func(f *safetensors.File, names []string) error) (map[string]string, error) {
	dev, err := deviceOf(state)
	if err != nil {
		return nil, input.Named(path, err)
	}
	notes, err := ranks.Lead(dev, func() (map[string]string, error) { return open(path, use) })
	if err != nil {
		return nil, err
	}
	return notes, ranks.Mirror(dev, state, nil)
}

// Notes checks a checkpoint and returns its notes, which may say what model to build for [Load].
func Notes(path string) (map[string]string, error) {
	return open(path, func(*safetensors.File, []string) error { return nil })
}

// open verifies a checkpoint, calls use with the names of its state, and returns its notes.
func open(path string, use func(f *safetensors.File, names []string) error) (map[string]string, error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := verify(f)
	if err == nil {
		err = use(f, names)
	}
	if err != nil {
		return nil, input.Named(path, err)
	}
	notes := f.Metadata()
	maps.DeleteFunc(notes, func(key, _ string) bool { return isOwn(key) })
	return notes, nil
}

// verify checks the version and the checksums, and returns the names of the state.
func verify(f *safetensors.File) ([]string, error) {
	metadata := f.Metadata()
	switch found, ok := metadata[versionKey]; {
	case !ok:
		return nil, errors.New("not a checkpoint: it has no format version; LoadWeights reads plain weights")
	case found != "1" && found != version: // What 1 lacks has defaults.
		return nil, fmt.Errorf("the checkpoint has format version %.20q, and this Weft reads up to %s; use a newer Weft", found, version)
	}
	names := slices.DeleteFunc(f.Names(), func(name string) bool { return name == checksumsKey })
	sums, err := f.Array(checksumsKey)
	if err != nil || len(sums.Data) != 4*(len(names)+1) {
		return nil, errors.New("corrupt: the checksums do not match the list of arrays")
	}
	entries := make([]safetensors.Entry, len(names))
	buffer := make([]byte, 256<<10)
	for i, name := range names {
		hash := crc32.New(castagnoli)
		data, err := f.Data(name)
		if err == nil {
			if _, err := io.CopyBuffer(hash, data, buffer); err != nil {
				return nil, err
			}
		}
		if err != nil || binary.LittleEndian.Uint32(sums.Data[4*i:]) != hash.Sum32() {
			return nil, fmt.Errorf("corrupt: array %q fails its checksum", name)
		}
		entries[i].Name = name
		entries[i].DType, entries[i].Shape, _ = f.Describe(name) // Data would have failed.
	}
	if !bytes.HasSuffix(sums.Data, checksum(outline(entries, metadata))) {
		return nil, errors.New("corrupt: the header fails its checksum")
	}
	return names, nil
}

// outline returns what a header says, in a form that does not depend on how its JSON is spelled:
// each string after its length in 8 little-endian bytes.
func outline(entries []safetensors.Entry, metadata map[string]string) (b []byte) {
	add := func(texts ...string) {
		for _, text := range texts {
			b = append(binary.LittleEndian.AppendUint64(b, uint64(len(text))), text...)
		}
	}
	for _, e := range entries {
		add(e.Name, e.DType.String(), fmt.Sprint(e.Shape))
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		add(key, metadata[key])
	}
	return b
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli))
}
