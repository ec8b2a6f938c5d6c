package cuda

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/dynlib"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// fakeStreams are the driver's calls that only a group makes. A fakeRank gives them their meaning.
var fakeStreams = map[string]fakeCall{
	"cuStreamCreateWithPriority": construct[fakeStream],
	"cuStreamWaitEvent":          succeed,
	"cuEventQuery":               succeed,
}

// A fakeNetwork joins the ranks of one process.
type fakeNetwork struct {
	t     testing.TB
	ranks []*fakeRank

	mu       sync.Mutex
	meetings []*fakeMeeting

	together context.Context
	end      context.CancelCauseFunc
}

// A fakeMeeting is one collective of all ranks.
type fakeMeeting struct {
	call  string
	parts [][]byte
	come  int
	full  chan struct{}
}

// A fakeRank adds NCCL and a second stream to a fake. A collective takes its input as early as it may,
// leaves garbage in its memory meanwhile, and ends only when the first stream waits for it.
type fakeRank struct {
	*fake
	net  *fakeNetwork
	rank int

	urgent   uintptr  // the second stream
	ordered  bool     // whether that has waited for the first since its last collective
	running  []func() // what ends each collective that has begun
	begun    int
	overlaps int // how many graphs ran beside a collective

	broken   atomic.Bool // whether to report an error in the background
	aborted  chan struct{}
	released atomic.Int32

	bound      sync.Map    // the goroutines that have made the context current
	caller     string      // the one that made the communicator
	calling    atomic.Bool // whether a call on the communicator is under way
	inProgress func() bool // carries on with the last call, and reports whether it is done
	stalls     string      // a call that waits for other ranks for ever
	finalized  bool
}

func newFakeNetwork(t testing.TB, ranks int) *fakeNetwork {
	n := &fakeNetwork{t: t}
	n.together, n.end = context.WithCancelCause(context.Background())
	for rank := range ranks {
		r := &fakeRank{fake: newFake(t), net: n, rank: rank, aborted: make(chan struct{})}
		r.size = 16 << 20
		n.ranks = append(n.ranks, r)
	}
	return n
}

func (r *fakeRank) option(c *config) {
	c.driverOnly = true
	c.openDriver = func() (cu.Library, error) { return r.lookup, nil }
	c.openNCCL = c.openDriver
}

func (r *fakeRank) member(timeout time.Duration) backend.Member {
	return backend.Member{Rank: r.rank, Ranks: len(r.net.ranks), Timeout: timeout, Meet: func(id []byte) (context.Context, func(), error) {
		if r.rank != 0 {
			copy(id, fakeID[:])
		}
		return r.net.together, func() { r.net.end(errors.New("a rank has ended")) }, nil
	}}
}

var fakeID = cu.ID(bytes.Repeat([]byte("the name of a communicator"), 5))

func (r *fakeRank) lookup(symbol string) dynlib.Func {
	locked := func(f func(a []uintptr) uintptr) dynlib.Func {
		return func(a ...uintptr) uintptr {
			r.mu.Lock()
			defer r.mu.Unlock()
			return f(a)
		}
	}
	plain := r.fake.lookup(symbol)
	switch symbol {
	case "cuStreamCreateWithPriority":
		return func(a ...uintptr) uintptr {
			defer func() { r.urgent = *at[uintptr](a[0]) }()
			return plain(a...)
		}
	case "cuStreamWaitEvent":
		return locked(r.await)
	case "cuEventQuery":
		return locked(func(a []uintptr) uintptr {
			return 600 * uintptr(min(find[fakeEvent](r.fake, a[0]).pending+len(r.running), 1))
		})
	case "cuGraphLaunch":
		count := locked(func([]uintptr) uintptr { return r.enqueue(func() { r.overlaps += min(len(r.running), 1) }) })
		return func(a ...uintptr) uintptr { return count() + plain(a...) }
	case "cuCtxSetCurrent":
		return func(a ...uintptr) uintptr {
			r.bound.Store(goroutine(), true)
			return plain(a...)
		}
	}
	if strings.HasPrefix(symbol, "nccl") {
		return func(a ...uintptr) uintptr { return r.manage(symbol, a) }
	}
	return plain
}

// manage serves the calls that NCCL answers even while another thread waits for the device.
func (r *fakeRank) manage(symbol string, a []uintptr) uintptr {
	switch symbol {
	case "ncclGetVersion":
		return give[int32](a[0], 22809)
	case "ncclGetErrorString":
		return uintptr(unsafe.Pointer(&fakeMessage[0]))
	case "ncclGetUniqueId":
		return give(a[0], fakeID)
	case "ncclGetLastError":
		return 0
	}
	return r.communicate(symbol, slices.Clone(a))
}

func goroutine() string { return strings.Fields(string(debug.Stack()))[1] }

