package train_test

import (
	"math"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/train"
)

// scalars returns what TensorBoard reads in dir.
func scalars(t *testing.T, dir string) string {
	return testenv.Python(t, `
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
for tag in sorted(events.Tags()["scalars"]):
    print(tag, [(e.step, e.value) for e in events.Scalars(tag)])
`, dir)
}

func TestTensorBoardReadsARestartedRun(t *testing.T) {
	dir := t.TempDir()
	for run, steps := range [][]int{{1, 200, 300}, {200, 1 << 40}} {
		w, err := train.NewEventWriter(dir)
		testenv.Must(t, err)
		testenv.Must(t, w.Restart(steps[0]))
		for _, step := range steps {
			testenv.Must(t, w.Scalar("train/loss", step, 0.5+float64(run)))
		}
		testenv.Must(t, w.Scalar("é\xff", steps[0], math.Inf(1)))
		testenv.Must(t, w.Close())
	}
	got := scalars(t, dir)
	const want = "train/loss [(1, 0.5), (200, 1.5), (1099511627776, 1.5)]\né\ufffd [(1, inf), (200, inf)]\n"
	if got != want {
		t.Errorf("TensorBoard read\n%s", got)
	}
}
