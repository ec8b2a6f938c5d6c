package webgpu

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// An array in these tests has a row of 3 for each thread of two workgroups, less some.
const rowsInArray, arrayBytes = 500, 24 * backend.Align

// mixers returns kernels of two inputs and an output, of which the second uses workgroup memory.
func mixers(t *testing.T, d *device) (all []backend.Executable) {
	plain, reducing := kerneltest.NewLoop(3*rowsInArray), kerneltest.NewLoop(3, -rowsInArray)
	x := plain.Load(backend.U32)
	plain.Store(plain.Op(backend.Add, plain.Op(backend.Mul, x, x), plain.Load(backend.U32)))
	sum := reducing.Op(backend.ReduceSum, reducing.Load(backend.U32))
	reducing.Store(reducing.Op(backend.Xor, sum, reducing.Load(backend.U32)))
	for _, k := range []backend.Kernel{plain.Loop, reducing.Loop} {
		e, err := d.Compile(k)
		testenv.Must(t, err)
		all = append(all, e)
	}
	return all
}

// mix returns the step that makes one array of binding 0 from two others.
func mix(e backend.Executable, x, y, to int) backend.Step {
	step := backend.Step{Executable: e}
	for i, array := range []int{x, y, to} {
		step.Args = append(step.Args, backend.Ref{Offset: array * arrayBytes, Size: arrayBytes, Written: i == 2})
	}
	return step
}

// replayed checks that a replay gives the bytes that its steps do, and returns the number of its dispatches.
func replayed(t *testing.T, d *device, steps ...backend.Step) int {
	t.Helper()
	const size = 20 * arrayBytes
	start, want, got := make([]byte, size), make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(start)
	b, errAlloc := d.Alloc(backend.Align + size)
	r, errRecord := d.Record(steps)
	testenv.Must(t, errors.Join(errAlloc, errRecord))
	testenv.Must(t, b.Write(0, start))
	for _, step := range steps {
		var args []backend.Span
		for _, ref := range step.Args {
			args = append(args, backend.Span{Buffer: b, Offset: ref.Offset, Size: ref.Size})
		}
		testenv.Must(t, step.Executable.Run(args))
	}
	moved := []backend.Span{{Buffer: b, Offset: backend.Align, Size: size}}
	testenv.Must(t, errors.Join(b.Read(0, want), b.Write(backend.Align, start), r.Run(moved), b.Read(backend.Align, got)))
	if !bytes.Equal(got, want) {
		t.Error("the replay differs from its steps")
	}
	testenv.WantError(t, r.Run(nil), "run on 0")
	r.Free()
	testenv.WantError(t, r.Run(moved), "freed")
	return len(r.(*replay).launches)
}

func TestAReplayJoinsIndependentSteps(t *testing.T) {
	d := open(t, withLimits(8, 128<<20))
	e := mixers(t, d)
	a, b := e[0], e[1]
	for _, c := range []struct {
		name       string
		steps      []backend.Step
		dispatches int
	}{
		{"sharing inputs", []backend.Step{mix(a, 0, 1, 2), mix(b, 0, 1, 3), mix(b, 1, 0, 4)}, 1},
		{"one array twice", []backend.Step{mix(a, 0, 0, 0), mix(b, 1, 1, 2)}, 1},
		{"read after write", []backend.Step{mix(a, 0, 1, 2), mix(b, 2, 1, 3)}, 2},
		{"write after read", []backend.Step{mix(b, 0, 1, 2), mix(a, 3, 4, 0)}, 2},
		{"write after write", []backend.Step{mix(b, 0, 1, 2), mix(a, 3, 4, 2)}, 2},
		{"two chains", []backend.Step{mix(a, 0, 1, 2), mix(a, 2, 1, 3), mix(b, 0, 1, 4), mix(b, 4, 1, 5)}, 2},
		{"nine buffers", []backend.Step{mix(a, 0, 1, 2), mix(a, 3, 4, 5), mix(a, 6, 7, 8)}, 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			if n := replayed(t, d, c.steps...); n != c.dispatches {
				t.Errorf("%d dispatches, want %d", n, c.dispatches)
			}
		})
	}
}

func TestALongReplayKeepsItsOrder(t *testing.T) {
	d, r := open(t, withLimits(8, 128<<20)), rand.New(rand.NewPCG(1, 2))
	e := mixers(t, d)[0]
	var steps []backend.Step
	for range window + 40 {
		arrays := r.Perm(6)
		steps = append(steps, mix(e, arrays[0], arrays[1], arrays[2]))
	}
	if n := replayed(t, d, steps...); n >= len(steps) {
		t.Errorf("%d steps take %d dispatches", len(steps), n)
	}
}

func TestNewJoinedShadersHaveToBeEarned(t *testing.T) {
	d := open(t)
	e := mixers(t, d)[0]
	steps := []backend.Step{mix(e, 0, 1, 2), mix(e, 0, 1, 3)}
	d.credit = shaderPrice - 2
	for run, want := range []int{2, 1, 1} { // Each saves one dispatch, and the third finds the shader compiled.
		if n := replayed(t, d, steps...); n != want {
			t.Errorf("run %d has %d dispatches, want %d", run, n, want)
		}
	}
}

func TestAReplayOutlivesAShaderThatIsRejected(t *testing.T) {
	d := open(t, func(c *config) {
		c.alter = func(source string) string { return strings.Replace(source, "params.end1", "params.absent", 1) }
	})
	e := mixers(t, d)[0]
	if n := replayed(t, d, mix(e, 0, 1, 2), mix(e, 0, 1, 3)); n != 2 {
		t.Errorf("there are %d dispatches", n)
	}
}
