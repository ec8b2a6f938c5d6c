package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/ptx"
)

var errClosed = errors.New("the device is closed")

// A device is one GPU.
//
// A call reaches the driver only inside [device.enter], and Close waits for all such calls. It
// touches the queue, or anything that queued work uses, only inside [device.do].
type device struct {
	driver    *cu.Driver
	card      cu.Card
	context   cu.Context
	config    config
	info      backend.Info
	target    ptx.Target
	generator *ptx.Generator

	gate   sync.Mutex // orders entering against closing
	closed bool
	inside sync.WaitGroup

	modules   modules
	vendor    vendor
	downloads downloads

	mu       sync.Mutex // guards the rest
	stream   cu.Stream
	backlog  backlog // whose goroutine, while it lasts, has the stream, pace and params
	uploads  uploads
	copier   copier
	pace     pace
	tuner    tuner
	params   cu.Params
	held     int                   // bytes in buffers
	children map[resource]struct{} // all that Close must release
	events   []cu.Event            // likewise, and so is pinned
	pinned   []cu.Pinned
}

// A resource is something that callers free, or else Close does.
type resource interface {
	// release is called once, with the device's lock held.
	release() error
}

func newDevice(driver *cu.Driver, ordinal int, card cu.Card, c config) (*device, error) {
	version, err := driver.Version()
	if err != nil {
		return nil, err
	}
	context, err := driver.Retain(card)
	if err != nil {
		return nil, err
	}
	d := &device{
		driver: driver, card: card, context: context, config: c,
		info: backend.Info{Name: fmt.Sprintf("cuda:%d", ordinal), Detail: detail(card, version, c), Memory: card.Memory},
		target: ptx.Target{
			Capability: card.Capability, Multiprocessors: card.SMs, SharedBytes: card.MaxShared, CUDA: version,
			Deterministic: c.deterministic, TF32: c.tf32,
			FastF64: strings.Contains(card.Name, "H100") || strings.Contains(card.Name, "H200"), // An H800 and an H20 have little.
		},
		downloads: make(downloads, downloadPages), children: map[resource]struct{}{},
	}
	d.info.MaxOperands, d.info.Autotunes = maxOperands, !c.deterministic
	d.modules.init(d)
	d.vendor.init(d, version)
	for range downloadPages {
		d.downloads <- new(page)
	}
	err = d.bound(func() (err error) {
		if d.target.MaxCluster, err = driver.MaxCluster(card); err != nil {
			return err
		}
		d.stream, err = driver.NewStream()
		return err
	})
	if err != nil {
		return nil, errors.Join(err, driver.Release(card))
	}
	d.generator = ptx.NewGenerator(d.target)
	return d, nil
}

// maxOperands keeps a loop's addresses and strides within [cu.MaxParamBytes].
const maxOperands = 48

func detail(card cu.Card, version int, c config) string {
	s := fmt.Sprintf("%s, sm_%d, %d multiprocessors, CUDA %d.%d", card.Name, card.Capability, card.SMs, version/1000, version%1000/10)
	if c.driverOnly {
		s += ", driver only"
	}
	if c.deterministic {
		s += ", deterministic"
	}
	if c.tf32 {
		s += ", TF32"
	}
	return s
}

func (d *device) Info() backend.Info { return d.info }

// admit holds Close off until the caller calls d.inside.Done.
func (d *device) admit() error {
	d.gate.Lock()
	defer d.gate.Unlock()
	if d.closed {
		return errClosed
	}
	d.inside.Add(1)
	return nil
}

// usable returns the reason why no work can be done, if there is one.
func (d *device) usable() error {
	if err := d.admit(); err != nil {
		return err
	}
	defer d.inside.Done()
	return d.fault()
}

func (d *device) fault() error { return cmp.Or(d.driver.Fault(), d.backlog.err()) }

// bound calls f on a thread that has the context.
func (d *device) bound(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.driver.SetCurrent(d.context); err != nil {
		return err
	}
	return f()
}

// enter calls f where it may use the driver, unless the device is closed or dead.
func (d *device) enter(f func() error) error {
	if err := d.admit(); err != nil {
		return err
	}
	defer d.inside.Done()
	if err := d.fault(); err != nil {
		return err
	}
	return d.bound(f)
}

// ahead calls f with the device's lock. It may reach the stream only through the backlog.
func (d *device) ahead(f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return f()
}

// locked calls f with the device's lock, and the stream to itself.
func (d *device) locked(f func() error) error {
	return d.ahead(func() error {
		if err := d.backlog.wait(); err != nil {
			return err
		}
		return f()
	})
}

// do calls f where it may use the driver and the queue.
func (d *device) do(f func() error) error {
	return d.enter(func() error { return d.locked(f) })
}

// doAhead is do for an f that need not wait for the backlog.
func (d *device) doAhead(f func() error) error {
	return d.enter(func() error { return d.ahead(f) })
}

// free releases r unless that has been done. Nobody can be told of a failure, but if the context
// has died, the next call will say so.
func (d *device) free(r resource) { _ = d.do(func() error { return d.disown(r) }) }

// disown is free for one who holds the device's lock.
func (d *device) disown(r resource) error {
	if _, ok := d.children[r]; !ok {
		return nil
	}
	delete(d.children, r)
	return r.release()
}

// Close releases all that it can, whatever fails. A second Close is an error.
func (d *device) Close() error {
	d.gate.Lock()
	closed := d.closed
	d.closed = true
	d.gate.Unlock()
	if closed {
		return wrap(errClosed)
	}
	d.inside.Wait()

	err := errors.Join(d.backlog.wait(), d.bound(func() error { return d.ahead(d.releaseAll) }), d.driver.Release(d.card))
	if fault := d.driver.Fault(); fault != nil {
		err = fault // and not once for each thing that could then not be released
	}
	return wrap(err)
}

func (d *device) releaseAll() error {
	errs := []error{d.driver.Drain(d.stream)}
	for r := range d.children {
		errs = append(errs, r.release())
	}
	clear(d.children)
	for _, p := range d.pinned {
		errs = append(errs, d.driver.FreePinned(p))
	}
	return errors.Join(append(errs, destroyEvents(d, append(d.events, d.pace.marks[:]...)...), d.vendor.close(), d.modules.close(), d.driver.DestroyStream(d.stream))...)
}

// needEvent sets e, unless it is set, to an event that lasts until Close. It needs the device's lock.
func (d *device) needEvent(e *cu.Event, timed bool) (err error) {
	if *e == 0 {
		*e, err = d.driver.NewEvent(timed)
		d.events = append(d.events, *e)
	}
	return err
}

func destroyEvents(d *device, events ...cu.Event) (err error) {
	for _, e := range events {
		if e != 0 {
			err = errors.Join(err, d.driver.DestroyEvent(e))
		}
	}
	return err
}
