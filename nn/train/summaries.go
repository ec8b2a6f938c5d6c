package train

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/png"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// More field numbers from summary.proto, and those of histogram.proto.
const (
	valueImage     = 4
	valueHistogram = 5

	imageHeight, imageWidth, imageEncoded = 1, 2, 4

	histogramMin, histogramMax, histogramCount = 1, 2, 3
	histogramSum, histogramSquares             = 4, 5
	histogramLimits, histogramBuckets          = 6, 7
)

// Histogram evaluates x and records how its finite elements are distributed, in 256 buckets of one width.
// It is an error if there are none.
func (w *EventWriter) Histogram(tag string, step int, x ops.Value) error {
	const buckets = 256
	t := x.Tensor()
	if !t.DType().IsFloat() {
		t = t.Cast(ops.F64)
	}
	values, err := ops.ToSlice[float64](t)
	if err != nil {
		return err
	}
	if values = slices.DeleteFunc(values, func(v float64) bool { return math.IsNaN(v - v) }); len(values) == 0 {
		return fmt.Errorf("the histogram %q has no finite element", tag)
	}
	lo, hi := slices.Min(values), slices.Max(values)
	width := hi/buckets - lo/buckets
	limits := make([]float64, buckets) // the right edges
	for i := range limits {
		limits[i] = hi - float64(buckets-1-i)*width
	}
	counts, sum, squares := make([]float64, buckets), 0.0, 0.0
	for _, v := range values {
		i, _ := slices.BinarySearch(limits, v)
		counts[i]++
		sum, squares = sum+v, squares+v*v
	}
	m := message{}.double(histogramMin, lo).double(histogramMax, hi).double(histogramCount, float64(len(values))).
		double(histogramSum, sum).double(histogramSquares, squares).doubles(histogramLimits, limits).doubles(histogramBuckets, counts)
	return w.summarise(step, tagged(tag).bytes(valueHistogram, m))
}

// Image records a picture, such as one that data.ToImage makes of a tensor or of a data.Grid.
func (w *EventWriter) Image(tag string, step int, picture image.Image) error {
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		return err
	}
	size := picture.Bounds().Size()
	m := message{}.varint(imageHeight, uint64(size.Y)).varint(imageWidth, uint64(size.X)).bytes(imageEncoded, encoded.Bytes())
	return w.summarise(step, tagged(tag).bytes(valueImage, m))
}

// tagged starts a value of a summary.
func tagged(tag string) message {
	return message{}.bytes(valueTag, []byte(strings.ToValidUTF8(tag, "\ufffd")))
}

func (w *EventWriter) summarise(step int, value message) error {
	return w.write(step, eventSummary, message{}.bytes(summaryValue, value))
}

func (m message) doubles(field byte, values []float64) message {
	packed, _ := binary.Append(nil, binary.LittleEndian, values) // It fails only for a type of no fixed size.
	return m.bytes(field, packed)
}
