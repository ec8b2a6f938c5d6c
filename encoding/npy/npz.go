package npy

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/files/input"
)

// An Archive is an npz file, whose arrays are read when asked for. Goroutines may share one.
type Archive struct {
	path    string    // empty if the caller owns the source
	file    io.Closer // which then does nothing
	names   []string
	members map[string]*zip.File
}

// OpenArchive opens an npz file, compressed or not.
func OpenArchive(path string) (*Archive, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	var z *Archive
	if err == nil {
		z, err = NewArchive(f, info.Size())
	}
	if err != nil {
		f.Close()
		return nil, input.Named(path, err)
	}
	z.path, z.file = path, f
	return z, nil
}

// NewArchive opens the npz file that is the size bytes of r.
func NewArchive(r io.ReaderAt, size int64) (*Archive, error) {
	head, err := io.ReadAll(io.NewSectionReader(r, 0, min(size, input.HeadSize)))
	if err != nil {
		return nil, err
	}
	if input.Sniff(head) != input.Zip {
		return nil, input.Mistaken(head, "an npz file")
	}
	files, err := zip.NewReader(r, size)
	if errors.Is(err, zip.ErrFormat) {
		return nil, input.Truncated("the list of members that ends a zip archive is missing or corrupt")
	}
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // no name is ever used as a path
		return nil, input.Damaged(err)
	}
	z := &Archive{file: io.NopCloser(nil), members: map[string]*zip.File{}}
	for _, f := range files.File {
		if f.FileInfo().IsDir() || strings.HasPrefix(f.Name, "__MACOSX/") {
			continue
		}
		name := strings.TrimSuffix(f.Name, ".npy")
		if z.members[name] != nil {
			return nil, fmt.Errorf("corrupt: two members are named %q", name)
		}
		z.names, z.members[name] = append(z.names, name), f
	}
	return z, nil
}

// Names returns the names of the members, in the order of the file.
func (z *Archive) Names() []string { return slices.Clone(z.names) }

// Array reads a member. The error matches [fs.ErrNotExist] if there is none of that name, and
// [errors.ErrUnsupported] if it holds something other than real numbers, such as strings.
func (z *Archive) Array(name string) (array.Array, error) {
	a, err := z.read(name)
	if err != nil {
		return array.Array{}, input.Named(z.path, fmt.Errorf("member %q: %w", name, err))
	}
	return a, nil
}

func (z *Archive) read(name string) (array.Array, error) {
	f := z.members[name]
	if f == nil {
		return array.Array{}, fs.ErrNotExist
	}
	r, err := f.Open()
	if err != nil {
		return array.Array{}, input.Damaged(err)
	}
	defer r.Close()
	return readAll(input.NewStream(input.Decompressor{R: r}))
}

// Close closes the file that [OpenArchive] opened. Arrays already read stay valid.
func (z *Archive) Close() error { return z.file.Close() }

// An Option changes how an archive is written.
type Option func(*settings)

type settings struct{ method uint16 }

// Compressed deflates the members, as numpy.savez_compressed does.
func Compressed() Option { return func(s *settings) { s.method = zip.Deflate } }

// WriteArchiveFile writes an npz file, atomically: a failure leaves what was at path.
func WriteArchiveFile(path string, arrays map[string]array.Array, options ...Option) error {
	return atomicfile.Write(path, func(w io.Writer) error { return WriteArchive(w, arrays, options...) })
}

// WriteArchive writes arrays in the order of their names, as numpy.savez does.
func WriteArchive(w io.Writer, arrays map[string]array.Array, options ...Option) error {
	s := settings{method: zip.Store}
	for _, option := range options {
		option(&s)
	}
	z := zip.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		if !utf8.ValidString(name) || strings.Contains(name, "\x00") {
			return fmt.Errorf("the name %q is not text that NumPy can read", name)
		}
		member, err := z.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: s.method})
		if err == nil {
			err = Write(member, arrays[name])
		}
		if err != nil {
			return fmt.Errorf("member %q: %w", name, err)
		}
	}
	return z.Close()
}
