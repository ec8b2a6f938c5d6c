package cuda

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

// The tests' memory is cells of 64 words.
const (
	cellWords = 64
	cellBytes = 4 * cellWords
)

// mix returns the loop 3a + b over a cell, whose results show the order of its runs.
func mix() *backend.Loop {
	b := kerneltest.NewLoop(cellWords)
	b.Store(b.Op(backend.Add, b.Op(backend.Mul, b.Load(backend.U32), b.Const(backend.U32, 3)), b.Load(backend.U32)))
	return b.Loop
}

// A model is a random plan of mixes on a device, and what memory should hold. Its four bindings
// have four cells each, and two places to be in. Binding 0 is only read.
type model struct {
	r      *rand.Rand
	buffer backend.Buffer
	want   []byte
	steps  []backend.Step
	replay backend.Replay
}

const modelBindings, bindingBytes = 4, 4 * cellBytes

func newModel(d *device, seed uint64, steps int) (m *model, free func(), err error) {
	m = &model{r: rand.New(rand.NewPCG(seed, 0)), want: make([]byte, 2*modelBindings*bindingBytes)}
	e, err := d.Compile(mix())
	if err != nil {
		return nil, nil, err
	}
	cell := func(least int) backend.Ref {
		return backend.Ref{Binding: least + m.r.IntN(modelBindings-least), Offset: m.r.IntN(4) * cellBytes, Size: cellBytes, Written: least > 0}
	}
	for range steps {
		m.steps = append(m.steps, backend.Step{Executable: e, Args: []backend.Ref{cell(0), cell(0), cell(1)}})
	}
	if m.buffer, err = d.Alloc(len(m.want)); err != nil {
		return nil, nil, err
	}
	if m.replay, err = d.Record(m.steps); err != nil {
		return nil, nil, err
	}
	return m, func() { m.replay.Free(); e.Free(); m.buffer.Free() }, m.write(0, len(m.want))
}

func (m *model) write(offset, n int) error {
	for i := range n {
		m.want[offset+i] = byte(m.r.Uint32())
	}
	return m.buffer.Write(offset, m.want[offset:][:n])
}

// run replays the plan with each binding in the place that a bit of places gives.
func (m *model) run(places int) error {
	var bindings []backend.Span
	for i := range modelBindings {
		bindings = append(bindings, backend.Span{Buffer: m.buffer, Offset: (2*i + places>>i&1) * bindingBytes, Size: bindingBytes})
	}
	for _, s := range m.steps {
		for w := range cellWords {
			word := func(arg int) []byte { return m.want[bindings[s.Args[arg].Binding].Offset+s.Args[arg].Offset+4*w:] }
			binary.LittleEndian.PutUint32(word(2), 3*binary.LittleEndian.Uint32(word(0))+binary.LittleEndian.Uint32(word(1)))
		}
	}
	return m.replay.Run(bindings)
}

func (m *model) compare() error {
	got := make([]byte, len(m.want))
	if err := m.buffer.Read(0, got); err != nil {
		return err
	}
	if !slices.Equal(got, m.want) {
		return errWrong
	}
	return nil
}

var errWrong = errors.New("memory is not as the steps in order would leave it")

// exercise replays a random plan with random moves and small writes between its runs.
func exercise(d *device, seed uint64, steps, runs int) error {
	m, free, err := newModel(d, seed, steps)
	if err != nil {
		return err
	}
	defer free()
	for run := range runs {
		switch kind := m.r.IntN(6); {
		case kind < 3 || run < 2:
			err = m.write(8, 200) // as the scalars of a step
		case kind == 3:
			err = m.write(m.r.IntN(len(m.want)-9), m.r.IntN(9))
		case kind == 4:
			err = m.write(m.r.IntN(len(m.want)/4-300)*4, 1200)
		}
		if err != nil {
			return err
		}
		if err := m.run(m.r.IntN(1<<modelBindings) &^ (1 >> (run / 5))); err != nil {
			return err
		}
	}
	return m.compare()
}

func TestReplayKeepsOrder(t *testing.T) {
	onBoth(t, 1<<20, func(t *testing.T, d *device) {
		for seed, steps := range []int{1, 3, 5, 8, 13, 21, 40} {
			if err := exercise(d, uint64(seed), steps, 12); err != nil {
				t.Errorf("%d steps: %v", steps, err)
			}
		}
	})
}

func TestWarmStepIsOneLaunch(t *testing.T) {
	f := newFake(t)
	m, _, err := newModel(f.open(), 1, 40)
	check(t, err)
	step := func(i int) {
		check(t, m.write(0, 64))
		check(t, m.run(i%2*0b1110)) // most of the plan alternates between two places
	}
	for i := range 4 {
		step(i)
	}
	clear(f.calls)
	for i := range 40 {
		step(i)
	}
	if queued := len(f.queue); queued > 30 {
		t.Errorf("the host is %d items ahead", queued)
	}
	for symbol, n := range f.calls {
		switch symbol {
		case "cuGraphLaunch", "cuGraphExecKernelNodeSetParams_v2": // the second is for the scalars
			if n != 40 {
				t.Errorf("%d calls of %s in 40 steps", n, symbol)
			}
		case "cuCtxSetCurrent", "cuEventCreate", "cuEventRecord", "cuEventSynchronize":
		default:
			t.Errorf("a warm step calls %s", symbol)
		}
	}
	check(t, m.compare())
}

