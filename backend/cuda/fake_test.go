package cuda

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/dynlib"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx"
)

// A fake imitates the driver and cuBLASLt at the level of their C functions, and runs kernels on
// the interpreter. It does everything as late as it may, and fails the test on whatever would be
// undefined in the real ones.
type fake struct {
	t testing.TB

	cards, capability int
	size              int // of the device's memory
	cluster, version  int // the most blocks in a cluster, and the driver's CUDA

	// fail, if set, gives the result of each call, or zero to let it succeed.
	fail func(symbol string) uintptr

	mu      sync.Mutex
	calls   map[string]int
	dead    uintptr         // the result of all calls once the context is dead
	objects map[uintptr]any // all that is to be released, by handle
	handles uintptr
	memory  backend.Buffer
	used    int
	queue   []func()
	capture *fakeGraph
}

// fakeBase is the address of a fake's memory.
const fakeBase = 0x7f << 40

const (
	resultOutOfMemory    = 2
	resultIllegalAddress = 700
	resultUnknown        = 999
)

func newFake(t testing.TB) *fake {
	return &fake{t: t, cards: 2, capability: 80, version: 12040, size: 2 << 20, calls: map[string]int{}, objects: map[uintptr]any{}}
}

// option makes a device use f.
func (f *fake) option(c *config) {
	c.openDriver = func() (cu.Library, error) { return f.lookup, nil }
	c.openBLAS = func(int) (cu.Library, error) { return f.lookup, nil }
}

// open returns a device that must leave nothing behind when the test ends.
func (f *fake) open(options ...Option) *device {
	f.t.Cleanup(f.checkReleased)
	return openDevice(f.t, append(options, f.option)...)
}

func (f *fake) checkReleased() {
	for object := range maps.Values(f.objects) {
		f.t.Errorf("a %T was never released", object)
	}
}

func (f *fake) count(symbol string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls[symbol]
}

func (f *fake) target() ptx.Target {
	return ptx.Target{Capability: f.capability, Multiprocessors: 2, SharedBytes: 99 << 10, MaxCluster: f.cluster}
}

type fakeCall func(f *fake, a []uintptr) uintptr

func (f *fake) lookup(symbol string) dynlib.Func {
	call := fakeDriver[symbol]
	for _, more := range []map[string]fakeCall{fakeLaunches, fakeBLAS, fakeStreams} {
		if call == nil {
			call = more[symbol]
		}
	}
	if call == nil {
		return nil
	}
	return func(args ...uintptr) uintptr {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls[symbol]++
		result := f.dead
		if result == 0 && f.fail != nil {
			result = f.fail(symbol)
		}
		if result == resultIllegalAddress {
			f.dead = result
		}
		// What failed to be released is not the caller's leak, and a failed capture still ends.
		cleanup := slices.ContainsFunc([]string{"Destroy", "Free", "Unload", "Release", "String", "Synchronize"},
			func(word string) bool { return strings.Contains(symbol, word) })
		if result == 0 || cleanup {
			return max(call(f, args), result)
		}
		if symbol == "cuStreamEndCapture" {
			f.capture = nil
		}
		return result
	}
}

// at returns the pointer that an argument is.
func at[T any](arg uintptr) *T { return *(**T)(unsafe.Pointer(&arg)) }

func give[T any](arg uintptr, v T) uintptr {
	*at[T](arg) = v
	return 0
}

// create gives a new handle to an object, through an argument.
func (f *fake) create(arg uintptr, object any) uintptr {
	f.handles++
	f.objects[f.handles] = object
	return give(arg, f.handles)
}

func find[T any](f *fake, handle uintptr) *T {
	object, ok := f.objects[handle].(*T)
	if !ok {
		f.t.Errorf("%#x is not a live %T", handle, object)
		return new(T)
	}
	return object
}

func destroy[T any](f *fake, a []uintptr) uintptr {
	find[T](f, a[0])
	delete(f.objects, a[0])
	return 0
}

func construct[T any](f *fake, a []uintptr) uintptr { return f.create(a[0], new(T)) }

func succeed(*fake, []uintptr) uintptr { return 0 }

type (
	fakeContext    struct{}
	fakeStream     struct{}
	fakeEvent      struct{ pending int }
	fakeAllocation struct{ size int }
	fakePinned     struct{ bytes []byte }
)

// enqueue asks for work on the one stream.
func (f *fake) enqueue(work func()) uintptr {
	if f.capture != nil {
		f.capture.nodes = append(f.capture.nodes, &fakeNode{work: work, after: slices.Clone(f.capture.nodes)})
	} else {
		f.queue = append(f.queue, work)
	}
	return 0
}

func (f *fake) runWhile(more func() bool) uintptr {
	for ; len(f.queue) > 0 && more(); f.queue = f.queue[1:] {
		f.queue[0]()
	}
	return 0
}

// offset returns where some bytes lie in memory, which must be within one allocation.
func (f *fake) offset(address uintptr, n int) int {
	for start, object := range f.objects {
		if a, ok := object.(*fakeAllocation); ok && start <= address && int(address-start)+n <= a.size {
			return int(address - fakeBase)
		}
	}
	f.t.Errorf("%d bytes at %#x are not allocated", n, address)
	return 0
}

