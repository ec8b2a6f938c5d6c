package cpu_test

import (
	"bytes"
	"flag"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
)

// devices has each instruction set, with threads enough to cut kernels up. alone is the first with one.
var devices, alone = func() (all []backend.Backend, alone backend.Backend) {
	for _, set := range cpu.InstructionSets() {
		all = append(all, cpu.New(cpu.InstructionSet(set), cpu.Threads(6)))
	}
	return all, cpu.New(cpu.InstructionSet(cpu.InstructionSets()[0]), cpu.Threads(1))
}()

// check compares a case with the reference on each instruction set, and requires that the number of
// threads changes no bit of it.
func check(t *testing.T, c kt.Case) {
	t.Helper()
	f, err := kt.NewFixture(c)
	if err != nil {
		t.Fatalf("%s: %v", c.Name, err)
	}
	for _, d := range devices {
		if err := f.Compare(d); err != nil {
			t.Fatalf("%s on %s: %v\n%+v", c.Name, d.Info().Detail, err, c.Kernel)
		}
	}
	many, _ := f.Result(devices[0])
	if one, err := f.Result(alone); err != nil || !bytes.Equal(one, many) {
		t.Fatalf("%s: one thread gives another result, with error %v\n%+v", c.Name, err, c.Kernel)
	}
}

func TestSharedCases(t *testing.T) {
	t.Parallel()
	for i, c := range slices.Concat(kt.MatMulCases(), kt.FusedCases(), kt.ConvCases(), kt.AttentionCases(f32),
		kt.AttentionCases(backend.BF16), kt.AttentionCases(backend.F64), kt.OpCases(301), kt.LoopCases(), kt.ScatterCases(), kt.ScanCases(),
		kt.CombiningCases(), kt.SparseCases(), kt.SortCases(),
		kt.PagedAttentionCases(f32), kt.PagedAttentionCases(backend.F64), kt.PagedAttentionCases(backend.F16)) {
		if i%*stride == 0 {
			t.Run(c.Name, func(t *testing.T) { check(t, c) })
		}
	}
}

var (
	effort = flag.Float64("effort", 1, "multiplies the number of random cases")
	stride = flag.Int("stride", 1, "tests every so-manyth of the shared cases")
)

func trials(n int) uint64 {
	if testing.Short() {
		n /= 4
	}
	return uint64(float64(n) * *effort)
}
