package cuda

import (
	"slices"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// Generation has padded steps that are replayed, become graphs with general kernels, and sample on the device.
func TestGenerationGivesTheTokensOfTheCPU(t *testing.T) {
	texts := func(dev *ops.Device) [][]int {
		m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "llama", Vocab: 24, Context: 64, Width: 16, Hidden: 16, Layers: 1, Heads: 2, KVHeads: 1})
		check(t, err)
		all := make([][]int, 11)
		var group sync.WaitGroup
		for i := range all {
			how := []lm.GenerateOption{lm.Temperature(0), lm.Temperature(0.05), lm.TopK(3)}[i%3]
			group.Go(func() {
				for step, err := range m.Stream(t.Context(), slices.Repeat([]int{i}, 1+i), how, lm.Seed(1), lm.MaxTokens(2+10*(i/3)), lm.StopTokens()) {
					if all[i] = append(all[i], step.ID); err != nil {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
		check(t, dev.Close())
		return all
	}
	want := texts(ops.NewDevice(cpu.New()))
	onBoth(t, 16<<20, func(t *testing.T, d *device) {
		if got := texts(ops.NewDevice(d)); !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
