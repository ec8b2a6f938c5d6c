package cuda

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// maxBacklog is how many calls may wait in a backlog.
const maxBacklog = 1024

// A backlog holds calls that queue work on the stream, for a goroutine of its own to make in order. Kernels at new sizes
// are launched one by one, which takes the driver about 3 µs each. Meanwhile the caller prepares its next step.
//
// Calls are added under the device's lock. So whoever holds that, and has waited for the backlog, has the stream to itself.
type backlog struct {
	mu      sync.Mutex
	calls   []func() error
	working sync.WaitGroup
	busy    bool

	failure atomic.Pointer[error] // It lasts, since later work would read what was never computed.
}

// post has a call made in the background.
func (b *backlog) post(d *device, call func() error) error {
	b.mu.Lock()
	b.calls = append(b.calls, call)
	full := len(b.calls) >= maxBacklog
	if !b.busy {
		b.busy = true
		b.working.Go(func() { b.work(d) })
	}
	if b.mu.Unlock(); full {
		return b.wait()
	}
	return nil
}

// follow makes a call at once, unless it has to wait for others.
func (b *backlog) follow(d *device, call func() error) error {
	b.mu.Lock()
	busy := b.busy
	if b.mu.Unlock(); busy {
		return b.post(d, call)
	}
	return call()
}

func (b *backlog) work(d *device) {
	for calls := b.take(nil); len(calls) > 0; calls = b.take(calls) {
		err := d.bound(func() (err error) {
			for i := 0; i < len(calls) && err == nil && b.err() == nil; i++ {
				err = calls[i]()
			}
			return err
		})
		if err != nil {
			b.failure.CompareAndSwap(nil, new(fmt.Errorf("earlier work could not be queued, and the device must be opened again: %w", err)))
		}
	}
}

// take returns the calls that wait, in exchange for those that have been made. If there are none, the goroutine must end.
func (b *backlog) take(made []func() error) (calls []func() error) {
	clear(made)
	b.mu.Lock()
	defer b.mu.Unlock()
	calls, b.calls, b.busy = b.calls, made[:0], len(b.calls) > 0
	return calls
}

// wait returns when all calls have been made.
func (b *backlog) wait() error {
	b.working.Wait()
	return b.err()
}

func (b *backlog) err() error {
	if err := b.failure.Load(); err != nil {
		return *err
	}
	return nil
}
