package data

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
)

const (
	cifarArchive = "cifar-10-binary.tar.gz"
	cifarRecord  = 1 + 3*32*32 // a label, then the red, green and blue planes
	cifarMaxFile = 10_000 * cifarRecord
)

var (
	cifarFiles   = []string{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin", "test_batch.bin"}
	cifarClasses = []string{"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"}
)

// CIFAR10 reads Alex Krizhevsky's colour pictures, 3×32×32 each, from the binary version in dir:
// cifar-10-binary.tar.gz, the folder that it unpacks to, or the files of that folder.
func CIFAR10(dir string) (train, test *Images, err error) {
	files, err := readCIFARFiles(dir)
	if err != nil {
		return nil, nil, err
	}
	if train, err = cifarImages(files[:5], dir); err != nil {
		return nil, nil, err
	}
	if test, err = cifarImages(files[5:], dir); err != nil {
		return nil, nil, err
	}
	return train, test, nil
}

// readCIFARFiles returns the contents of cifarFiles.
func readCIFARFiles(dir string) ([][]byte, error) {
	var files [][]byte
	for _, name := range cifarFiles {
		found := firstFile(dir, []string{".", "cifar-10-batches-bin"}, name)
		if found == "" {
			if archive := firstFile(dir, []string{"."}, cifarArchive, "cifar-10-binary.tar"); archive != "" {
				return input.ReadFile(archive, readCIFARArchive)
			}
			hint := ""
			if firstFile(dir, []string{".", "cifar-10-batches-py"}, "test_batch", "cifar-10-python.tar.gz") != "" {
				hint = "the Python version there is a pickle, which is never read; "
			}
			return nil, fmt.Errorf("%s in %s: %w; %sdownload.CIFAR10 fetches it", name, dir, fs.ErrNotExist, hint)
		}
		data, err := input.ReadFile(found, func(s *input.Stream, _ []byte) ([]byte, error) { return readCIFARRecords(s) })
		if err != nil {
			return nil, err
		}
		files = append(files, data)
	}
	return files, nil
}

func readCIFARArchive(s *input.Stream, head []byte) ([][]byte, error) {
	if input.Sniff(head) != input.Unknown {
		return nil, input.Mistaken(head, "a tar archive")
	}
	files := make([][]byte, len(cifarFiles))
	for archive := tar.NewReader(s); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, input.Damaged(err)
		}
		if i := slices.Index(cifarFiles, path.Base(h.Name)); i >= 0 {
			if files[i], err = readCIFARRecords(input.Decompressor{R: archive}); err != nil {
				return nil, fmt.Errorf("%s: %w", cifarFiles[i], err)
			}
		}
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(s, 1<<20)); err != nil { // on to gzip's checksum
		return nil, err
	}
	if i := slices.IndexFunc(files, func(f []byte) bool { return f == nil }); i >= 0 {
		return nil, fmt.Errorf("the archive has no %s", cifarFiles[i])
	}
	return files, nil
}

func readCIFARRecords(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, cifarMaxFile+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0 || int(data[0]) >= len(cifarClasses):
		return nil, input.Mistaken(data, "a batch of CIFAR-10")
	case len(data) > cifarMaxFile:
		return nil, errors.New("not a batch of CIFAR-10: it has more than 10,000 pictures")
	case len(data)%cifarRecord != 0:
		return nil, input.Truncated("the last picture has %d of its %d bytes", len(data)%cifarRecord, cifarRecord)
	}
	return data, nil
}

func cifarImages(files [][]byte, source string) (*Images, error) {
	n := 0
	for _, f := range files {
		n += len(f) / cifarRecord
	}
	pixels := array.Array{DType: array.U8, Shape: []int{n, 3, 32, 32}, Data: make([]byte, 0, n*(cifarRecord-1))}
	labels := array.Array{DType: array.U8, Shape: []int{n}}
	for _, f := range files {
		for record := range slices.Chunk(f, cifarRecord) {
			labels.Data, pixels.Data = append(labels.Data, record[0]), append(pixels.Data, record[1:]...)
		}
	}
	return newImages(pixels, labels, cifarClasses, source)
}
