package cu

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"unsafe"

	"github.com/weft-ml/weft/internal/dynlib"
)

var (
	driverProcs procList

	initialize        = driverProcs.need("cuInit", 1)
	driverGetVersion  = driverProcs.need("cuDriverGetVersion", 1)
	getErrorString    = driverProcs.need("cuGetErrorString", 2)
	deviceGetCount    = driverProcs.need("cuDeviceGetCount", 1)
	deviceGet         = driverProcs.need("cuDeviceGet", 2)
	deviceGetName     = driverProcs.need("cuDeviceGetName", 3)
	deviceGetProperty = driverProcs.need("cuDeviceGetAttribute", 3)
	deviceTotalMem    = driverProcs.need("cuDeviceTotalMem_v2", 2)
	contextRetain     = driverProcs.need("cuDevicePrimaryCtxRetain", 2)
	contextRelease    = driverProcs.need("cuDevicePrimaryCtxRelease_v2", 1)
	contextSetCurrent = driverProcs.need("cuCtxSetCurrent", 1)
)

// A Result is a failure's code in the driver.
type Result uint32

func (r Result) Error() string { return "CUDA error " + strconv.Itoa(int(r)) }

func (r Result) killsContext() bool {
	switch r {
	case errECC, errNVLink, errContained, errIllegalAddress, errTimeout, errDestroyed, errAssert, errStack,
		errIllegalInstruction, errMisaligned, errAddressSpace, errProgramCounter, errLaunchFailed:
		return true
	default:
		return false
	}
}

// A Driver makes the calls for one context. Its errors wrap a [Result].
type Driver struct {
	table table
	fault atomic.Pointer[error]
}

// NewDriver initialises the driver in lib.
func NewDriver(lib Library) (*Driver, error) {
	t, err := driverProcs.resolve(lib)
	if err != nil {
		return nil, fmt.Errorf("the NVIDIA driver is too old, since %w: install release 525 (CUDA 12.0) or later", err)
	}
	d := &Driver{table: t}
	if err := d.call(initialize, 0); err != nil {
		return nil, err
	}
	return d, nil
}

// Fault returns the error that killed the context, or nil while it lives.
func (d *Driver) Fault() error {
	if err := d.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// Condemn makes err the fault, unless there is one.
func (d *Driver) Condemn(err error) { d.fault.CompareAndSwap(nil, &err) }

//go:uintptrescapes
func (d *Driver) call(p *proc, args ...uintptr) error {
	if result := Result(d.table.invoke(p, args)); result != 0 {
		return d.failure(p, result)
	}
	return nil
}

func (d *Driver) failure(p *proc, result Result) error {
	err := fmt.Errorf("%s: %s (%w)", p.symbol, d.describe(result), result)
	if result.killsContext() {
		d.Condemn(fmt.Errorf("a fault has killed the CUDA context, and the process must restart to use this GPU: %w", err))
		return d.Fault()
	}
	return err
}

func (d *Driver) describe(result Result) string {
	var text *byte
	if d.quietly(getErrorString, uintptr(result), uintptr(unsafe.Pointer(&text))) != 0 || text == nil {
		return "unknown error"
	}
	return goString(text)
}

// goString copies a string of C's, which may be nil.
func goString(text *byte) string {
	n := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}

//go:uintptrescapes
func (d *Driver) quietly(p *proc, args ...uintptr) Result { return Result(d.table.invoke(p, args)) }

// Version returns the newest CUDA that the driver supports, as 1000·major + 10·minor.
func (d *Driver) Version() (int, error) {
	var version int32
	err := d.call(driverGetVersion, uintptr(unsafe.Pointer(&version)))
	return int(version), err
}

// Count returns the number of GPUs.
func (d *Driver) Count() (int, error) {
	var n int32
	err := d.call(deviceGetCount, uintptr(unsafe.Pointer(&n)))
	return int(n), err
}

// A Card is a GPU.
type Card struct {
	Name       string
	Memory     int // bytes
	Capability int // 10·major + minor
	SMs        int
	MaxShared  int  // bytes of shared memory that a block can ask for
	Clusters   bool // whether it launches thread block clusters

	handle int32
}

// Card describes the GPU with the given ordinal.
func (d *Driver) Card(ordinal int) (Card, error) {
	var c Card
	if err := d.call(deviceGet, uintptr(unsafe.Pointer(&c.handle)), uintptr(ordinal)); err != nil {
		return c, err
	}
	name := make([]byte, 256)
	if err := d.call(deviceGetName, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), uintptr(c.handle)); err != nil {
		return c, err
	}
	var values [5]int32
	for i, attribute := range [...]uintptr{attributeMajor, attributeMinor, attributeSMs, attributeMaxShared, attributeClusters} {
		if err := d.call(deviceGetProperty, uintptr(unsafe.Pointer(&values[i])), attribute, uintptr(c.handle)); err != nil {
			return c, err
		}
	}
	c.Name, c.Capability, c.SMs, c.MaxShared = dynlib.Text(name), int(10*values[0]+values[1]), int(values[2]), int(values[3])
	c.Clusters = values[4] != 0
	err := d.call(deviceTotalMem, uintptr(unsafe.Pointer(&c.Memory)), uintptr(c.handle))
	return c, err
}

// A Context owns all that is made on a card.
type Context uintptr

// Retain returns the card's primary context, which other libraries in the process share.
func (d *Driver) Retain(c Card) (ctx Context, err error) {
	err = d.call(contextRetain, uintptr(unsafe.Pointer(&ctx)), uintptr(c.handle))
	return ctx, err
}

// Release undoes Retain.
func (d *Driver) Release(c Card) error { return d.call(contextRelease, uintptr(c.handle)) }

// SetCurrent binds a context to the calling thread.
func (d *Driver) SetCurrent(ctx Context) error { return d.call(contextSetCurrent, uintptr(ctx)) }
