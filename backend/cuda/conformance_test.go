package cuda

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/internal/training/bench"
	"github.com/weft-ml/weft/ops"
	"github.com/weft-ml/weft/ptx"
)

var (
	fitted    = regexp.MustCompile(`(-parts| split )\d+|\b(direct|stencil)-.*`)      // what follows from the sizes, in a program's name
	loopEntry = regexp.MustCompile(`^(map|rows|columns|windows)_.*?(_transposed)?$`) // which also lists operations
)

// designs names the tiling of a program, and each of its kernels with the way that its threads meet.
func designs(p ptx.Program) []string {
	names := []string{fitted.ReplaceAllString(p.Name, "")}
	for _, l := range p.Launches {
		name := loopEntry.ReplaceAllString(l.Entry, "$1$2")
		for _, feature := range []string{"barrier.cluster", "cp.async"} {
			if strings.Contains(l.Source, feature) {
				name += " with " + feature
			}
		}
		names = append(names, name)
	}
	return names
}

// weft check tries the first candidate and the fastest. Another card may find another one fastest, so
// here each has its turn, and none that a workload could choose may be left out.
func TestGPUConformanceOfEveryCandidate(t *testing.T) {
	offered := map[string]string{}
	var mu sync.Mutex
	for _, w := range bench.Workloads {
		d := openGPU(t)
		dev := ops.NewDevice(compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
			programs, _ := ptx.Generate(k, d.target)
			mu.Lock()
			for _, p := range programs {
				for _, name := range designs(p) {
					offered[name] = w.Name
				}
			}
			mu.Unlock()
			return d.Compile(k)
		}})
		must(must(w.Prepare(dev))(t).Step())(t)
		check(t, dev.Close())
	}

	const shards = 8
	t.Run("shard", func(t *testing.T) {
		for shard := range shards {
			t.Run(fmt.Sprint(shard), func(t *testing.T) {
				t.Parallel()
				takeTurns(t, conformance.Shard(shard, shards), func(p ptx.Program) {
					mu.Lock()
					defer mu.Unlock()
					for _, name := range designs(p) {
						delete(offered, name)
					}
				})
			})
		}
	})
	for name, workload := range offered {
		t.Errorf("the suite does not reach %q, which %s may use", name, workload)
	}
}

// takeTurns runs a share of the suite with each kernel's first candidate, then with its second, and so on.
// A property drops out once its kernels have no more.
func takeTurns(t *testing.T, share conformance.Option, tried func(ptx.Program)) {
	properties := "^(full|scale|models)/"
	for turn := 0; properties != ""; turn++ {
		var (
			more atomic.Bool
			left []string
		)
		d := openGPU(t)
		inTurn := compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
			programs, err := ptx.Generate(k, d.target)
			if err != nil {
				return nil, err
			}
			if len(programs) > turn+1 {
				more.Store(true)
			}
			p := programs[min(turn, len(programs)-1)]
			tried(p)
			return withProgram(d, p).Compile(k)
		}}
		t.Run(fmt.Sprint("turn", turn), func(t *testing.T) {
			conformance.Run(t, func() (backend.Backend, error) { return inTurn, nil }, share, conformance.Only(properties), conformance.Effort(0.34),
				conformance.Progress(func(r conformance.Result, _ int) {
					if more.Swap(false) {
						left = append(left, "^"+regexp.QuoteMeta(r.Name)+"$")
					}
				}))
		})
		properties, share = strings.Join(left, "|"), conformance.Shard(0, 1)
	}
}
