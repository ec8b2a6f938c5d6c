package webgpu

import (
	"cmp"
	"runtime"
	"sync"
	"time"

	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
)

// These bound the work that the host may be ahead by, and the memory that the library keeps for it.
const (
	maxInFlight   = 16       // submissions
	maxDispatches = 4096     // in one submission
	maxStaged     = 64 << 20 // bytes written, in all those in flight
)

// A queue gathers commands into submissions, each of which costs the driver far more than a dispatch.
type queue struct {
	pending    []dispatch     // that follow the commands
	commands   *wgpu.Commands // nil if there are none
	dispatches int            // among both
	written    bool           // whether writes await a submission
	staged     int
	inFlight   []wgpu.Submission

	reading      sync.Mutex // held to use readback, and taken before the device's lock
	readback     wgpu.Buffer
	readbackSize int
}

// A dispatch holds no references, so it has to be recorded before its pipeline or its group is released.
type dispatch struct {
	pipeline wgpu.Pipeline
	group    wgpu.Group
	grid     [2]int
}

// record adds the pending dispatches to the commands, and returns those. If that fails, work that was accepted is lost, so
// the device is broken for good.
func (d *device) record() (_ *wgpu.Commands, err error) {
	q := &d.queue
	pending := q.pending
	if q.pending = q.pending[:0]; q.commands == nil {
		if q.commands, err = d.gpu.NewCommands(); err != nil {
			d.err = cmp.Or(d.err, err)
			return nil, err
		}
	}
	for _, p := range pending {
		q.commands.Dispatch(p.pipeline, p.group, p.grid)
	}
	return q.commands, nil
}

func (d *device) dispatch(p wgpu.Pipeline, g wgpu.Group, grid [2]int) error {
	d.queue.pending = append(d.queue.pending, dispatch{p, g, grid})
	if d.queue.dispatches++; d.queue.dispatches == maxDispatches {
		return d.submit()
	}
	return nil
}

// gathered reports whether any command awaits a submission.
func (q *queue) gathered() bool { return q.commands != nil || len(q.pending) > 0 }

// write queues a write of whole words, after all that came before.
func (d *device) write(b wgpu.Buffer, offset int, src []byte) error {
	var err error
	if d.queue.staged+len(src) > maxStaged {
		err = d.drain()
	} else if d.queue.gathered() { // A submission starts with its writes.
		err = d.submit()
	}
	if err != nil {
		return err
	}
	return d.writeEarly(b, offset, src)
}

// writeEarly is write for memory that none of the gathered commands uses.
func (d *device) writeEarly(b wgpu.Buffer, offset int, src []byte) error {
	d.queue.written, d.queue.staged = true, d.queue.staged+len(src)
	return d.gpu.Write(b, offset, src)
}

// manyDispatches take the library longer to encode than it takes to hand them to another thread.
const manyDispatches = 12

// Flush makes the device a [backend.Flusher]. A long submission is made by a goroutine, while the caller builds its next
// step. That takes over the lock, so no later call can pass it, and the device keeps its error.
func (d *device) Flush() error {
	d.mu.Lock()
	if d.err != nil || d.queue.dispatches < manyDispatches {
		d.mu.Unlock()
		return d.use(d.submit)
	}
	go func() {
		defer d.mu.Unlock()
		_ = d.submit()
	}()
	return nil
}

// submit starts what has been gathered. If that fails, work that was accepted is lost, so the device
// is broken for good.
func (d *device) submit() error {
	q := &d.queue
	if !q.gathered() && !q.written {
		return nil
	}
	c, err := d.record()
	if q.commands, q.dispatches, q.written = nil, 0, false; err == nil {
		var s wgpu.Submission
		s, err = c.Submit()
		q.inFlight = append(q.inFlight, s)
	}
	if err == nil && len(q.inFlight) > maxInFlight {
		err, q.inFlight = d.gpu.Wait(q.inFlight[0]), q.inFlight[1:]
	}
	d.err = cmp.Or(d.err, err)
	return err
}

// drain waits for all work.
func (d *device) drain() error {
	q := &d.queue
	if err := d.submit(); err != nil || len(q.inFlight) == 0 {
		return err
	}
	last := q.inFlight[len(q.inFlight)-1]
	q.inFlight, q.staged = nil, 0
	return d.gpu.Wait(last)
}

// read shows use some whole words of a buffer, once the work so far is done. It holds the device's lock only in
// moments, so other goroutines go on queueing theirs.
func (d *device) read(locate func() (wgpu.Binding, error), use func([]byte)) error {
	d.queue.reading.Lock()
	defer d.queue.reading.Unlock()
	var src wgpu.Binding
	err := d.use(func() (err error) {
		if src, err = locate(); err != nil {
			return err
		}
		return d.startRead(src)
	})
	for start, done := time.Now(), false; err == nil && !done; {
		err = d.use(func() error {
			done, d.err = d.gpu.TryRead(d.queue.readback, src.Size, use) // After a failure it may still be mapped.
			return d.err
		})
		if waited := time.Since(start); !done && waited > spinTime {
			time.Sleep(waited / 64)
		} else if !done {
			runtime.Gosched()
		}
	}
	return err
}

// spinTime is how long a read polls without sleeping. A sleep takes up to a millisecond, however little is asked for.
const spinTime = 5 * time.Millisecond

func (d *device) startRead(src wgpu.Binding) error {
	q := &d.queue
	if q.readbackSize < src.Size {
		size := min(max(2*src.Size, 1<<16), chunk)
		b, err := d.gpu.NewBuffer(wgpu.Readback, size)
		if err != nil {
			return err
		}
		d.freeReadback()
		q.readback, q.readbackSize = b, size
	}
	c, err := d.record()
	if err != nil {
		return err
	}
	c.Copy(q.readback, src)
	if err := d.submit(); err != nil {
		return err
	}
	d.err = d.gpu.Map(q.readback, src.Size)
	return d.err
}

func (d *device) freeReadback() {
	if d.queue.readback != 0 {
		d.gpu.FreeBuffer(d.queue.readback)
	}
}
