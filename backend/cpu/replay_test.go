package cpu_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/spec"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// squashing returns the loop that stores the tanh of an operand with the given strides in a dense array.
func squashing(sizes []int, strides ...int) *backend.Loop {
	n := nest.New(sizes...)
	x := n.Load(nest.Array{Operand: kt.Strided(f32, strides...)})
	n.Store(n.Op(backend.Tanh, f32, x), nest.Array{Operand: kt.Dense(f32, sizes...)})
	return n.Loop
}

// recurrence returns turns of a few kernels in one binding. Most keep to their rows, but now and then one reads those of others.
func recurrence(t *testing.T, r *rand.Rand, d backend.Backend) (steps []backend.Step, size int) {
	rows, width := pick(r, 8, 13, 16, 40), pick(r, 16, 48)
	fitting := []backend.Kernel{
		kt.MatMul(f32, "nn", 1, rows, width, width), kt.Fuse(kt.MatMul(f32, "nn", 1, rows, width, width), r.IntN(2) == 0, kt.BiasResidual),
		squashing([]int{rows, width}, width, 1), squashing([]int{rows * width}, 1), kt.Softmax(f32, rows, width).Kernel,
	}
	crossing := []backend.Kernel{
		kt.MatMul(f32, "tn", 1, rows, width, width), squashing([]int{rows, width}, 1, rows), squashing([]int{rows, width}, 0, 1),
		squashing([]int{rows, width / 2}, width/2, 1), kt.RowSum(f32, 1, rows*width).Kernel,
	}
	const slots, slot = 12, 4 * 64 * 48 // of which the first two are for weights
	compiled := map[backend.Kernel]backend.Executable{}
	for range 100 {
		k, crosses := pick(r, fitting...), r.IntN(12) == 0
		if crosses && r.IntN(2) == 0 {
			k = pick(r, crossing...)
		}
		if compiled[k] == nil {
			e, err := d.Compile(k)
			testenv.Must(t, err)
			compiled[k] = e
		}
		step, order := backend.Step{Executable: compiled[k]}, r.Perm(slots-2)
		for i, a := range spec.Arrays(k) {
			ref := backend.Ref{Offset: (2 + order[i]) * slot, Size: a.Bytes(), Written: a.Written}
			if _, isLoop := k.(*backend.Loop); !isLoop && i == 3 {
				ref.Offset = step.Args[2].Offset // The tail reads the head's result.
			} else if crosses {
				ref.Offset += backend.Align * r.IntN(2)
			} else if !isLoop && (i == 1 || a.Strides[0] == 0 && i > 3) {
				ref.Offset = r.IntN(2) * slot
			}
			step.Args = append(step.Args, ref)
		}
		steps = append(steps, step)
	}
	return steps, slots * slot
}

func TestAReplayGivesTheBitsOfItsSteps(t *testing.T) {
	t.Parallel()
	d, recorded := cpu.New(cpu.Threads(3)), 0
	for seed := range trials(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		steps, size := recurrence(t, r, d)
		replay, err := d.(backend.Recorder).Record(steps)
		if errors.Is(err, errors.ErrUnsupported) {
			continue
		}
		testenv.Must(t, err)
		var start []byte
		for range size / 4 {
			start = binary.LittleEndian.AppendUint32(start, math.Float32bits(float32(r.NormFloat64()/6)))
		}
		buffer, err := d.Alloc(size)
		testenv.Must(t, err)
		want, got := make([]byte, size), make([]byte, size)
		testenv.Must(t, buffer.Write(0, start))
		for _, s := range steps {
			var args []backend.Span
			for _, a := range s.Args {
				args = append(args, backend.Span{Buffer: buffer, Offset: a.Offset, Size: a.Size})
			}
			testenv.Must(t, s.Executable.Run(args))
		}
		testenv.Must(t, errors.Join(buffer.Read(0, want), buffer.Write(0, start), replay.Run([]backend.Span{{Buffer: buffer, Size: size}}), buffer.Read(0, got)))
		if recorded++; !bytes.Equal(got, want) {
			t.Errorf("seed %d: the replay gives other bits", seed)
		}
		if replay.Run([]backend.Span{{Buffer: buffer, Size: size / 2}}) == nil || replay.Run(nil) == nil {
			t.Errorf("seed %d: the replay ran without its memory", seed)
		}
	}
	if recorded < int(trials(60)/4) {
		t.Errorf("only %d sequences were recorded", recorded)
	}
}

// One thread records nothing, and several share the recurrences from the second step on.
func TestRecurrentLayersTrainToTheSameBitsOnAnyThreads(t *testing.T) {
	t.Parallel()
	var results [2][]float32
	for i, threads := range []int{1, 3} {
		dev := ops.NewDevice(cpu.New(cpu.Threads(threads)))
		defer dev.Close()
		rng := ops.NewRNG(dev, 1)
		model := nn.Sequential(nn.NewLSTM(rng, 20, 48), nn.NewGRU(rng, 48, 33), nn.NewRNN(rng, 33, 64))
		opt, x := optim.NewAdamW(model, 1e-2), rng.RandN(ops.F32, 13, 30, 20).Detach()
		for range 4 {
			testenv.Must(t, opt.Minimize(model.Forward(x).Square().Mean()))
		}
		var err error
		results[i], err = ops.ToSlice[float32](model.Forward(x))
		testenv.Must(t, err)
	}
	if !slices.Equal(results[0], results[1]) {
		t.Error("one thread and three have trained to other bits")
	}
}
