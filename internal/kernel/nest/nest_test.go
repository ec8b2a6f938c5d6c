package nest_test

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

// Split reductions and epilogues are tested with the backends that run them.

// merging is the reference, on loops whose axes have been sorted, merged and padded.
type merging struct{ backend.Backend }

func (b merging) Compile(k backend.Kernel) (backend.Executable, error) {
	return b.Backend.Compile(nest.Of(k.(*backend.Loop), 0).KeptFirst().Merged().Padded(2).Loop)
}

func TestMergingKeepsTheResults(t *testing.T) {
	for seed := range uint64(200) {
		c := kerneltest.RandomLoop(seed, 300)
		if err := kerneltest.Compare(merging{cpu.Reference()}, c); err != nil {
			t.Errorf("%v, in %v", err, c.Kernel)
		}
	}
}

func TestWhichAxesMerge(t *testing.T) {
	for name, c := range map[string]struct {
		change func(n *nest.Nest)
		want   []int
	}{
		"dense":     {func(*nest.Nest) {}, []int{24}},
		"reduced":   {func(n *nest.Nest) { n.Axes[3].Reduced = true }, []int{6, 4}},
		"counted":   {func(n *nest.Nest) { n.Op(backend.Coord, backend.I32) }, []int{2, 12}},
		"broadcast": {func(n *nest.Nest) { n.Load(n.Array(0).WithStrides(0, 7, 0, 1)) }, []int{6, 4}},
	} {
		n := nest.New(2, 1, 3, 4)
		n.Load(nest.Array{Operand: kerneltest.Dense(backend.F32, 2, 1, 3, 4)})
		c.change(&n)
		n = n.Merged()
		if got := slices.Concat(n.Sizes(nest.Kept), n.Sizes(nest.Reduced)); !slices.Equal(got, c.want) {
			t.Errorf("%s: the axes are %v, want %v", name, got, c.want)
		}
	}
}
