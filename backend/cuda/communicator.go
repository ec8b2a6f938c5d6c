package cuda

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// A communicator makes all calls on an NCCL communicator from one thread, on which the context is
// current. NCCL keeps a call's state in the caller's thread, and must not be aborted during a call.
type communicator struct {
	comm     *cu.Comm
	calls    chan func()
	lost     context.Context
	abort    context.CancelCauseFunc // ends what is under way and releases the communicator, in the background
	released chan struct{}           // closed once that is done
}

var errFlushed = errors.New("the group is closed")

func newCommunicator(d *device, comm *cu.Comm) *communicator {
	c := &communicator{comm: comm, calls: make(chan func()), released: make(chan struct{})}
	c.lost, c.abort = context.WithCancelCause(context.Background())
	go func() {
		defer close(c.released)
		c.abort(d.bound(c.serve)) // With no context, this is why calls fail.
	}()
	return c
}

func (c *communicator) serve() error {
	for c.lost.Err() == nil {
		select {
		case call := <-c.calls:
			call()
		case <-c.lost.Done():
		}
	}
	if errors.Is(context.Cause(c.lost), errFlushed) {
		return c.comm.Destroy()
	}
	return c.comm.Abort()
}

// do makes one call and waits until NCCL has done it, or until the communicator is aborted.
func (c *communicator) do(call func(*cu.Comm) error) error {
	result := make(chan error, 1)
	select {
	case c.calls <- func() { result <- c.finish(call(c.comm)) }:
	case <-c.lost.Done():
	}
	select {
	case err := <-result:
		return err
	case <-c.lost.Done():
		return context.Cause(c.lost)
	}
}

// finish polls until the call that returned err is done. Queuing a collective takes less than the
// shortest sleep, so it spins at first.
func (c *communicator) finish(err error) error {
	for start, done := time.Now(), false; err == nil && !done; {
		if time.Since(start) > time.Millisecond {
			time.Sleep(time.Millisecond)
		}
		if err = context.Cause(c.lost); err == nil {
			done, err = c.comm.Poll()
		}
	}
	return err
}

// failure returns what has gone wrong in the background.
func (c *communicator) failure() error { return c.do(func(*cu.Comm) error { return nil }) }

// close releases the communicator, whose collectives have ended. NCCL may wait for other ranks to do
// the same, but a rank that has failed must get to say why.
func (c *communicator) close() {
	defer time.AfterFunc(grace, func() { c.abort(context.DeadlineExceeded) }).Stop()
	c.abort(cmp.Or(c.do((*cu.Comm).Flush), errFlushed))
	select {
	case <-c.released:
	case <-time.After(grace):
	}
}
