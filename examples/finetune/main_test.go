package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// The pictures have many sizes, and their class is their colour. The second run starts from what the first saved.
func TestLearnsColours(t *testing.T) {
	dir := t.TempDir()
	for i := range 45 {
		img := image.NewNRGBA(image.Rect(0, 0, 20+i, 60-i))
		pixel := []byte{byte(2 * i), byte(2 * i), byte(2 * i), 255}
		pixel[i%3] = 230
		img.Pix = bytes.Repeat(pixel, len(img.Pix)/4)
		var file bytes.Buffer
		testenv.Must(t, png.Encode(&file, img))
		folder := filepath.Join(dir, []string{"red", "green", "blue"}[i%3])
		testenv.Must(t, os.MkdirAll(folder, 0o777))
		testenv.Must(t, os.WriteFile(filepath.Join(folder, fmt.Sprint(i, ".png")), file.Bytes(), 0o666))
	}
	c := config{device: "cpu", model: "../../nn/vision/testdata/resnet", dir: dir, out: t.TempDir(), epochs: 8, batch: 9, rate: 0.003}
	c.pictures = []string{filepath.Join(dir, "green", "1.png")}
	for range 2 {
		var out strings.Builder
		testenv.Must(t, run(t.Context(), c, &out))
		if got := out.String(); !strings.Contains(got, "accuracy 1") || !strings.Contains(got, `is "green"`) {
			t.Errorf("got %s", got)
		}
		c.model = c.out
	}
}
