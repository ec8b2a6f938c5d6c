package cuda

import (
	"errors"
	"hash/maphash"
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx"
)

const (
	maxClasses = 4096                   // choices that are remembered
	tuneBudget = 100 * time.Millisecond // of the device's time for one choice; later candidates go untried
	longKernel = 200 * time.Microsecond // from here on, the cost of a launch does not disturb a timing
)

// A class stands for kernels that share their code and differ little in size. The same candidate
// is taken to be fastest for all. Were two classes to collide, only speed would suffer.
type class uint64

var classSeed = maphash.MakeSeed()

func classify(kernel backend.Kernel, programs []ptx.Program) class {
	var h maphash.Hash
	h.SetSeed(classSeed)
	for _, p := range programs {
		h.WriteString(p.Name)
		for _, l := range p.Launches {
			h.WriteString(l.Source)
		}
	}
	for _, a := range spec.Arrays(kernel) {
		maphash.WriteComparable(&h, [2]int{int(a.DType), coarse(a.Extent)})
		for axis, size := range a.Shape {
			// Alignment decides which kernels can load vectors.
			maphash.WriteComparable(&h, [3]int{coarse(size), coarse(a.Strides[axis]), min(bits.TrailingZeros(uint(a.Strides[axis])), 3)})
		}
	}
	return class(h.Sum64())
}

// coarse rounds n up to three significant bits.
func coarse(n int) int {
	n = max(n, -n)
	return roundUp(n, 1<<max(bits.Len(uint(n))-3, 0))
}

// A tuner does the autotuning: it chooses among candidates by timing them.
type tuner struct {
	start, end cu.Event // guarded by the device's lock

	mu   sync.Mutex
	best map[class]string
}

func (t *tuner) recall(c class) (name string, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	name, ok = t.best[c]
	return name, ok
}

func (t *tuner) remember(c class, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.best == nil || len(t.best) >= maxClasses {
		t.best = map[class]string{}
	}
	t.best[c] = name
}

// fastest times e's candidates on its real inputs. It needs the device's lock.
func (t *tuner) fastest(e *executable, args []cu.Address) (best *method, err error) {
	d := e.device
	args, spare, err := e.harmless(args)
	if errors.Is(err, cu.ErrOutOfMemory) {
		return e.candidates[0], nil
	} else if err != nil {
		return nil, err
	}
	if spare != 0 {
		defer func() { err = errors.Join(err, d.driver.Drain(d.stream), d.driver.Free(spare)) }()
	}
	least, spent := time.Duration(math.MaxInt64), time.Duration(0)
	for i, m := range e.candidates {
		// The first of a library's algorithms is always tried, since it is often the best of all.
		if spent > tuneBudget && (!m.vendor() || e.candidates[i-1].vendor()) {
			continue
		}
		each, total, err := t.time(d, m, args, least)
		if err != nil && m.vendor() && best != nil && d.driver.Fault() == nil {
			continue // the library is optional, even where it suggests an algorithm and then refuses it
		} else if err != nil {
			return nil, err
		}
		// A later candidate must win by more than noise.
		if spent += total; each < least-least/100 {
			best, least = m, each
		}
	}
	t.remember(e.class, best.name)
	return best, nil
}

// harmless returns addresses on which e can run many times. Most outputs are simply written again
// by the real run. Those that are also inputs move to spare memory, which the caller frees.
func (e *executable) harmless(args []cu.Address) (moved []cu.Address, spare cu.Address, err error) {
	all := spec.Arrays(e.kernel)
	accumulates := spec.Accumulates(e.kernel)
	product := -1 // the operand through which a tail reads what its head wrote
	if fused, ok := spec.Inner(e.kernel).(*backend.Fused); ok {
		product = len(fused.Head.Operands())
	}
	offsets, total := map[int]int{}, 0
	for w, out := range all {
		harms := accumulates
		for r, in := range all {
			overlap := args[r] < args[w]+cu.Address(e.sizes[w]) && args[w] < args[r]+cu.Address(e.sizes[r])
			harms = harms || overlap && !in.Written && r != product
		}
		if out.Written && harms {
			offsets[w] = total
			total += roundUp(e.sizes[w], backend.Align)
		}
	}
	if total == 0 {
		return args, 0, nil
	}
	if spare, err = e.device.driver.Alloc(total); err != nil {
		return nil, 0, err
	}
	moved = append(moved, args...)
	for w, offset := range offsets {
		moved[w] = spare + cu.Address(offset)
	}
	return moved, spare, nil
}

// time returns how long a run of m takes, and how long the device took to find that out. It does
// not refine a time that is far above the one to beat.
func (t *tuner) time(d *device, m *method, args []cu.Address, toBeat time.Duration) (each, total time.Duration, err error) {
	once := func() error { return m.queue(d, args) }
	// The first run pays for loading the code and filling the caches.
	if each, total, err = t.least(d, 2, once); err != nil {
		return 0, 0, err
	}
	if each > longKernel {
		if each/2 > toBeat {
			return each, total, nil
		}
		again, more, err := t.least(d, 1, once)
		return min(each, again), total + more, err
	}

	// A short kernel is timed as it will run: in a graph, between others.
	runs := int(min(max(longKernel/max(each, 1), 2), 12))
	g, err := d.driver.NewGraph()
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, d.driver.DestroyGraph(g)) }()
	var last []vertex
	for range runs {
		if last, err = m.add(d, g, last, args); err != nil {
			return 0, 0, err
		}
		last = last[len(last)-1:]
	}
	x, err := d.driver.Instantiate(g)
	if err != nil {
		return 0, 0, err
	}
	each, more, err := t.least(d, 3, func() error { return d.driver.LaunchGraph(d.stream, x) })
	return each / time.Duration(runs), total + more, errors.Join(err, d.driver.DestroyExec(x))
}

// least returns the shortest of n timings of the work that queue asks for, and their sum.
func (t *tuner) least(d *device, n int, queue func() error) (least, total time.Duration, err error) {
	if err := errors.Join(d.needEvent(&t.start, true), d.needEvent(&t.end, true)); err != nil {
		return 0, 0, err
	}
	least = math.MaxInt64
	for range n {
		err := errors.Join(d.driver.Record(t.start, d.stream), queue(), d.driver.Record(t.end, d.stream), d.driver.Wait(t.end))
		if err != nil {
			return 0, 0, err
		}
		elapsed, err := d.driver.Elapsed(t.start, t.end)
		if err != nil {
			return 0, 0, err
		}
		least, total = min(least, elapsed), total+elapsed
	}
	return least, total, nil
}
