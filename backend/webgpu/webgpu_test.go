package webgpu

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/webgpu/internal/wgpu"
	"github.com/weft-ml/weft/conformance"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

// needAdapter skips the test without an adapter, unless WEFT_WGPU says that there should be one.
func needAdapter(t testing.TB) {
	t.Helper()
	if _, err := Adapters(); err != nil && os.Getenv("WEFT_WGPU") == "" {
		t.Skip(err)
	}
}

func open(t testing.TB, options ...Option) *device {
	t.Helper()
	needAdapter(t)
	b, err := New(0, options...)
	testenv.Must(t, err)
	t.Cleanup(func() { b.Close() })
	return b.(*device)
}

// withLimits has the adapter seem to have lower limits.
func withLimits(storageBuffers uint32, buffer uint64) Option {
	return func(c *config) { c.limits.StorageBuffers, c.limits.Buffer = storageBuffers, buffer }
}

// Mesa's software Vulkan takes minutes to compile the shaders of the whole suite, which is left to
// weft check. This takes a part of it, under WebGPU's default of 8 storage buffers.
func TestConformance(t *testing.T) {
	needAdapter(t)
	conformance.Run(t, func() (backend.Backend, error) { return New(0, withLimits(8, 128<<20)) }, conformance.Effort(0.025*float64(*more)))
}

func TestAKernelFitsMetalsBufferSlots(t *testing.T) {
	needAdapter(t)
	adapters, _ := wgpu.Adapters()
	metal := adapters[0]
	metal.API, metal.Limits.StorageBuffers = "Metal", min(metal.Limits.StorageBuffers, 31)
	countSlots := func(source string) string {
		if slots := strings.Count(source, "@binding") + 1; slots > 31 { // wgpu adds one for the buffers' sizes
			t.Errorf("a shader takes %d slots", slots)
		}
		return source
	}
	d, err := newDevice("webgpu", metal, []Option{func(c *config) { c.alter = countSlots }})
	testenv.Must(t, err)
	dev := ops.NewDevice(d, ops.WithFallback(nil))
	defer dev.Close()
	for _, terms := range []int{26, 27, 28, 29, 30, 64} {
		x := ops.Zeros(dev, ops.F32, 1<<16)
		for i := range terms {
			x = x.Add(ops.FromSlice(dev, slices.Repeat([]float32{float32(i % 2)}, 1<<16)))
		}
		// Long rows are reduced in two steps, with scratch between them.
		if got, err := x.Sub(x.Mean().Mul(2)).Sum().Item(); err != nil || got != -float64(terms/2<<16) {
			t.Errorf("%d terms give %v and %v", terms, got, err)
		}
		testenv.Must(t, ops.Eval(x))
	}
	wide := backend.Loop{Axes: []backend.Axis{{Size: 1}}}
	for i := range 30 {
		wide.Args = append(wide.Args, backend.Operand{DType: backend.F32, Strides: []int{1}})
		wide.Body = append(wide.Body, backend.Instr{Op: []backend.Op{backend.Load, backend.Store}[min(i, 1)], Type: backend.F32, Index: i})
	}
	if _, err := d.Compile(&wide); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a loop of 30 operands gives %v", err)
	}
}

func TestBuffersKeepAnyBytesAtAnyOffset(t *testing.T) {
	d, r := open(t), rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 23, 2*chunk + 7} {
		b, err := d.Alloc(size)
		testenv.Must(t, err)
		want := make([]byte, size)
		testenv.Must(t, b.Write(0, want))
		for _, offset := range []int{0, 1, 2, 3, 5} {
			for _, n := range []int{0, 1, 2, 3, 4, 9, size - 6} {
				if n < 0 || offset+n > size || size > chunk && offset != 3 {
					continue
				}
				_, _ = r.Read(want[offset:][:n])
				got := make([]byte, size)
				testenv.Must(t, errors.Join(b.Write(offset, want[offset:][:n]), b.Read(0, got[:offset]), b.Read(offset, got[offset:])))
				if !bytes.Equal(got, want) {
					t.Fatalf("a buffer of %d bytes is wrong after writing %d at %d", size, n, offset)
				}
			}
		}
		testenv.WantError(t, b.Write(size, []byte{0}), "outside a buffer")
		testenv.WantError(t, b.Read(-1, []byte{0}), "outside a buffer")
		b.Free()
		testenv.WantError(t, b.Read(0, []byte{0}), "freed")
	}
}

