package curve_test

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/nn/train/curve"
)

const metric = "<loss> & $x$"

var history = []train.Epoch{
	{Step: 10, Train: train.Scores{metric: 2}, Validation: train.Scores{metric: 1.5}},
	{Step: 20, Train: train.Scores{metric: 1}, Validation: train.Scores{metric: math.NaN()}},
}

func TestPNGShowsEachLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loss.PNG")
	testenv.Must(t, curve.Save(path, curve.Of(history, metric)))
	img, err := data.ReadImage(path)
	testenv.Must(t, err)
	var red, blue int
	for y := img.Bounds().Dy() / 4; y < img.Bounds().Dy(); y++ { // below the legend
		for x := range img.Bounds().Dx() {
			switch r, _, b, _ := img.At(x, y).RGBA(); {
			case r > 2*b:
				red++
			case b > 2*r:
				blue++
			}
		}
	}
	if red < 500 || blue < 10 || blue > 100 {
		t.Errorf("%d red pixels for a line and %d blue for a dot", red, blue)
	}
}

func TestNamesStayTextInSVG(t *testing.T) {
	path := filepath.Join(t.TempDir(), "loss.svg")
	odd := curve.Line{Name: "a\x1b[31mb\xff\uffff", Steps: []int{1}, Values: []float64{1}}
	testenv.Must(t, curve.Save(path, append(curve.Of(history, metric), odd)))
	file, err := os.ReadFile(path)
	testenv.Must(t, err)
	var svg struct {
		Texts []string `xml:"g>text"`
	}
	testenv.Must(t, xml.Unmarshal(file, &svg))
	if !slices.Contains(svg.Texts, "validation "+metric) || !slices.Contains(svg.Texts, `a\x1b[31mb\xff\uffff`) {
		t.Errorf("the texts are %q", svg.Texts)
	}
}

func TestErrors(t *testing.T) {
	dir := t.TempDir()
	testenv.WantError(t, curve.Save(filepath.Join(dir, "a.txt"), curve.Of(history, metric)), "extension")
	testenv.WantError(t, curve.Save(filepath.Join(dir, "a.png"), curve.Of(history, "absent")), "finite value")
	testenv.WantError(t, curve.Save(filepath.Join(dir, "a.png"), []curve.Line{{Steps: []int{1}}}), "1 steps and 0 values")
}
