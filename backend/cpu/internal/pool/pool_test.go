package pool

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func run(p *Pool, phases ...Phase) {
	c := p.Enter(0)
	defer p.Leave(c)
	p.Run(c, phases, c.Args)
}

// The counts are plain memory, so the race detector also sees whether phases are ordered.
func TestEachTaskRunsOnceAndPhasesInOrder(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	p := New(4)
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			for tasks := 1; tasks < 200; tasks++ {
				counts := make([]int, tasks)
				run(p,
					Phase{Tasks: tasks, Run: func(_ *Worker, _ Args, i int) { counts[i]++ }},
					Phase{Tasks: tasks, Run: func(_ *Worker, _ Args, i int) { counts[tasks-1-i] *= 7 }})
				if slices.Min(counts) != 7 || slices.Max(counts) != 7 {
					t.Errorf("%d tasks left %v", tasks, counts)
				}
			}
		})
	}
	wg.Wait()
}

// Each task waits for the other, so the phase ends only if a helper joins, whenever it is called for.
// The second task then keeps the caller waiting, for less or more than it spins.
func TestHelpersComeAndGo(t *testing.T) {
	if runtime.GOARCH == "wasm" {
		t.Skip("WebAssembly has one thread")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	p := New(2)
	for i := range 30 {
		var meeting sync.WaitGroup
		var finished [2]bool
		meeting.Add(2)
		run(p, Phase{Tasks: 2, Run: func(_ *Worker, _ Args, task int) {
			meeting.Done()
			meeting.Wait()
			time.Sleep(time.Duration(task*i) * callerPatience / 15)
			finished[task] = true
		}})
		if !finished[0] || !finished[1] {
			t.Fatal("the phase ended before its tasks")
		}
		time.Sleep(patience * time.Duration(i) / 20)
	}
	for p.helpers[0].alive.Load() {
		time.Sleep(patience)
	}
}

func TestGOMAXPROCSIsHonoured(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	var running atomic.Int32
	run(New(8), Phase{Tasks: 32, Run: func(*Worker, Args, int) {
		if n := running.Add(1); n > 2 {
			t.Errorf("%d tasks run at once", n)
		}
		time.Sleep(100 * time.Microsecond)
		running.Add(-1)
	}})
}

func BenchmarkEmptyPhase(b *testing.B) {
	threads := runtime.GOMAXPROCS(0)
	p, plan := New(threads), &Plan{Phases: []Phase{{Tasks: threads, Run: func(*Worker, Args, int) {}}}}
	c := p.Enter(0)
	b.ReportAllocs()
	for b.Loop() {
		p.Run(c, plan.Phases, c.Args)
	}
}
