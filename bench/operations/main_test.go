package main

import (
	"testing"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/ops"
)

func TestRowsBuildAndHaveTheirOwnNames(t *testing.T) {
	dev := ops.NewDevice(cpu.New())
	defer dev.Close()
	rng, seen := ops.NewRNG(dev, 1), map[string]bool{}
	for _, r := range append(table(), sweepTable(ops.BF16, false)...) {
		if seen[r.name] {
			t.Errorf("two rows are named %s", r.name)
		}
		seen[r.name] = true
		var x []*ops.Tensor
		for _, in := range r.inputs {
			x = append(x, in.draw(rng))
		}
		if y, err := r.weft(x); err != nil || r.backward && !y.DType().IsFloat() {
			t.Errorf("%s: error %v, or a result that can have no gradient", r.name, err)
		}
	}
}
