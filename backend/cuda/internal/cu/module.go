package cu

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"github.com/weft-ml/weft/internal/dynlib"
)

var (
	linkCreate        = driverProcs.need("cuLinkCreate_v2", 4)
	linkAddData       = driverProcs.need("cuLinkAddData_v2", 8)
	linkComplete      = driverProcs.need("cuLinkComplete", 3)
	linkDestroy       = driverProcs.need("cuLinkDestroy", 1)
	moduleLoad        = driverProcs.need("cuModuleLoadData", 2)
	moduleCompile     = driverProcs.need("cuModuleLoadDataEx", 5)
	moduleUnload      = driverProcs.need("cuModuleUnload", 1)
	moduleGetFunction = driverProcs.need("cuModuleGetFunction", 3)
	funcSetAttribute  = driverProcs.need("cuFuncSetAttribute", 3)
	launchKernel      = driverProcs.need("cuLaunchKernelEx", 4)
)

// A Module is compiled code on the device.
type Module uintptr

// A Function is a kernel in a Module.
type Function uintptr

// linkable reports whether PTX is as fast when it is compiled as a part of a program, as the linker
// does it. The compiler then ignores setmaxnreg, and a kernel that counts on it spills its sums.
func linkable(source string) bool { return !strings.Contains(source, "setmaxnreg") }

// Load compiles PTX. Its error includes what the compiler said.
//
// Where it can, it goes by way of the linker, since the loader compiles for one thread at a time.
func (d *Driver) Load(source string) (m Module, err error) {
	text, log := append([]byte(source), 0), make([]byte, 2048)
	options := &[...]uint32{jitErrorLog, jitErrorLogSize}
	values := &[...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}
	var pin runtime.Pinner // the linker keeps these until it is destroyed
	pin.Pin(&log[0])
	pin.Pin(options)
	pin.Pin(values)
	defer pin.Unpin()

	if !linkable(source) {
		err = d.call(moduleCompile, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(&text[0])),
			uintptr(len(options)), uintptr(unsafe.Pointer(options)), uintptr(unsafe.Pointer(values)))
		if err != nil {
			return 0, fmt.Errorf("%w: %s", err, dynlib.Text(log))
		}
		return m, nil
	}

	var linker, image, size uintptr
	err = d.call(linkCreate, uintptr(len(options)), uintptr(unsafe.Pointer(options)), uintptr(unsafe.Pointer(values)),
		uintptr(unsafe.Pointer(&linker)))
	if err != nil {
		return 0, err
	}
	defer func() { _ = d.call(linkDestroy, linker) }() // the module, if there is one, does not need it
	if err = d.call(linkAddData, linker, jitInputPTX, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)), 0, 0, 0, 0); err == nil {
		err = d.call(linkComplete, linker, uintptr(unsafe.Pointer(&image)), uintptr(unsafe.Pointer(&size)))
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, dynlib.Text(log))
	}
	err = d.call(moduleLoad, uintptr(unsafe.Pointer(&m)), image)
	return m, err
}

// Unload releases a module, none of whose kernels may be queued.
func (d *Driver) Unload(m Module) error { return d.call(moduleUnload, uintptr(m)) }

// Function finds a kernel.
func (d *Driver) Function(m Module, name string) (f Function, err error) {
	text := append([]byte(name), 0)
	err = d.call(moduleGetFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(&text[0])))
	return f, err
}

// AllowShared sets the most dynamic shared memory with which f can be launched.
func (d *Driver) AllowShared(f Function, bytes int) error {
	return d.call(funcSetAttribute, uintptr(f), functionMaxDynamicShared, uintptr(bytes))
}

var startEarly = launchAttribute{id: launchProgrammatic, value: [8]uint64{1}}

// Launch queues a kernel. The driver has copied its parameters on return. An early kernel may start
// while the one before it runs, as with [Driver.Overlap].
func (d *Driver) Launch(s Stream, l *Launch, early bool) error {
	config := &LaunchConfig{Grid: l.Grid, Block: l.Block, Shared: l.Shared, stream: s}
	if early {
		config.attributes, config.count = &startEarly, 1
	}
	return d.call(launchKernel, uintptr(unsafe.Pointer(config)), uintptr(l.Function), uintptr(unsafe.Pointer(l.Params)), 0)
}

// MaxParamBytes is the most that the parameters of a kernel may take on every card.
const MaxParamBytes = 4096

// Params holds the parameters of one launch at a time. The zero value is empty.
type Params struct {
	data     []byte
	used     int
	pointers []unsafe.Pointer
}

// Reset forgets the parameters.
func (p *Params) Reset() { p.used, p.pointers = 0, p.pointers[:0] }

// Add appends a parameter and returns its bytes for the caller to fill. One of 64 bytes or more
// is aligned to 64.
func (p *Params) Add(size int) []byte {
	const widest = 64
	if p.data == nil || p.used+widest+size > len(p.data) {
		p.data, p.used = make([]byte, widest+max(size, MaxParamBytes)), 0 // pointers keeps the old one alive
	}
	align := uintptr(8)
	if size >= widest {
		align = widest
	}
	p.used += int(-uintptr(unsafe.Pointer(&p.data[p.used])) % align)
	param := p.data[p.used : p.used+size]
	p.used += size
	p.pointers = append(p.pointers, unsafe.Pointer(&param[0]))
	return param
}

// List returns the parameters as a [Launch] takes them. It is valid until the next Reset.
func (p *Params) List() *unsafe.Pointer { return unsafe.SliceData(p.pointers) }