func TestAPlanIsOneSubmission(t *testing.T) {
	d := open(t)
	dev := ops.NewDevice(d)
	x := ops.NewRNG(dev, 1).Rand(ops.F32, 4, 4)
	testenv.Must(t, ops.Eval(x))
	for range 3 { // The first run also compiles.
		before := len(d.queue.inFlight)
		testenv.Must(t, ops.Eval(x.MatMul(x).Mul(0.5).Softmax(0).MatMul(x).Sum()))
		if n := len(d.queue.inFlight) - before; n != 1 || d.queue.gathered() {
			t.Errorf("a plan took %d submissions, and left commands: %t", n, d.queue.gathered())
		}
	}
}

func TestLaterCallsFollowALongSubmission(t *testing.T) {
	d, kernel := open(t), kerneltest.NewLoop(1)
	kernel.Store(kernel.Op(backend.Add, kernel.Load(backend.U32), kernel.Const(backend.U32, 1)))
	b, err := d.Alloc(4)
	testenv.Must(t, err)
	for start := range byte(20) {
		e, err := d.Compile(kernel.Loop)
		testenv.Must(t, errors.Join(err, b.Write(0, []byte{start, 0, 0, 0})))
		for range 2 * manyDispatches {
			testenv.Must(t, e.Run([]backend.Span{{Buffer: b, Size: 4}, {Buffer: b, Size: 4}}))
		}
		if start%2 == 0 { // Otherwise it is freed while its dispatches are pending.
			testenv.Must(t, d.Flush())
		}
		e.Free()
		got := make([]byte, 4)
		if testenv.Must(t, b.Read(0, got)); got[0] != start+2*manyDispatches {
			t.Fatalf("counting from %d gives %d", start, got[0])
		}
	}
}

func TestTemporariesSpanSeveralBuffers(t *testing.T) {
	const n = 250 // A matrix is just under the limit, and over it once the pool has rounded its size.
	dev := ops.NewDevice(open(t, withLimits(8, 4*n*n+backend.Align)))
	x := ops.Ones(dev, ops.F32, n, n)
	testenv.Must(t, ops.Eval(x))
	for range 2 {
		a := x.MatMul(x)
		b := a.MatMul(x).Div(n)
		got, err := ops.ToSlice[float32](a.MatMul(b).Add(a).Add(b))
		testenv.Must(t, err)
		if want := float32(n*n*n + 2*n); slices.Min(got) != want || slices.Max(got) != want {
			t.Errorf("got %v to %v, want %v", slices.Min(got), slices.Max(got), want)
		}
	}
}

func TestATensorOverTheLimitIsAnError(t *testing.T) {
	d := open(t)
	dev, n := ops.NewDevice(d), d.info.MaxBuffer/4+1
	_, direct := d.Alloc(4 * n)
	column := ops.FromSlice(dev, []float32{1}).Expand(n/8+1, 8)
	for _, err := range []error{
		direct,
		ops.Eval(ops.FromSlice(ops.NewDevice(open(t, withLimits(8, 1<<20))), make([]float32, 1<<18+1))),
		ops.Eval(ops.Ones(dev, ops.F32, n)),
		ops.Eval(column.MatMul(ops.Ones(dev, ops.F32, 8, 8)).Sum()), // a temporary
	} {
		if testenv.WantError(t, err, "webgpu:0", "over the", "limit"); !errors.Is(err, ops.ErrOutOfMemory) {
			t.Errorf("%v is no ErrOutOfMemory", err)
		}
	}
	if sum, err := ops.Ones(dev, ops.F32, 5).Sum().Item(); sum != 5 || err != nil {
		t.Errorf("afterwards a sum of 5 is %v, %v", sum, err)
	}
}

