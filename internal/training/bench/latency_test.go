package bench

import (
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/internal/training/models"
	"github.com/weft-ml/weft/ops"
)

// BenchmarkOneInference times the MLP at batch 1, from a Go slice to a Go slice.
func BenchmarkOneInference(b *testing.B) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng := ops.NewRNG(dev, 1)
	model := models.NewMLP(rng)
	image, err := ops.ToSlice[float32](rng.RandN(ops.F32, 784))
	testenv.Must(b, err)
	for b.Loop() {
		if _, err := ops.ToSlice[float32](model.Forward(ops.FromSlice(dev, image, 1, 784))); err != nil {
			b.Fatal(err)
		}
	}
}
