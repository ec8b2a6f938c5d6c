package train_test

import (
	"image"
	"math"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/oracle"
	"github.com/weft-ml/weft/nn/train"
	"github.com/weft-ml/weft/ops"
)

func TestTensorBoardReadsHistogramsAndPictures(t *testing.T) {
	dev, dir := oracle.RNG(t).Device(), t.TempDir()
	w, err := train.NewEventWriter(dir)
	testenv.Must(t, err)
	testenv.Must(t, w.Histogram("w", 3, ops.FromSlice(dev, []float64{-128, 0.5, 1, math.NaN(), 128})))
	testenv.Must(t, w.Histogram("w", 4, ops.Full(dev, ops.I32, 2, 5)))
	if w.Histogram("w", 5, ops.Full(dev, ops.F32, math.Inf(1))) == nil {
		t.Error("a histogram of an infinity is no error")
	}
	testenv.Must(t, w.Image("x", 6, image.NewGray(image.Rect(1, 1, 4, 3))))
	testenv.Must(t, w.Close())
	got := testenv.Python(t, `
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1], {"histograms": 0}).Reload()
for e in events.Histograms("w"):
    h = e.histogram_value
    print(e.step, h.min, h.max, h.num, h.sum, h.sum_squares, [b for b in zip(h.bucket_limit, h.bucket) if b[1]])
for e in events.Images("x"):
    print(e.step, e.height, e.width, e.encoded_image_string[1:4])
`, dir)
	const want = `3 -128.0 128.0 4.0 1.5 32769.25 [(-127.0, 1.0), (1.0, 2.0), (128.0, 1.0)]
4 2.0 2.0 5.0 10.0 20.0 [(2.0, 5.0)]
6 2 3 b'PNG'
`
	if got != want {
		t.Errorf("TensorBoard read\n%s", got)
	}
}