// The memory of a software adapter is the process's, which a shell can limit.
func TestAFullDeviceIsOutOfMemory(t *testing.T) {
	const limitKiB = 8 << 20
	if adapters, err := Adapters(); err != nil || !adapters[0].Software || runtime.GOOS != "linux" {
		t.Skip("needs a software adapter on Linux")
	}
	if os.Getenv("WEFT_TEST_LIMITED") == "" {
		cmd := exec.Command("sh", "-c", fmt.Sprintf(`ulimit -v %d && exec "$0" -test.run '^%s$'`, limitKiB, t.Name()), os.Args[0])
		cmd.Env = append(os.Environ(), "WEFT_TEST_LIMITED=1", "MALLOC_ARENA_MAX=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	d := open(t)
	var held []backend.Buffer
	for {
		b, err := d.Alloc(d.info.MaxBuffer)
		if err == nil {
			held = append(held, b)
			continue
		}
		for _, b := range held {
			b.Free()
		}
		if _, again := d.Alloc(d.info.MaxBuffer); !errors.Is(err, backend.ErrOutOfMemory) || again != nil {
			t.Errorf("got %v after %d buffers, and %v once they were freed", err, len(held), again)
		}
		return
	}
}

func TestALostDeviceIsAnError(t *testing.T) {
	kernel := kerneltest.NewLoop(1)
	kernel.Store(kernel.Const(backend.F32, 1))
	for _, pending := range []bool{false, true} {
		for first := range 5 { // Any call may be the one that finds out.
			d := open(t)
			b, errAlloc := d.Alloc(4)
			e, errCompile := d.Compile(kernel.Loop)
			run := func() error { return e.Run([]backend.Span{{Buffer: b, Size: 4}}) }
			testenv.Must(t, errors.Join(errAlloc, errCompile, run()))
			if !pending {
				testenv.Must(t, d.Flush())
			}
			d.gpu.Destroy()
			calls := []func() error{
				func() error { return errors.Join(run(), d.Flush()) },
				func() error { return b.Read(0, make([]byte, 4)) },
				func() error { return b.Write(0, make([]byte, 4)) },
				func() error { _, err := d.Alloc(4); return err },
			}
			for _, call := range calls[first:] {
				testenv.WantError(t, call(), "webgpu:0: the device is lost")
			}
			b.Free()
			e.Free()
			if err := d.Close(); pending || first < len(calls) { // Otherwise no work was lost.
				testenv.WantError(t, err, "lost")
			}
		}
	}
}

func TestAClosedDeviceIsAnError(t *testing.T) {
	d := open(t)
	b, err := d.Alloc(4)
	testenv.Must(t, errors.Join(err, d.Close()))
	b.Free()
	testenv.WantError(t, b.Write(0, []byte{1}), "closed")
	testenv.WantError(t, d.Close(), "closed")
}

func TestNoAdapterIsAnError(t *testing.T) {
	const nowhere = "/nonexistent.json"
	if os.Getenv("VK_ICD_FILENAMES") == nowhere {
		_, err := New(0)
		testenv.WantError(t, err, "there is no adapter", "Vulkan driver")
		return
	}
	if needAdapter(t); runtime.GOOS != "linux" {
		t.Skip("hides the adapters through Vulkan's loader")
	}
	_, err := New(99)
	testenv.WantError(t, err, "webgpu:99", "no such adapter")
	cmd := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "VK_ICD_FILENAMES="+nowhere, "VK_DRIVER_FILES="+nowhere)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestGoroutinesShareADevice(t *testing.T) {
	dev := ops.NewDevice(open(t))
	var running sync.WaitGroup
	for g := range 8 {
		running.Go(func() {
			for i := range 30 {
				n := 2 + g + i%5
				x := ops.FromSlice(dev, slices.Repeat([]bool{true}, n))
				if sum, err := x.Cast(ops.F32).Mul(i).Sum().Item(); sum != float64(n*i) || err != nil {
					t.Errorf("%d times %d is %v, %v", n, i, sum, err)
				}
				x.Free()
			}
		})
	}
	running.Wait()
}
