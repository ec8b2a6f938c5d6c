package data_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/png"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
)

// folder writes files, with the changes, and returns where. An empty change leaves the file out.
func folder(t *testing.T, files map[string]string, changes ...string) string {
	t.Helper()
	dir := t.TempDir()
	files = maps.Clone(files)
	for change := range slices.Chunk(changes, 2) {
		if files[change[0]] = change[1]; change[1] == "" {
			delete(files, change[0])
		}
	}
	for name, contents := range files {
		path := filepath.Join(dir, name)
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		testenv.Must(t, os.WriteFile(path, []byte(contents), 0o666))
	}
	return dir
}

func example(t *testing.T, d data.Dataset, i int) data.Example {
	t.Helper()
	e, err := d.Example(i)
	testenv.Must(t, err)
	return e
}

const lfsPointer = "version https://git-lfs.github.com/spec/v1\n"

func TestMNIST(t *testing.T) {
	const images = "\x00\x00\x08\x03\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x02\x01\x02\x03\x04"
	const labels, labelsName = "\x00\x00\x08\x01\x00\x00\x00\x02\x07\x09", "MNIST/raw/t10k-labels-idx1-ubyte"
	files := map[string]string{
		"train-images.idx3-ubyte": images, "train-labels-idx1-ubyte.gz": labels,
		"raw/t10k-images-idx3-ubyte": images, labelsName: labels,
	}
	_, test, err := data.MNIST(folder(t, files))
	testenv.Must(t, err)
	if e := example(t, test, 1); show(e.X)+show(e.Y) != "u8[1 1 2][3 4]i64[][9]" || !e.Pixels {
		t.Errorf("got %s and %s", show(e.X), show(e.Y))
	}
	for contents, want := range map[string]string{
		"":                                     "download.MNIST",
		images:                                 "not u8 with 1 axes",
		labels[:9] + "\x0a":                    "label 10",
		"\x00\x00\x08\x01\x00\x00\x00\x01\x07": "has 1 labels",
	} {
		_, _, err := data.MNIST(folder(t, files, labelsName, contents))
		testenv.WantError(t, err, "t10k-labels", want)
	}
}

func TestFashionMNIST(t *testing.T) {
	train, test, err := data.FashionMNIST(testenv.FashionMNIST(t))
	testenv.Must(t, err)
	e := example(t, train, 0)
	if got := fmt.Sprint(train.Len(), test.Len(), e.X, train.Classes[int(e.Y.Float(0))]); got != "60000 10000 u8[1 28 28]Ankle boot" {
		t.Errorf("got %s", got)
	}
}

func TestCIFAR10(t *testing.T) {
	files := map[string]string{}
	var archive strings.Builder
	z := gzip.NewWriter(&archive)
	w := tar.NewWriter(z)
	for i, name := range strings.Fields("data_batch_1 data_batch_2 data_batch_3 data_batch_4 data_batch_5 test_batch") {
		name = "cifar-10-batches-bin/" + name + ".bin"
		files[name] = string(rune(i)) + strings.Repeat("r", 1024) + strings.Repeat("g", 1024) + strings.Repeat("b", 1024)
		testenv.Must(t, w.WriteHeader(&tar.Header{Name: name, Size: 3073}))
		fmt.Fprint(w, files[name])
	}
	testenv.Must(t, w.Close())
	testenv.Must(t, z.Close())
	const archiveName, lastName = "cifar-10-binary.tar.gz", "cifar-10-batches-bin/test_batch.bin"

	for _, dir := range []string{folder(t, files), folder(t, files, lastName, "", archiveName, archive.String())} {
		train, test, err := data.CIFAR10(dir)
		testenv.Must(t, err)
		e := example(t, train, 3)
		if got := fmt.Sprint(train.Len(), test.Len(), e.X, e.Y.At(0), string(e.X.Data[1023:1025])); got != "5 1 u8[3 32 32] 3rg" {
			t.Errorf("got %s", got)
		}
	}
	for want, changes := range map[string][]string{
		"last picture":    {lastName, files[lastName][:100]},
		"Git LFS pointer": {lastName, lfsPointer},
		"truncated":       {lastName, "", archiveName, archive.String()[:archive.Len()-4]},
		"pickle":          {lastName, "", "cifar-10-batches-py/test_batch", "\x80\x02"},
	} {
		_, _, err := data.CIFAR10(folder(t, files, changes...))
		testenv.WantError(t, err, want)
	}
}

// picture returns a PNG of one row of pixels.
func picture(t testing.TB, row ...color.Color) string {
	img := image.NewNRGBA(image.Rect(0, 0, len(row), 1))
	for x, c := range row {
		img.Set(x, 0, c)
	}
	var b bytes.Buffer
	testenv.Must(t, png.Encode(&b, img))
	return b.String()
}

var red = color.RGBA{R: 255, A: 255}

func TestImageFolder(t *testing.T) {
	three := picture(t, color.White, red, color.Transparent)
	dir := folder(t, map[string]string{
		"README.txt": "x", ".cache/a.png": three, "ant/notes.txt": "x",
		"cat/a.png": three, "cat/._a.png": "x", "cat/.old/a.png": three,
		"e\u0301lan/deep/B.JPG": three, "fox/a.png": three,
	})
	for want, options := range map[string][]data.ImageOption{
		"u8[3 1 3][255 255 0 255 0 0 255 0 0]": nil,
		"u8[1 1 3][255 76 0]":                  {data.Gray(), data.Resize(1, 3)},
		"u8[3 1 1][255 0 0]":                   {data.Resize(1, 1)},
	} {
		d, err := data.ImageFolder(dir, options...)
		testenv.Must(t, err)
		e := example(t, d, d.Len()-1)
		if got := fmt.Sprint(d.Len(), d.Classes, e.Y.At(0), show(e.X)); got != "3 [ant cat fox élan] 3"+want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	_, err := data.ImageFolder(filepath.Join(dir, "fox"))
	testenv.WantError(t, err, "no pictures")
}

func TestImageFolderFollowsLinks(t *testing.T) {
	dot := picture(t, red)
	dir, elsewhere := folder(t, map[string]string{"cat/a.png": dot}), folder(t, map[string]string{"b.png": dot})
	if err := os.Symlink(elsewhere, filepath.Join(dir, "cat", "Latin-1 \xe9")); err != nil {
		t.Skip(err)
	}
	d, err := data.ImageFolder(dir)
	if testenv.Must(t, err); d.Len() != 2 || show(example(t, d, 0).X) != "u8[3 1 1][255 0 0]" {
		t.Errorf("found %d pictures, want 2", d.Len())
	}
	testenv.Must(t, os.Symlink(dir, filepath.Join(elsewhere, "loop")))
	_, err = data.ImageFolder(dir)
	testenv.WantError(t, err, "a link to a folder that it lies in")
}

func TestBadPictures(t *testing.T) {
	good := picture(t, red)
	vast := []byte(good)
	copy(vast[16:], "\x00\x01\x00\x00\x00\x01\x00\x00")
	binary.BigEndian.PutUint32(vast[29:], crc32.ChecksumIEEE(vast[12:29]))
	for contents, want := range map[string]string{
		"": "empty", lfsPointer: "Git LFS pointer", good[:len(good)-20]: "truncated", string(vast): "limit",
	} {
		_, err := data.ReadImage(testenv.File(t, "bad.png", contents))
		testenv.WantError(t, err, "bad.png", want)
	}
}
