package main

import (
	"bytes"
	"fmt"
	"image/png"
	"os/exec"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

// The pictures are photographs that the model was not trained on, made dark on white and larger.
func TestClassifiesPhotographs(t *testing.T) {
	_, testSet, err := data.FashionMNIST(testenv.FashionMNIST(t))
	testenv.Must(t, err)
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	var paths, wants []string
	for batch, err := range data.NewLoader(dev, data.Slice(testSet, 0, 50), 1).Epoch(t.Context()) {
		testenv.Must(t, err)
		img, err := data.ToImage(batch.X.RSub(1).Interpolate(ops.Nearest, 84, 84).Squeeze(0))
		testenv.Must(t, err)
		var file bytes.Buffer
		testenv.Must(t, png.Encode(&file, img))
		label, err := batch.Y.Item()
		testenv.Must(t, err)
		paths = append(paths, testenv.File(t, "picture.png", file.Bytes()))
		wants = append(wants, fmt.Sprintf("%q: %s\n", paths[len(paths)-1], classes[int(label)]))
	}
	var out strings.Builder
	testenv.Must(t, run(t.Context(), &out, paths))
	right := 0
	for _, want := range wants {
		right += strings.Count(out.String(), want)
	}
	if right < 35 {
		t.Errorf("%d of 50 are right:\n%s", right, &out)
	}
}

// It is purego, and cgo, that would make the binary dynamic.
func TestIsStatic(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	if testenv.Must(t, err); bytes.Contains(out, []byte("purego")) || bytes.Contains(out, []byte("\nnet\n")) {
		t.Errorf("it imports\n%s", out)
	}
}