// A GEMV reads its weight before it waits for the kernel before it.
func TestAKernelStartsEarlyOnlyIfNoneWritesWhatItReadsEarly(t *testing.T) {
	for written, want := range []int{2, 1} { // the GEMV's input, and then its weight
		f := newFake(t)
		f.capability = 90
		d := f.open(DriverOnly())
		loop, gemv := must(d.Compile(mix()))(t), must(d.Compile(kerneltest.MatMul(backend.BF16, "nt", 1, 4, 32, 32)))(t)
		const size = 32 * 32 * 2
		ref := func(binding int, written bool) backend.Ref {
			return backend.Ref{Binding: binding, Size: size, Written: written}
		}
		r := must(d.Record([]backend.Step{
			{Executable: loop, Args: []backend.Ref{ref(3, false), ref(3, false), ref(written, true)}},
			{Executable: gemv, Args: []backend.Ref{ref(0, false), ref(1, false), ref(2, true)}},
			{Executable: loop, Args: []backend.Ref{ref(2, false), ref(2, false), ref(3, true)}},
		}))(t)
		buffer, bindings := must(d.Alloc(4*size))(t), []backend.Span{}
		for i := range 4 {
			bindings = append(bindings, backend.Span{Buffer: buffer, Offset: i * size, Size: size})
		}
		check(t, errors.Join(r.Run(bindings), r.Run(bindings)))
		if got := f.count("cuGraphAddDependencies_v2"); got != want {
			t.Errorf("with operand %d written, %d kernels start early, want %d", written, got, want)
		}
	}
}

func TestKernelsThatFillPartsOfOneSpanDoNotWaitForEachOther(t *testing.T) {
	for offset, want := range map[int]int{cellWords: 0, cellWords - 1: 1} {
		f := newFake(t)
		f.capability = 90
		d, later := f.open(), mix()
		later.Args[2].Offset = offset
		var steps []backend.Step
		for i, k := range []*backend.Loop{mix(), later, mix()} {
			in := backend.Ref{Size: cellBytes}
			out := backend.Ref{Binding: 1 + i/2, Size: 2 * cellBytes, Written: true}
			steps = append(steps, backend.Step{Executable: must(d.Compile(k))(t), Args: []backend.Ref{in, in, out}})
		}
		r, buffer := must(d.Record(steps))(t), must(d.Alloc(6*cellBytes))(t)
		var bindings []backend.Span
		for i := range 3 {
			bindings = append(bindings, backend.Span{Buffer: buffer, Offset: 2 * i * cellBytes, Size: 2 * cellBytes})
		}
		check(t, errors.Join(r.Run(bindings), r.Run(bindings)))
		if got := f.count("cuGraphAddDependencies_v2"); got != want {
			t.Errorf("with the second at word %d, %d kernels wait, want %d", offset, got, want)
		}
	}
}

// A root waits for a chain that it feeds or that ends anyway, but does not hold up another that is as long.
func TestRootsStartWhenTheyAreNeeded(t *testing.T) {
	const length = 3 * rootLead
	chain := func(first int) [][]int {
		waits := make([][]int, length)
		for i := 1; i < length; i++ {
			waits[i] = []int{first + i - 1}
		}
		return waits
	}
	feeding, beside := append(chain(0), nil, []int{length - 1, length}), append(chain(0), chain(length)...)
	deferRoots(feeding)
	deferRoots(beside)
	if !slices.Equal(feeding[length], []int{length - rootLead}) || beside[length] != nil || feeding[0] != nil {
		t.Errorf("the roots wait for %v and %v, and the first for %v", feeding[length], beside[length], feeding[0])
	}
}

func TestHazards(t *testing.T) {
	read := func(offset, size int) backend.Ref { return backend.Ref{Offset: offset, Size: size} }
	write := func(offset, size int) backend.Ref { return backend.Ref{Offset: offset, Size: size, Written: true} }
	var h hazards
	for i, c := range []struct {
		refs []backend.Ref
		want []int
	}{
		{[]backend.Ref{write(0, 8)}, nil},
		{[]backend.Ref{read(0, 4), write(8, 4)}, []int{0}},
		{[]backend.Ref{read(2, 4), write(12, 4)}, []int{0}},              // readers run side by side
		{[]backend.Ref{{Binding: 1, Size: 16, Written: true}}, nil},      // so do other bindings
		{[]backend.Ref{write(3, 1)}, []int{2, 1}},                        // after the readers, which imply 0
		{[]backend.Ref{read(6, 2)}, []int{0}},                            // a partial write hides nothing
		{[]backend.Ref{read(0, 16), write(0, 16)}, []int{5, 4}},          // in place
		{[]backend.Ref{read(15, 1), {Binding: 1, Size: 1}}, []int{6, 3}}, // a join
	} {
		if got := h.add(c.refs); !slices.Equal(got, c.want) {
			t.Errorf("step %d waits for %v, want %v", i, got, c.want)
		}
	}

	h = hazards{}
	for i := range hazardWindow {
		h.add([]backend.Ref{{Binding: i % 2, Size: 1, Written: true}})
	}
	if got := h.add(nil); !slices.Equal(got, []int{hazardWindow - 1, hazardWindow - 2}) {
		t.Errorf("the step that ends a window waits for %v", got)
	}
	if got := h.add([]backend.Ref{read(0, 1)}); !slices.Equal(got, []int{hazardWindow}) {
		t.Errorf("the step after it waits for %v", got)
	}
}
