package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/terminal/plain"
)

// A summary is what inspect says of an array. The statistics are of its finite values.
type summary struct {
	Name  string `json:"name"`
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	Head  []any  `json:"head"`
	Min   any    `json:"min"`
	Max   any    `json:"max"`
	Mean  any    `json:"mean"`
	Std   any    `json:"std"`
	NaN   int    `json:"nan"`
	Inf   int    `json:"inf"`
}

func summarise(name string, a array.Array) summary {
	s := summary{Name: name, DType: a.DType.String(), Shape: append([]int{}, a.Shape...), Head: []any{}}
	for i := range min(a.Len(), 8) {
		s.Head = append(s.Head, spelled(a.At(i)))
	}
	var least, most int // indices, so that large integers stay exact
	low, high := math.Inf(1), math.Inf(-1)
	for i := range a.Len() {
		switch x := a.Float(i); {
		case math.IsNaN(x):
			s.NaN++
		case math.IsInf(x, 0):
			s.Inf++
		default:
			if x < low {
				low, least = x, i
			}
			if x > high {
				high, most = x, i
			}
		}
	}
	if low <= high {
		mean, std := moments(a, max(-low, high))
		s.Min, s.Max, s.Mean, s.Std = a.At(least), a.At(most), spelled(mean), spelled(std)
	}
	return s
}

// moments returns the mean and the standard deviation of the finite values, by Welford's method. They are
// scaled by about the largest magnitude, so that their squares neither overflow nor vanish.
func moments(a array.Array, largest float64) (mean, std float64) {
	_, exponent := math.Frexp(largest)
	scale := math.Ldexp(1, -max(exponent, -1000))
	var n, squares float64
	for i := range a.Len() {
		if x := a.Float(i) * scale; math.Abs(x) <= 1 {
			n++
			step := x - mean
			mean += step / n
			squares += step * (x - mean)
		}
	}
	return mean / scale, math.Sqrt(squares/n) / scale
}

// spelled returns v, or its name if it is a number that JSON lacks.
func spelled(v any) any {
	switch x, _ := v.(float64); {
	case math.IsNaN(x):
		return "NaN"
	case math.IsInf(x, 1):
		return "Infinity"
	case math.IsInf(x, -1):
		return "-Infinity"
	}
	return v
}

const summaryColumns = "name\tdtype\tshape\tmin\tmax\tmean\tstd\tnan\tinf\thead"

// row returns s as a line under summaryColumns.
func (s summary) row() string {
	short := func(values ...any) (cells []string) {
		for _, v := range values {
			switch v.(type) {
			case nil:
				cells = append(cells, "-")
			case float64:
				cells = append(cells, fmt.Sprintf("%.5g", v))
			default:
				cells = append(cells, fmt.Sprint(v))
			}
		}
		return cells
	}
	cells := short(plain.Name(s.Name), s.DType, s.Shape, s.Min, s.Max, s.Mean, s.Std, s.NaN, s.Inf, strings.Join(short(s.Head...), " "))
	return strings.Join(cells, "\t")
}
