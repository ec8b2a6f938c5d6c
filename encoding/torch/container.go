package torch

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/weft-ml/weft/internal/files/input"
)

func parse(source *input.File) (*File, error) {
	head, err := source.Head()
	if err != nil {
		return nil, err
	}
	read := readLegacy
	if kind := input.Sniff(head); kind != input.Torch && kind != input.Zip {
		return nil, input.Mistaken(head, "a file of torch.save")
	} else if head[0] == 'P' {
		read = readZipped
	}
	root, err := read(source)
	if err != nil {
		return nil, err
	}
	return newFile(root, source)
}

func whole(f *input.File) *io.SectionReader { return io.NewSectionReader(f, 0, int64(f.Size)) }

// readLegacy reads the format of PyTorch before 1.6. That is five pickles (a magic number, a version, facts about the
// machine, the object, and the keys of the storages) and then each storage, little-endian, after its length in 8 bytes.
func readLegacy(f *input.File) (any, error) {
	u := newUnpickler(whole(f))
	var parts [5]any
	for i := range parts {
		if parts[i], _ = u.load(); u.err != nil {
			return nil, u.err
		}
	}
	u.require(parts[1] == int64(1001), "its version is not 1001")
	at := u.offset
	for _, key := range u.sequence(parts[4]) {
		s := u.storages[as[string](u, key)]
		if u.require(s != nil, "it lists a storage that nothing uses"); u.err != nil {
			break
		}
		start := at + 8
		if s.size > f.Size-start {
			return nil, input.Truncated("a storage takes %d bytes and only %d are there", s.size, max(f.Size-start, 0))
		}
		length, err := f.Bytes(at, 8)
		if err != nil {
			return nil, err
		}
		if n := binary.LittleEndian.Uint64(length); n != uint64(s.size/s.element.size) {
			return nil, fmt.Errorf("corrupt: the storage at byte %d has %d elements, and its tensors say %d", at, n, s.size/s.element.size)
		}
		s.open, at = func() (*input.File, int, error) { return f, start, nil }, start+s.size
	}
	for _, s := range u.storages {
		u.require(s.open != nil, "a storage has no data")
	}
	return parts[3], u.err
}

// readZipped reads a zip archive with one folder, in which data.pkl is the object and data/KEY each storage.
func readZipped(f *input.File) (any, error) {
	archive, err := zip.NewReader(whole(f), int64(f.Size))
	if errors.Is(err, zip.ErrFormat) {
		return nil, input.Truncated("the list of members that ends a zip archive is missing or corrupt")
	}
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // No name is ever used as a path.
		return nil, input.Damaged(err)
	}
	i := slices.IndexFunc(archive.File, func(m *zip.File) bool { return path.Base(m.Name) == "data.pkl" })
	if i < 0 {
		return nil, errors.New("not a file of torch.save: it is a zip archive with no data.pkl")
	}
	members := map[string]*zip.File{}
	for _, m := range archive.File {
		if name, ok := strings.CutPrefix(m.Name, strings.TrimSuffix(archive.File[i].Name, "data.pkl")); ok {
			members[name] = m
		}
	}
	pickle, err := readMember(f, archive.File[i], maxPickle)
	if err != nil {
		return nil, err
	}
	order := []byte("little")
	if m := members["byteorder"]; m != nil {
		if order, err = readMember(f, m, len(order)); err != nil {
			return nil, err
		}
	}
	u := newUnpickler(bytes.NewReader(pickle))
	root, err := u.load()
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(u.storages)) {
		s, m := u.storages[key], members["data/"+key]
		if m == nil || m.UncompressedSize64 < uint64(s.size) {
			return nil, fmt.Errorf("corrupt: the archive lacks the %d bytes of the storage %.40q", s.size, key)
		}
		s.bigEndian = string(order) == "big"
		if s.open, err = opener(f, m); err != nil {
			return nil, err
		}
	}
	return root, nil
}

func readMember(f *input.File, m *zip.File, limit int) ([]byte, error) {
	if m.UncompressedSize64 > uint64(limit) {
		return nil, fmt.Errorf("the member %.60q has %d bytes, and the limit is %d", m.Name, m.UncompressedSize64, limit)
	}
	open, err := opener(f, m)
	if err != nil {
		return nil, err
	}
	in, start, err := open()
	if err != nil {
		return nil, err
	}
	return in.Bytes(start, int(m.UncompressedSize64))
}

// opener returns the [storage.open] of a member, which tests its checksum.
func opener(f *input.File, m *zip.File) (func() (*input.File, int, error), error) {
	if m.Method != zip.Store { // torch.save never compresses, but its files load after an archiver has.
		return func() (*input.File, int, error) { return inflate(m) }, nil
	}
	start, err := m.DataOffset()
	if err != nil {
		return nil, input.Damaged(err)
	}
	if left := max(int64(f.Size)-start, 0); m.UncompressedSize64 > uint64(left) {
		return nil, input.Truncated("the member %.60q takes %d bytes and only %d are there", m.Name, m.UncompressedSize64, left)
	}
	verify := sync.OnceValue(func() error {
		if m.CRC32 == 0 { // PyTorch has an option to leave it out.
			return nil
		}
		hash := crc32.NewIEEE()
		_, err := io.Copy(hash, io.NewSectionReader(f, start, int64(m.UncompressedSize64)))
		if err == nil && hash.Sum32() != m.CRC32 {
			return fmt.Errorf("corrupt: the member %.60q fails its checksum", m.Name)
		}
		return err
	})
	return func() (*input.File, int, error) { return f, int(start), verify() }, nil
}

func inflate(m *zip.File) (*input.File, int, error) {
	r, err := m.Open()
	if err != nil {
		return nil, 0, input.Damaged(err)
	}
	defer r.Close()
	s := input.NewStream(input.Decompressor{R: r})
	data, err := s.Next(int(min(m.UncompressedSize64, math.MaxInt)), fmt.Sprintf("the member %.60q", m.Name))
	if err == nil {
		err = s.End()
	}
	return input.InMemory(data), 0, err
}
