package cuda

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/dynlib"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

// onBoth runs a test on a fake with the given memory, and on a real GPU if there is one.
func onBoth(t *testing.T, memory int, test func(t *testing.T, d *device)) {
	t.Run("fake", func(t *testing.T) {
		f := newFake(t)
		f.size = memory
		test(t, f.open())
	})
	t.Run("GPU", func(t *testing.T) { test(t, openGPU(t)) })
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v, want one with %q", err, text)
	}
}

func TestNewSaysWhatIsMissing(t *testing.T) {
	initFails := func(result cu.Result) func(*fake, *config) {
		return func(f *fake, _ *config) { f.fail = func(string) uintptr { return uintptr(result) } }
	}
	driver := func(lib cu.Library, err error) func(*fake, *config) {
		return func(_ *fake, c *config) { c.openDriver = func() (cu.Library, error) { return lib, err } }
	}
	for _, c := range []struct {
		ordinal int
		change  func(*fake, *config)
		want    string
	}{
		{0, driver(nil, errors.New("libcuda.so.1: not found")), "no NVIDIA driver is installed: libcuda.so.1"},
		{0, driver(nil, dynlib.ErrPlatform), "cuda: not on this platform"},
		{0, driver(func(string) dynlib.Func { return nil }, nil), "driver is too old"},
		{0, initFails(cu.ErrNoDevice), "finds no GPU"},
		{0, initFails(cu.ErrStubLibrary), "stub"},
		{0, func(f *fake, _ *config) { f.cards = 0 }, "finds no GPU"},
		{0, func(f *fake, _ *config) { f.capability = 61 }, "GPU 0, Fake, is too old: its compute capability is 6.1"},
		{2, func(*fake, *config) {}, "no GPU 2: the ordinals here are 0 to 1"},
		{-1, func(*fake, *config) {}, "no GPU -1"},
	} {
		f := newFake(t)
		b, err := New(c.ordinal, f.option, func(config *config) { c.change(f, config) })
		if wantError(t, err, c.want); b != nil {
			t.Errorf("%s: a backend came with the error", c.want)
		}
		f.checkReleased()
	}
}

func TestInfo(t *testing.T) {
	b := must(New(1, newFake(t).option, TF32()))(t)
	defer b.Close()
	if got := b.Info(); got.Name != "cuda:1" || got.Detail != "Fake, sm_80, 2 multiprocessors, CUDA 12.4, TF32" || got.Memory != 2<<20 {
		t.Errorf("Info() = %+v", got)
	}
}

func TestTransfers(t *testing.T) {
	const size = 2*pageBytes + 100
	onBoth(t, size, func(t *testing.T, d *device) {
		b, want := must(d.Alloc(size))(t), make([]byte, size)
		r := rand.NewChaCha8([32]byte{})
		// In all, more than the ring of pages holds, with small writes between the large.
		for i, n := range []int{size, 3, 0, pageBytes - 1, 8, maxSmallWrite, maxSmallWrite + 1, size - 9, 2 * pageBytes, pageBytes, 1} {
			src := make([]byte, n)
			must(r.Read(src))(t)
			offset := min(i*777_777, size-n)
			copy(want[offset:], src)
			check(t, b.Write(offset, src))
			clear(src)
		}
		for _, part := range [][2]int{{0, size}, {5, 6}, {size, size}, {7, 7 + pageBytes}} {
			got := make([]byte, part[1]-part[0])
			if check(t, b.Read(part[0], got)); !bytes.Equal(got, want[part[0]:part[1]]) {
				t.Errorf("bytes %d to %d differ", part[0], part[1])
			}
		}
	})
}

func TestOutOfMemory(t *testing.T) {
	onBoth(t, 1<<20, func(t *testing.T, d *device) {
		must(d.Alloc(1000))(t)
		_, err := d.Alloc(d.Info().Memory + 1)
		if wantError(t, err, "with 1000 held"); !errors.Is(err, backend.ErrOutOfMemory) {
			t.Errorf("%v is not ErrOutOfMemory", err)
		}
		check(t, kerneltest.Compare(d, kerneltest.Case{Kernel: mix()}))
	})
}

