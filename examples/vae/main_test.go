package main

import (
	"path/filepath"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
)

func TestDrawsSomethingBrightOnBlack(t *testing.T) {
	_, pictures, err := data.FashionMNIST(testenv.FashionMNIST(t))
	testenv.Must(t, err)
	out := filepath.Join(t.TempDir(), "samples.png")
	testenv.Must(t, run(t.Context(), "auto", pictures, 1, out))
	sheet, err := data.ReadImage(out)
	testenv.Must(t, err)
	const pitch = 28 + 2
	var corners, centres uint32
	for i := range 64 {
		x, y := 2+i%8*pitch, 2+i/8*pitch
		corner, _, _, _ := sheet.At(x+1, y+1).RGBA()
		centre, _, _, _ := sheet.At(x+14, y+14).RGBA()
		corners, centres = corners+corner, centres+centre
	}
	if size := sheet.Bounds().Size(); size.X != 8*pitch+2 || size.Y != size.X || centres < 4*corners {
		t.Errorf("a sheet of %v, whose pictures' corners add up to %d and centres to %d", size, corners, centres)
	}
}
