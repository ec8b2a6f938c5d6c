// Package curve draws loss curves. It is the only package of Weft that imports gonum/plot, so a
// program that draws nothing does not link that and its fonts.
package curve

import (
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/weft-ml/weft/internal/files/atomicfile"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/nn/train"
)

// A Line is the values that something had at some steps.
type Line struct {
	Name   string
	Steps  []int
	Values []float64
}

// Add appends a point.
func (l *Line) Add(step int, value float64) {
	l.Steps, l.Values = append(l.Steps, step), append(l.Values, value)
}

// Of returns the training and validation lines of a metric in what [train.Fit] returned.
func Of(history []train.Epoch, metric string) []Line {
	lines := []Line{{Name: "train " + metric}, {Name: "validation " + metric}}
	for _, e := range history {
		for i, scores := range []train.Scores{e.Train, e.Validation} {
			if value, ok := scores[metric]; ok {
				lines[i].Add(e.Step, value)
			}
		}
	}
	return slices.DeleteFunc(lines, func(l Line) bool { return l.Steps == nil })
}

// Save draws lines to a file, whose extension gives the format: png, jpg, svg or pdf. Values that
// are not finite are left out.
func Save(path string, lines []Line) error {
	return atomicfile.Write(path, func(w io.Writer) error {
		format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
		if !slices.Contains([]string{"png", "jpg", "jpeg", "svg", "pdf"}, format) {
			return fmt.Errorf("the extension %q is not png, jpg, svg or pdf", format)
		}
		p, err := chart(lines)
		if err != nil {
			return err
		}
		picture, err := p.WriterTo(8*vg.Inch, 5*vg.Inch, format)
		if err == nil {
			_, err = picture.WriteTo(w)
		}
		return err
	})
}

func chart(lines []Line) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text, p.Legend.Top = "step", true
	p.Add(plotter.NewGrid())
	total := 0
	for i, l := range lines {
		if len(l.Steps) != len(l.Values) {
			return nil, fmt.Errorf("the line %q has %d steps and %d values", l.Name, len(l.Steps), len(l.Values))
		}
		var points plotter.XYs
		for k, y := range l.Values {
			if !math.IsNaN(y) && !math.IsInf(y, 0) {
				points = append(points, plotter.XY{X: float64(l.Steps[k]), Y: y})
			}
		}
		line, dots, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = plotutil.DarkColors[(2*i)%len(plotutil.DarkColors)], vg.Points(1.5)
		p.Add(line)
		p.Legend.Add(plain.Text(l.Name), line)
		if len(points) <= 50 { // so that a single epoch shows
			dots.Color, dots.Shape = line.Color, draw.CircleGlyph{}
			p.Add(dots)
		}
		total += len(points)
	}
	if total == 0 {
		return nil, fmt.Errorf("none of the %d lines has a finite value to draw", len(lines))
	}
	return p, nil
}
