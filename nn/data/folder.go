package data

import (
	"errors"
	"fmt"
	"image"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/internal/option"
)

var imageExtensions = []string{".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}

// ImageFolder returns the pictures under dir, which has a folder for each class, numbered in the
// order of their names or as [WithClasses] says. Pictures are told by their extension, at any depth, and are decoded when
// they are read. Symbolic links are followed, and hidden files and folders are passed over. Pictures
// of different sizes need [Resize] or [WithPixels].
func ImageFolder(dir string, options ...ImageOption) (*Images, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	// macOS stores accents apart from their letters, which would change the order.
	slices.SortFunc(entries, func(a, b fs.DirEntry) int {
		return strings.Compare(norm.NFC.String(a.Name()), norm.NFC.String(b.Name()))
	})
	s := option.Apply(imageSettings{}, options)
	if s.pixels == nil {
		s.pixels = func(img image.Image) (array.Array, error) { return Pixels(img, options...), nil }
	} else if s.gray || s.width > 0 {
		return nil, errors.New("data.ImageFolder: WithPixels takes the place of Gray and Resize, so give only one")
	}
	var classes, paths []string
	for _, name := range s.classes {
		classes = append(classes, norm.NFC.String(name))
	}
	var labels []int
	for _, e := range entries {
		folder := filepath.Join(dir, e.Name())
		if info, err := os.Stat(folder); hidden(e.Name()) || err == nil && !info.IsDir() {
			continue
		}
		if paths, err = appendPictures(paths, folder, nil); err != nil {
			return nil, err
		}
		name, label := norm.NFC.String(e.Name()), len(classes)
		if len(s.classes) == 0 { // An empty folder keeps its number, so that a test set's labels match the training set's.
			classes = append(classes, name)
		} else if label = slices.Index(classes, name); label < 0 {
			return nil, fmt.Errorf("%s has the folder %q, which is not one of the classes %.40q", dir, name, classes[:min(len(classes), 50)])
		}
		labels = append(labels, slices.Repeat([]int{label}, len(paths)-len(labels))...)
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no pictures (%s) in folders named for their classes", dir, strings.Join(imageExtensions, " "))
	}
	set := &pictures{paths, array.FromSlice(labels), s.pixels}
	set.labels.Classes = slices.Clone(classes)
	return &Images{set, classes}, nil
}

// pictures is a data set of files.
type pictures struct {
	paths  []string
	labels array.Array
	pixels func(image.Image) (array.Array, error)
}

func (p *pictures) Len() int { return len(p.paths) }

func (p *pictures) Example(i int) (Example, error) {
	img, err := ReadImage(p.paths[i])
	if err != nil {
		return Example{}, err
	}
	x, err := p.pixels(img)
	return Example{X: x, Y: row(p.labels, i), Pixels: true}, input.Named(p.paths[i], err)
}

// appendPictures appends the paths of the pictures at any depth in dir, which lies in the folders above.
func appendPictures(paths []string, dir string, above []fs.FileInfo) ([]string, error) {
	self, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(above, func(info fs.FileInfo) bool { return os.SameFile(info, self) }) {
		return nil, fmt.Errorf("%s is a link to a folder that it lies in", plain.Text(dir))
	}
	entries, err := os.ReadDir(dir)
	for i := 0; err == nil && i < len(entries); i++ {
		switch e, path := entries[i], filepath.Join(dir, entries[i].Name()); {
		case hidden(e.Name()):
		case isFolder(e, path):
			paths, err = appendPictures(paths, path, append(above, self))
		case slices.Contains(imageExtensions, strings.ToLower(filepath.Ext(path))):
			paths = append(paths, path)
		}
	}
	return paths, plain.Error(err)
}

func isFolder(e fs.DirEntry, path string) bool {
	if e.Type()&fs.ModeSymlink == 0 {
		return e.IsDir()
	}
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func hidden(name string) bool { return strings.HasPrefix(name, ".") || name == "__MACOSX" }