func (f *fake) access(use func(int, []byte) error, address uintptr, bytes []byte) {
	if err := use(f.offset(address, len(bytes)), bytes); err != nil {
		f.t.Error(err)
	}
}

// pinned returns host memory that the fake may use later.
func (f *fake) pinned(address, n uintptr) []byte {
	for start, object := range f.objects {
		if p, ok := object.(*fakePinned); ok && start <= address && int(address-start+n) <= len(p.bytes) {
			return p.bytes[address-start:][:n]
		}
	}
	f.t.Errorf("%d bytes at %#x are not pinned", n, address)
	return make([]byte, n)
}

var fakeMessage = []byte("as the test asked\x00")

var fakeDriver = map[string]fakeCall{
	"cuInit":              succeed,
	"cuCtxSetCurrent":     func(f *fake, a []uintptr) uintptr { find[fakeContext](f, a[0]); return 0 },
	"cuDriverGetVersion":  func(f *fake, a []uintptr) uintptr { return give(a[0], int32(f.version)) },
	"cuGetErrorString":    func(_ *fake, a []uintptr) uintptr { return give(a[1], &fakeMessage[0]) },
	"cuDeviceGetCount":    func(f *fake, a []uintptr) uintptr { return give(a[0], int32(f.cards)) },
	"cuDeviceGet":         func(_ *fake, a []uintptr) uintptr { return give(a[0], int32(a[1])) },
	"cuDeviceGetName":     func(_ *fake, a []uintptr) uintptr { return give(a[0], [5]byte{'F', 'a', 'k', 'e'}) },
	"cuDeviceTotalMem_v2": func(f *fake, a []uintptr) uintptr { return give(a[0], f.size) },
	"cuDeviceGetAttribute": func(f *fake, a []uintptr) uintptr {
		t := f.target()
		return give(a[0], int32(map[uintptr]int{75: t.Capability / 10, 76: t.Capability % 10, 16: t.Multiprocessors, 97: t.SharedBytes, 120: min(f.cluster, 1)}[a[1]]))
	},
	"cuDevicePrimaryCtxRetain": func(f *fake, a []uintptr) uintptr {
		f.memory, _ = ptxsim.New(f.target()).Alloc(f.size)
		return construct[fakeContext](f, a)
	},
	"cuDevicePrimaryCtxRelease_v2": func(f *fake, _ []uintptr) uintptr { return destroy[fakeContext](f, []uintptr{1}) },

	"cuMemAlloc_v2": func(f *fake, a []uintptr) uintptr {
		if int(a[1]) > f.size-f.used {
			return resultOutOfMemory
		}
		address := uintptr(fakeBase + f.used)
		f.objects[address], f.used = &fakeAllocation{int(a[1])}, f.used+roundUp(int(a[1]), backend.Align)
		return give(a[0], address)
	},
	"cuMemFree_v2": func(f *fake, a []uintptr) uintptr {
		if size := roundUp(find[fakeAllocation](f, a[0]).size, backend.Align); int(a[0]-fakeBase)+size == f.used {
			f.used -= size
		}
		return destroy[fakeAllocation](f, a)
	},
	"cuMemGetInfo_v2": func(f *fake, a []uintptr) uintptr { return give(a[0], f.size-f.used) + give(a[1], f.size) },
	"cuMemHostAlloc": func(f *fake, a []uintptr) uintptr {
		bytes := make([]byte, a[1])
		f.objects[uintptr(unsafe.Pointer(&bytes[0]))] = &fakePinned{bytes}
		return give(a[0], &bytes[0])
	},
	"cuMemFreeHost": destroy[fakePinned],
	"cuMemcpyHtoDAsync_v2": func(f *fake, a []uintptr) uintptr {
		return f.enqueue(func() { f.access(f.memory.Write, a[0], f.pinned(a[1], a[2])) })
	},
	"cuMemcpyDtoHAsync_v2": func(f *fake, a []uintptr) uintptr {
		return f.enqueue(func() { f.access(f.memory.Read, a[1], f.pinned(a[0], a[2])) })
	},

	"cuStreamCreate":      construct[fakeStream],
	"cuStreamDestroy_v2":  destroy[fakeStream],
	"cuStreamSynchronize": func(f *fake, _ []uintptr) uintptr { return f.runWhile(func() bool { return true }) },
	"cuEventCreate":       construct[fakeEvent],
	"cuEventDestroy_v2":   destroy[fakeEvent],
	"cuEventRecord": func(f *fake, a []uintptr) uintptr {
		e := find[fakeEvent](f, a[0])
		e.pending++
		return f.enqueue(func() { e.pending-- })
	},
	"cuEventSynchronize": func(f *fake, a []uintptr) uintptr {
		e := find[fakeEvent](f, a[0])
		return f.runWhile(func() bool { return e.pending > 0 })
	},
	// Each timing is shorter than the one before, so the last candidate wins.
	"cuEventElapsedTime": func(f *fake, a []uintptr) uintptr {
		return give(a[0], 0.1/float32(1+f.calls["cuEventElapsedTime"]%1000))
	},
}
