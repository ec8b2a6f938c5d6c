package kerneltest

import (
	"bytes"
	"errors"
	"maps"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// guard is the least number of bytes before and after each span.
const guard = 2 * backend.Align

// poison is a NaN in every float type, and far out of range as an index.
const poison = 0xff

func poisoned(n int) []byte { return bytes.Repeat([]byte{poison}, n) }

// A layout places all operands of a case in one buffer.
type layout struct {
	arrays  []spec.Array
	offsets []int // of each operand's span
	size    int
}

func newLayout(c Case) layout {
	l := layout{arrays: spec.Arrays(c.Kernel), size: guard}
	shared := map[int]int{}
	maps.Copy(shared, c.InPlace)
	if k, ok := spec.Inner(c.Kernel).(*backend.Fused); ok {
		shared[len(k.Head.Operands())] = spec.HeadResult(k)
	}
	l.offsets = make([]int, len(l.arrays))
	for i, a := range l.arrays {
		if _, ok := shared[i]; !ok {
			l.offsets[i] = l.size
			l.size += (a.Bytes()+backend.Align-1)/backend.Align*backend.Align + guard
		}
	}
	for i := range l.arrays {
		for owner, ok := shared[i]; ok; owner, ok = shared[owner] {
			l.offsets[i] = l.offsets[owner]
		}
	}
	return l
}

// span returns the part of memory that holds an operand.
func (l *layout) span(memory []byte, operand int) []byte {
	return memory[l.offsets[operand]:][:l.arrays[operand].Bytes()]
}

// A job is a compiled kernel with its memory on a device. Scratch follows the layout, and then a guard.
type job struct {
	executable backend.Executable
	buffer     backend.Buffer
	spans      []backend.Span
}

// prepare compiles k, whose operands are the first of the layout's.
func (l *layout) prepare(b backend.Backend, k backend.Kernel) (*job, error) {
	e, err := b.Compile(k)
	if err != nil {
		return nil, err
	}
	buffer, err := b.Alloc(l.size + e.Scratch() + guard)
	if err != nil {
		e.Free()
		return nil, err
	}
	j := &job{executable: e, buffer: buffer}
	for i := range k.Operands() {
		j.spans = append(j.spans, backend.Span{Buffer: buffer, Offset: l.offsets[i], Size: l.arrays[i].Bytes()})
	}
	if e.Scratch() > 0 {
		j.spans = append(j.spans, backend.Span{Buffer: buffer, Offset: l.size, Size: e.Scratch()})
	}
	return j, nil
}

func (j *job) free() {
	j.executable.Free()
	j.buffer.Free()
}

// time returns how long the given number of runs take, with the wait for the last.
func (j *job) time(runs int) (time.Duration, error) {
	var probe [4]byte
	if err := j.buffer.Read(0, probe[:]); err != nil {
		return 0, err
	}
	start := time.Now()
	for range runs {
		if err := j.executable.Run(j.spans); err != nil {
			return 0, err
		}
	}
	err := j.buffer.Read(0, probe[:])
	return time.Since(start), err
}

// execute runs k once on a copy of memory, and returns the copy.
func (l *layout) execute(b backend.Backend, k backend.Kernel, memory []byte) ([]byte, error) {
	j, err := l.prepare(b, k)
	if err != nil {
		return nil, err
	}
	defer j.free()
	after := poisoned(l.size + j.executable.Scratch() + guard)
	copy(after, memory)
	if err := j.buffer.Write(0, after); err != nil {
		return nil, err
	}
	if err := j.executable.Run(j.spans); err != nil {
		return nil, err
	}
	if err := j.buffer.Read(0, after); err != nil {
		return nil, err
	}
	if !bytes.Equal(after[len(after)-guard:], poisoned(guard)) {
		return nil, errors.New("a write past the end of scratch")
	}
	return after[:l.size], nil
}