func TestMisuse(t *testing.T) {
	onBoth(t, 1<<20, func(t *testing.T, d *device) {
		b, e := must(d.Alloc(3*cellBytes))(t), must(d.Compile(mix()))(t)
		last := backend.Span{Buffer: b, Offset: 2 * cellBytes, Size: cellBytes}
		run := func(last backend.Span) error {
			return e.Run([]backend.Span{{Buffer: b, Size: cellBytes}, {Buffer: b, Size: cellBytes}, last})
		}
		steps := []backend.Step{{Executable: e, Args: []backend.Ref{{Size: cellBytes}, {Size: cellBytes}, {Offset: cellBytes, Size: cellBytes, Written: true}}}}
		r, whole := must(d.Record(steps))(t), []backend.Span{{Buffer: b, Size: 2 * cellBytes}}
		check(t, errors.Join(run(last), r.Run(whole)))

		_, err := d.Alloc(0)
		wantError(t, err, "cannot allocate 0 bytes")
		wantError(t, b.Write(3*cellBytes, []byte{1}), "outside a buffer")
		wantError(t, b.Read(-1, nil), "outside a buffer")
		wantError(t, e.Run(nil), "0 spans for a kernel that takes 3")
		wantError(t, run(backend.Span{Buffer: b, Offset: 3 * cellBytes, Size: cellBytes}), "outside a buffer")
		wantError(t, run(backend.Span{Buffer: b, Offset: 4, Size: cellBytes}), "not a multiple of 256")
		wantError(t, run(backend.Span{Buffer: b, Size: cellBytes - 1}), "the kernel needs")
		wantError(t, run(backend.Span{Size: cellBytes}), "not of this device")
		wantError(t, run(backend.Span{Buffer: must(newFake(t).open().Alloc(cellBytes))(t), Size: cellBytes}), "not of this device")
		wantError(t, r.Run(nil), "0 bindings")
		wantError(t, r.Run([]backend.Span{{Buffer: b, Size: cellBytes}}), "the steps need")
		_, err = d.Record([]backend.Step{{}})
		wantError(t, err, "not of this device")
		_, err = d.Compile(&backend.MatMul{})
		wantError(t, err, "MatMul")

		gone := must(d.Alloc(cellBytes))(t)
		check(t, gone.Write(0, []byte{1}))
		gone.Free()
		gone.Free()
		wantError(t, gone.Read(0, nil), "use after Free")
		wantError(t, run(backend.Span{Buffer: gone, Size: cellBytes}), "use after Free")
		e.Free()
		e.Free()
		wantError(t, run(last), "executable: use after Free")
		wantError(t, r.Run(whole), "executable: use after Free")
		r.Free()
		r.Free()
		wantError(t, r.Run(whole), "replay: use after Free")

		check(t, d.Close())
		_, allocErr := d.Alloc(1)
		_, compileErr := d.Compile(mix())
		_, recordErr := d.Record(steps)
		for _, err := range []error{d.Close(), allocErr, compileErr, recordErr, b.Write(0, nil), b.Read(0, nil), run(last), r.Run(whole)} {
			wantError(t, err, "closed")
		}
		b.Free()
	})
}

func TestCloseDuringWork(t *testing.T) {
	onBoth(t, 8<<20, func(t *testing.T, d *device) {
		var started, ended sync.WaitGroup
		for i := range 64 {
			started.Add(1)
			ended.Go(func() {
				err := exercise(d, uint64(i), 4, 3)
				started.Done()
				for err == nil {
					runtime.GC()
					err = exercise(d, uint64(i), 4, 3)
				}
				if !errors.Is(err, errClosed) {
					t.Error(err)
				}
			})
		}
		started.Wait()
		check(t, d.Close())
		ended.Wait()
	})
}
