package data

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/idx"
)

// Images is a data set of labelled pictures. In a batch, X is F32 from 0 to 1 with the shape
// [N, channels, height, width], and Y is I64 [N].
type Images struct {
	Dataset
	Classes []string // by label
}

// newImages makes a data set of U8 pixels and labels, which came from source.
func newImages(pixels, labels array.Array, classes []string, source string) (*Images, error) {
	if i := slices.IndexFunc(labels.Data, func(label byte) bool { return int(label) >= len(classes) }); i >= 0 {
		return nil, fmt.Errorf("%s: corrupt: example %d has the label %d, and there are %d classes", source, i, labels.Data[i], len(classes))
	}
	labels, err := labels.Convert(array.I64)
	if err != nil {
		return nil, err
	}
	labels.Classes = classes
	return &Images{&rows{x: pixels, y: labels, pixels: true}, slices.Clone(classes)}, nil
}

// MNIST reads the handwritten digits of LeCun, Cortes and Burges, 1×28×28 each, from the four IDX
// files, gzipped or not, in dir or in the folder that torchvision makes under it.
func MNIST(dir string) (train, test *Images, err error) {
	return readMNIST(dir, "MNIST", strings.Split("0123456789", ""))
}

// FashionMNIST is [MNIST] for Zalando Research's pictures of clothes.
func FashionMNIST(dir string) (train, test *Images, err error) {
	return readMNIST(dir, "FashionMNIST", []string{
		"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
	})
}

func readMNIST(dir, name string, classes []string) (train, test *Images, err error) {
	read := func(part string) (*Images, error) {
		pixels, pixelsPath, err := readIDX(dir, name, part+"-images", 3)
		if err != nil {
			return nil, err
		}
		labels, labelsPath, err := readIDX(dir, name, part+"-labels", 1)
		if err != nil {
			return nil, err
		}
		if pixels.Shape[0] != labels.Shape[0] {
			return nil, fmt.Errorf("%s has %d images, but %s has %d labels", pixelsPath, pixels.Shape[0], labelsPath, labels.Shape[0])
		}
		pixels.Shape = slices.Insert(pixels.Shape, 1, 1)
		return newImages(pixels, labels, classes, labelsPath)
	}
	if train, err = read("train"); err != nil {
		return nil, nil, err
	}
	if test, err = read("t10k"); err != nil {
		return nil, nil, err
	}
	return train, test, nil
}

// readIDX finds and reads a file such as train-images-idx3-ubyte.gz.
func readIDX(dir, set, stem string, rank int) (array.Array, string, error) {
	usual := fmt.Sprintf("%s-idx%d-ubyte", stem, rank)
	dotted := strings.Replace(usual, "-idx", ".idx", 1) // the name inside the original archives
	path := firstFile(dir, []string{".", "raw", filepath.Join(set, "raw")}, usual, usual+".gz", dotted, dotted+".gz")
	if path == "" {
		return array.Array{}, "", fmt.Errorf("%s.gz in %s: %w; download.%s fetches it", usual, dir, fs.ErrNotExist, set)
	}
	a, err := idx.ReadFile(path)
	if err == nil && (a.DType != array.U8 || len(a.Shape) != rank) {
		err = fmt.Errorf("%s: holds %v, not u8 with %d axes", path, a, rank)
	}
	return a, path, err
}

// firstFile returns the path of the first of names that is a file in one of dir's folders, or "".
func firstFile(dir string, folders []string, names ...string) string {
	for _, folder := range folders {
		for _, name := range names {
			path := filepath.Join(dir, folder, name)
			if info, err := os.Stat(path); err == nil && !info.IsDir() {
				return path
			}
		}
	}
	return ""
}
