// Package mpi runs collectives on a library with MPICH's ABI, which it loads without cgo.
//
// The package imports only backend, internal/dynlib and internal/kernel/spec.
package mpi

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft-ml/weft/backend"
)

// A World is this process's place among those that the launcher started. It is a [backend.Group] for
// any backend, whose memory it reads and writes by way of the host.
type World struct {
	rank, ranks int
	timeout     time.Duration

	// All calls are made on one thread. Nothing interrupts MPI, so after a time-out that thread is
	// left behind, with the memory that it uses.
	mpi   functions
	calls chan func()

	mu      sync.Mutex
	staging []byte
	broken  error // why no more collectives can run
	orderly bool  // whether all ranks know that, and so can finalise
}

// A rank that waits for others to arrive soon sleeps, but one whose data is on its way does not.
const (
	spinToMeet = 200 * time.Microsecond
	spinToMove = 5 * time.Second
)

var started atomic.Bool

// Start joins the other processes. The rank and their number are what the launcher said.
func Start(rank, ranks int, timeout time.Duration) (*World, error) {
	w := &World{rank: rank, ranks: ranks, timeout: timeout, calls: make(chan func())}
	var err error
	if w.mpi, err = load(); err != nil {
		return nil, wrap(err)
	}
	if started.Swap(true) {
		return nil, errors.New("MPI: a process can start it only once")
	}
	go func() {
		runtime.LockOSThread()
		for call := range w.calls {
			call()
		}
	}()
	if err := w.do(w.init); err != nil {
		return nil, wrap(err)
	}
	return w, nil
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("MPI: %w", err)
}

func (w *World) init() error {
	var provided, rank, ranks int32
	if err := w.mpi.call("MPI_Init_thread", 0, 0, oneThread, uintptr(unsafe.Pointer(&provided))); err != nil {
		return err
	}
	err := errors.Join(
		w.mpi.call("MPI_Comm_set_errhandler", commWorld, errorsReturn),
		w.mpi.call("MPI_Comm_rank", commWorld, uintptr(unsafe.Pointer(&rank))),
		w.mpi.call("MPI_Comm_size", commWorld, uintptr(unsafe.Pointer(&ranks))))
	if err == nil && (int(rank) != w.rank || int(ranks) != w.ranks) {
		err = fmt.Errorf("the launcher made this rank %d of %d, but %q finds it is %d of %d: use that library's own mpiexec, or srun --mpi=pmi2",
			w.rank, w.ranks, w.mpi.version(), rank, ranks)
	}
	return err
}

// do calls f on MPI's thread, and waits for it no longer than the time-out.
func (w *World) do(f func() error) error {
	done := make(chan error, 1)
	w.calls <- func() { done <- f() }
	select {
	case err := <-done:
		return err
	case <-time.After(w.timeout):
		return fmt.Errorf("the other ranks did not answer within %v", w.timeout)
	}
}

// Rank implements [backend.Group].
func (w *World) Rank() (rank, ranks int) { return w.rank, w.ranks }

// meet waits until every rank is about to run a collective, or with nil to close, and checks that it is
// the same one. MPI would mix up their data, or wait for ever. The caller holds w.mu.
func (w *World) meet(k *backend.Collective) error {
	if w.broken != nil {
		return w.broken
	}
	// The greatest of these over the ranks tell who is closing, and whether the rest agree.
	var closing, form, size int64
	if k == nil {
		closing = int64(w.rank) + 1
	} else {
		form, size = int64(k.Root)<<16|int64(k.Kind)<<8|int64(k.DType), int64(k.N)
	}
	all := &[...]int64{closing, form, -form, size, -size}
	w.broken = w.do(func() error {
		return w.mpi.complete(spinToMeet, "MPI_Iallreduce", inPlace, uintptr(unsafe.Pointer(all)), uintptr(len(all)), typeI64, opMax, commWorld)
	})
	if w.broken != nil {
		return w.broken
	}
	switch {
	case all[0] != 0:
		w.broken = fmt.Errorf("rank %d has ended", all[0]-1)
	case all[1] != -all[2] || all[3] != -all[4]:
		w.broken = fmt.Errorf("the ranks are out of step: rank %d is at a %v of %d %v, and another is not", w.rank, k.Kind, k.N, k.DType)
	}
	w.orderly = w.broken != nil
	return w.broken
}

// Close tells the other ranks, whose next collective fails, and waits for them to close too. A launcher
// would take a process that ended sooner for a dead one, and kill the rest.
func (w *World) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.meet(nil); !w.orderly {
		return wrap(err)
	}
	w.broken, w.orderly, w.staging = errors.New("closed"), false, nil
	return wrap(w.do(func() error { return w.mpi.call("MPI_Finalize") }))
}
