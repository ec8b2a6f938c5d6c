package data_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
	"github.com/weft-ml/weft/ops"
)

// firstError reads each batch of an epoch, and calls then, until something fails.
func firstError(t *testing.T, l *data.Loader, then func()) error {
	for batch, err := range l.Epoch(t.Context()) {
		if err == nil {
			_, err = batch.X.Sum().Item()
		}
		if err != nil {
			return err
		}
		then()
	}
	return nil
}

// The bubble fails if a goroutine outlives its loop.
func TestWorkersEndWithTheLoopOrTheDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := device(t)
		l := data.NewLoader(dev, counting(t, 100), 2, data.Workers(4))
		testenv.WantError(t, ops.Try(func() { _ = firstError(t, l, func() { ops.Ones(dev, ops.F32, 2).Reshape(3) }) }), "Reshape")
		if err := firstError(t, l, func() { dev.Close() }); !errors.Is(err, ops.ErrClosed) {
			t.Errorf("closing the device gave %v", err)
		}
	})
}

func TestSmallerBatchesFitAfterOutOfMemory(t *testing.T) {
	dev := ops.NewDevice(cpu.New(), ops.MemoryLimit(2<<20))
	defer dev.Close()
	set, err := data.Arrays(array.FromSlice(make([]float32, 1<<21), 128, 1<<14), array.Array{})
	testenv.Must(t, err)
	if err := firstError(t, data.NewLoader(dev, set, 64), func() {}); !errors.Is(err, ops.ErrOutOfMemory) {
		t.Errorf("batches of 4 MiB gave %v", err)
	}
	testenv.Must(t, firstError(t, data.NewLoader(dev, set, 2, data.Workers(2)), func() {}))
}
