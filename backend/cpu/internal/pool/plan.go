// Package pool runs a kernel, stated as phases of independent tasks, on several threads.
package pool

import (
	"unsafe"

	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A Target is what a kernel is planned for. Its threads may change how the work is divided, but
// never the order of a sum.
type Target struct {
	*simd.Set
	Threads int
	Memo    *Memo // or nil
}

// A Plan is a compiled kernel. Its phases run one after another.
type Plan struct {
	Phases  []Phase
	Scratch int // bytes that all tasks share, as the last of the arguments

	// Rows, which only a brief kernel has, plans some rows of it for one thread. They get the bits that the whole gives them.
	Rows   func(first, end int) Phase
	Cycles int // of the whole, if it has Rows
}

// Brief is the most cycles of a kernel in which starting threads and waiting for them is a good part of the time.
const Brief = 16 * Grain

// A Phase is a number of tasks that may run in any order, or at once. Neighbouring tasks tend to
// fall to the same worker.
type Phase struct {
	Tasks int
	Local int // bytes of Worker.Local that a task needs
	Run   func(w *Worker, args Args, task int)
}

// Args are the starts of a kernel's spans.
type Args []unsafe.Pointer

// Scratch returns the start of the plan's scratch.
func (a Args) Scratch() unsafe.Pointer { return a[len(a)-1] }

// A Worker is the memory of one thread.
type Worker struct {
	// Local is aligned memory, which keeps its contents from one task of a phase to the next.
	Local unsafe.Pointer
	// Memo is zero at the start of a phase. Tasks note in it what they have left in Local.
	Memo int
	// Ahead is what the task will need next. GEMMs fetch it as they go.
	Ahead simd.Ahead
	// Spare is room for a tile of a GEMM.
	Spare [simd.TileRows * 256 / 8]uint64

	size     int
	pointers []unsafe.Pointer
	_        [64]byte // keeps workers on different cache lines
}

// Pointers returns room for n pointers, which the collector does not look for in Local.
func (w *Worker) Pointers(n int) []unsafe.Pointer {
	if len(w.pointers) < n {
		w.pointers = make([]unsafe.Pointer, max(n, 32))
	}
	return w.pointers[:n]
}

// Run runs all the tasks of a phase, for which Local must be large enough.
func (w *Worker) Run(p *Phase, args Args) {
	w.Memo = 0
	w.Ahead.Reset()
	for task := range p.Tasks {
		p.Run(w, args, task)
	}
}

func (w *Worker) begin(p *Phase) {
	w.Memo = 0
	w.Ahead.Reset()
	if w.size < p.Local || w.Local == nil {
		w.size = max(p.Local, min(2*w.size, 1<<20), 1<<16)
		w.Local = unsafe.Pointer(unsafe.SliceData(host.Aligned(w.size)))
	}
}

// end lets go of the kernel's memory, and of local memory that is too large to keep for the next.
func (w *Worker) end() {
	clear(w.pointers)
	if w.size > 64<<20 {
		w.Local, w.size = nil, 0
	}
}

// A Space hands out offsets in Local or in scratch. Its value is the bytes used.
type Space int

// Take returns the offset of the given bytes, at the start of a cache line.
func (s *Space) Take(bytes int) int {
	offset := int(*s)
	*s += Space(RoundUp(bytes, 64))
	return offset
}

// Blocks returns how many blocks of the given size cover n.
func Blocks(n, size int) int { return (n + size - 1) / size }

// RoundUp returns the first multiple of step that is at least n.
func RoundUp(n, step int) int { return Blocks(n, step) * step }

// Even returns the least multiple of step that covers n in as few blocks as most would.
func Even(n, most, step int) int { return RoundUp(Blocks(n, Blocks(n, most)), step) }

// Share returns the bounds of part i when n things are divided evenly into parts.
func Share(n, parts, i int) (first, end int) { return n * i / parts, n * (i + 1) / parts }

// Grain is about the fewest processor cycles that are worth handing to another thread.
const Grain = 8 << 10

// Tasks returns into how many tasks to divide the given items, which take cycles in all. There are
// several for each thread, so that one that is held up can be relieved.
func (t Target) Tasks(items, cycles int) int {
	if t.Threads == 1 {
		return 1
	}
	return max(1, min(items, cycles/Grain, 16*t.Threads))
}

// Each returns a phase that covers the given items, a range at a time.
func (t Target) Each(items, cycles, local int, run func(w *Worker, args Args, first, end int)) Phase {
	tasks := t.Tasks(items, cycles)
	return Phase{Tasks: tasks, Local: local, Run: func(w *Worker, args Args, task int) {
		first, end := Share(items, tasks, task)
		run(w, args, first, end)
	}}
}
