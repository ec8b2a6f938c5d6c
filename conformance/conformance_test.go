package conformance_test

import (
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ptx"
)

// Each instruction set gets other cases. The best, which is the first, gets the whole suite.
func TestCPU(t *testing.T) {
	for i, set := range cpu.InstructionSets() {
		t.Run(set, func(t *testing.T) {
			t.Parallel()
			effort := 1.0
			if i > 0 {
				effort = 0.5
			}
			open := func() (backend.Backend, error) { return cpu.New(cpu.InstructionSet(set)), nil }
			conformance.Run(t, open, conformance.Seed(uint64(1+i)), conformance.Effort(effort))
		})
	}
}

// The interpreter catches regressions in generated PTX where there is no GPU. It is slow, so the
// large cases are left out, and no substitute for a run on a card.
func TestInterpretedPTX(t *testing.T) {
	t.Parallel()
	target := ptx.Target{Capability: 90, Multiprocessors: 4, SharedBytes: 100 << 10, MaxCluster: 8, CUDA: 12010}
	conformance.Run(t, func() (backend.Backend, error) { return ptxsim.New(target), nil },
		conformance.Only(`^(agreement|special|views|casts|graphs|updates|scans|models|replay|indices|numbers)/`), conformance.Effort(0.5))
}

// In this case a sigmoid that rounds to 1 decides whether a gradient is 0.
func TestSaturationIsNoFault(t *testing.T) {
	t.Parallel()
	conformance.Run(t, func() (backend.Backend, error) { return cpu.New(), nil },
		conformance.Only("^updates/11$"), conformance.Seed(9001), conformance.Effort(10))
}

func TestBadOptionsAreRefused(t *testing.T) {
	open := func() (backend.Backend, error) { return cpu.Reference(), nil }
	for want, option := range map[string]conformance.Option{
		"the effort is 0":       conformance.Effort(0),
		"the effort is NaN":     conformance.Effort(math.NaN()),
		"leaves no case to run": conformance.Effort(1e-12),
		"no property matches":   conformance.Only("^Sum$"),
		"missing closing )":     conformance.Only("("),
		"no shard 2 of 2":       conformance.Shard(2, 2),
	} {
		_, err := conformance.Check(open, option)
		testenv.WantError(t, err, want)
	}
	_, err := conformance.Check(func() (backend.Backend, error) { return nil, errors.New("no such card") })
	testenv.WantError(t, err, "no such card")
}

func TestShardsAddUp(t *testing.T) {
	check := func(i, n int) *conformance.Report {
		report, err := conformance.Check(func() (backend.Backend, error) { return cpu.Reference(), nil },
			conformance.Only("^agreement/(Add|Sum|Sort|Linear|Exp)$"), conformance.Progress(nil), conformance.Shard(i, n))
		testenv.Must(t, err)
		testenv.Must(t, report.Err())
		return report
	}
	whole, merged := check(0, 1), check(0, 2)
	merged.Merge(check(1, 2))
	if len(merged.Results) != 5 || !slices.Equal(merged.Kernels, whole.Kernels) {
		t.Errorf("two shards ran\n%v\nwant\n%v", merged, whole)
	}
}

func ExampleCheck() {
	open := func() (backend.Backend, error) { return cpu.New(), nil }
	report, err := conformance.Check(open, conformance.Only("^views/MatMul$"))
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range report.Results {
		fmt.Println(r.Name, r.Cases, r.Err)
	}
	// Output: views/MatMul 16 <nil>
}