// communicate serves the calls on a non-blocking communicator, whose work is done only once it is polled.
func (r *fakeRank) communicate(symbol string, a []uintptr) uintptr {
	const inProgress = 7
	if r.calling.Swap(true) {
		r.t.Errorf("%s is called during another call", symbol)
	}
	defer r.calling.Store(false)
	r.caller = cmp.Or(r.caller, goroutine())
	if _, bound := r.bound.Load(goroutine()); !bound || r.caller != goroutine() || r.released.Load() > 0 {
		r.t.Errorf("%s is called with no context, from a second thread, or after the release", symbol)
	}
	switch {
	case symbol == "ncclCommAbort":
		r.released.Add(1)
		close(r.aborted)
		return 0
	case symbol == "ncclCommGetAsyncError" && r.broken.Load():
		return give[uint32](a[1], 6)
	case symbol == "ncclCommGetAsyncError":
		if r.inProgress != nil && !r.inProgress() {
			return give[uint32](a[1], inProgress)
		}
		r.inProgress = nil
		return give[uint32](a[1], 0)
	case r.inProgress != nil:
		r.t.Errorf("%s is called before the last call is done", symbol)
	}
	work := func() { r.collective(symbol, a) }
	switch symbol {
	case "ncclCommDestroy":
		if r.released.Add(1); !r.finalized {
			r.t.Error("the communicator is destroyed before it is finalized")
		}
		return 0
	case "ncclCommInitRankConfig": // Package cu tests the rest of its arguments against a C compiler.
		give[uintptr](a[0], 1)
		work = func() {}
	case "ncclCommFinalize":
		work = func() { r.finalized = true }
	}
	polls := 0
	r.inProgress = func() bool {
		if polls++; polls < 3 || symbol == r.stalls || !r.mu.TryLock() {
			return false
		}
		defer r.mu.Unlock()
		work()
		return true
	}
	return inProgress
}

func (r *fakeRank) await(a []uintptr) uintptr {
	if a[0] == r.urgent {
		r.ordered = true
		return 0
	}
	return r.enqueue(func() {
		for _, end := range r.running {
			end()
		}
		r.running = nil
	})
}

var fakeElements = map[uintptr]backend.DType{1: backend.U8, 2: backend.I32, 3: backend.U32, 4: backend.I64, 7: backend.F32, 8: backend.F64}

func (r *fakeRank) collective(symbol string, a []uintptr) uintptr {
	if !r.ordered || a[len(a)-1] != r.urgent || r.capture != nil {
		r.t.Errorf("%s is captured, on the wrong stream, or not after the work before it", symbol)
	}
	r.ordered = false
	send, receive, dtype, option := a[0], a[1], fakeElements[a[3]], a[4]
	input := make([]byte, int(a[2])*dtype.Size())
	garbage := bytes.Repeat([]byte{0xff}, len(input))
	if symbol == "ncclAllGather" {
		garbage = bytes.Repeat(garbage, len(r.net.ranks))
	}
	call, number := fmt.Sprint(symbol, a[2:len(a)-2]), r.begun
	r.begun++
	return r.enqueue(func() {
		r.access(r.memory.Read, send, input)
		r.access(r.memory.Write, receive, garbage)
		m := r.net.arrive(number, call, r.rank, input)
		r.running = append(r.running, func() {
			found := make([]byte, len(garbage))
			if r.access(r.memory.Read, receive, found); !bytes.Equal(found, garbage) {
				r.t.Errorf("the memory of %s was written while it ran", call)
			}
			select {
			case <-r.aborted:
			case <-m.full:
				r.access(r.memory.Write, receive, m.result(symbol, dtype, option))
			}
		})
	})
}

func (n *fakeNetwork) arrive(number int, call string, rank int, part []byte) *fakeMeeting {
	n.mu.Lock()
	defer n.mu.Unlock()
	if number == len(n.meetings) {
		n.meetings = append(n.meetings, &fakeMeeting{call: call, parts: make([][]byte, len(n.ranks)), full: make(chan struct{})})
	}
	m := n.meetings[number]
	if m.call != call {
		n.t.Errorf("collective %d is %s on rank %d, and %s on another", number, call, rank, m.call)
		return m
	}
	if m.parts[rank], m.come = part, m.come+1; m.come == len(n.ranks) {
		close(m.full)
	}
	return m
}

func (m *fakeMeeting) result(symbol string, t backend.DType, option uintptr) []byte {
	switch symbol {
	case "ncclBroadcast":
		return m.parts[option]
	case "ncclAllGather":
		return slices.Concat(m.parts...)
	}
	op, result := map[uintptr]backend.Op{0: backend.Add, 2: backend.Max, 3: backend.Min}[option], slices.Clone(m.parts[0])
	for _, part := range m.parts[1:] {
		for at := 0; at < len(result); at += t.Size() {
			scalar.Store(t, result[at:], scalar.Apply(op, t, t, scalar.Load(t, result[at:]), scalar.Load(t, part[at:]), 0))
		}
	}
	return result
}
