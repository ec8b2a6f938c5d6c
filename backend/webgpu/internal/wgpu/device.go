package wgpu

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
)

// A Device is an open adapter with its queue. It serves one goroutine at a time.
type Device struct {
	lib           *library
	id            uintptr // by which callbacks find it
	handle, queue uintptr
	layouts       map[Signature]layout

	mu      sync.Mutex // guards what the callbacks set
	failure error      // of the latest call
	lost    error
	mapped  bool
}

var (
	devices sync.Map // *Device by id
	lastID  atomic.Uintptr
)

// notify runs f on the device with the given id, if that is still open.
func notify(id uintptr, f func(*Device)) {
	if found, ok := devices.Load(id); ok {
		d := found.(*Device)
		d.mu.Lock()
		defer d.mu.Unlock()
		f(d)
	}
}

func (d *Device) lose(message stringView) {
	d.lost = cmp.Or(d.lost, fmt.Errorf("the device is lost: %v", message))
}

// callbacks are shared by all devices, since a process can make only so many.
var callbacks = sync.OnceValue(func() (c struct{ opened, failed, lost, mapped uintptr }) {
	c.opened = newCallback(func(status, device uintptr, message stringView, id uintptr) {
		notify(id, func(d *Device) {
			if d.handle = device; uint32(status) != requestSuccess {
				d.failure = errors.New(message.String())
			}
		})
	})
	c.failed = newCallback(func(_, kind uintptr, message stringView, id uintptr) {
		// Some calls report a loss, or a lack of memory, as a mistake of the caller's.
		notify(id, func(d *Device) {
			switch text := message.String(); {
			case strings.Contains(text, "device is lost"):
				d.lose(message)
			case uint32(kind) == outOfMemory || strings.Contains(text, "Not enough memory"):
				d.failure = cmp.Or(d.failure, backend.ErrOutOfMemory)
			default:
				d.failure = cmp.Or(d.failure, errors.New(text))
			}
		})
	})
	c.lost = newCallback(func(_, _ uintptr, message stringView, id uintptr) {
		notify(id, func(d *Device) { d.lose(message) })
	})
	c.mapped = newShortCallback(func(status uintptr, message stringView, id uintptr) {
		notify(id, func(d *Device) {
			if d.mapped = uint32(status) == mapSuccess; !d.mapped {
				d.failure = cmp.Or(d.failure, fmt.Errorf("mapping a buffer: %v", message))
			}
		})
	})
	return c
})

// Open returns a device with the adapter's own limits, which are far above WebGPU's defaults.
func (a Adapter) Open() (*Device, error) {
	d := &Device{lib: a.lib, id: lastID.Add(1), layouts: map[Signature]layout{}}
	devices.Store(d.id, d)
	c, limits := callbacks(), &Limits{}
	callWith(d.lib.AdapterGetLimits, a.handle, limits) // A copy need not keep the blank fields.
	descriptor := &deviceDescriptor{limits: limits, lost: d.callback(c.lost), onError: c.failed, errorUser: d.id}
	d.lib.AdapterRequestDevice(a.handle, descriptor, d.callback(c.opened)) // It calls back at once.
	if err := d.check(); err != nil || d.handle == 0 {
		devices.Delete(d.id)
		return nil, cmp.Or(err, errors.New("the adapter gave no device"))
	}
	d.queue = d.lib.DeviceGetQueue.call(d.handle)
	return d, nil
}

func (d *Device) callback(function uintptr) callbackInfo {
	return callbackInfo{mode: spontaneous, callback: function, user1: d.id}
}

// check returns what has gone wrong since it was last called. A loss is reported for good.
func (d *Device) check() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := cmp.Or(d.lost, d.failure)
	d.failure = nil
	return err
}

var errNoObject = errors.New("wgpu-native returned no object")

// made returns an object that was just made, or releases it if that failed.
func (d *Device) made(object uintptr, release proc) (uintptr, error) {
	err := d.check()
	switch {
	case object == 0:
		return 0, cmp.Or(err, errNoObject)
	case err != nil:
		release.call(object)
		return 0, err
	}
	return object, nil
}

// Destroy makes the device lost, as a reset of the GPU would.
func (d *Device) Destroy() { d.lib.DeviceDestroy.call(d.handle) }

// Release gives up the device. What was made on it must have been released.
func (d *Device) Release() {
	for _, l := range d.layouts {
		d.lib.PipelineLayoutRelease.call(l.pipeline)
		d.lib.BindGroupLayoutRelease.call(l.group)
	}
	d.lib.QueueRelease.call(d.queue)
	d.lib.DeviceRelease.call(d.handle)
	devices.Delete(d.id)
}
