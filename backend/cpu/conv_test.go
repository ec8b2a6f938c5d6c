package cpu_test

import (
	"errors"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
)

func TestInferenceConvolutions(t *testing.T) {
	t.Parallel()
	for _, c := range kt.InferenceConvCases() {
		check(t, c)
	}
}

// An instruction set that multiplies bytes declines only the sums of a depthwise convolution.
func TestIntegerConvolutions(t *testing.T) {
	t.Parallel()
	for _, c := range kt.IntegerConvCases() {
		f, err := kt.NewFixture(c)
		if err != nil {
			t.Fatalf("%s: %v", c.Name, err)
		}
		k := c.Kernel
		if fused, ok := k.(*backend.Fused); ok {
			k = fused.Head
		}
		head := k.(*backend.IntegerConv)
		for _, d := range devices {
			_, lacksBytes := d.Compile(kt.IntegerCase(1, 1, 4).Kernel)
			declines := lacksBytes != nil || head.Depthwise() && !head.Scale.Present()
			if err := f.Compare(d); errors.Is(err, errors.ErrUnsupported) != declines || err != nil && !declines {
				t.Errorf("%s on %s: %v: %s", c.Name, d.Info().Detail, err, spec.Describe(c.Kernel))
			}
		}
	}
}
