package asm

import (
	"encoding/binary"
	"slices"
	"sync"
)

// Printing a kernel takes a millisecond or more, which is too long to do again for each new batch size. So a
// generator can also run as a sketch. It then declares its parameters as ever, but its instructions are only
// listed in a compact form, and parts that are slow to print note what they depend on instead. Equal sketches stand
// for equal sources, so a launch whose sketch has been printed before is complete without printing.

// A mode says how a [Target] is generated for. The zero mode prints every program that is worth timing.
type mode struct {
	sources *Sources // if set, kernels are sketched
	varying bool
	kinds   *[]string // if set, the only ones that are wanted
}

// Sketching returns a target whose launches have a Source only if it is among the given ones.
func Sketching(t Target, sources *Sources) Target {
	t.mode.sources = sources
	return t
}

// ForVaryingSizes returns a target that wants one program, and prefers code that serves many sizes to the fastest.
// If there are any kinds, that is the first complete program of one of those.
func ForVaryingSizes(t Target, kinds ...string) Target {
	if t.mode.varying = true; kinds != nil {
		t.mode.kinds = &kinds
	}
	return t
}

// SizesVary reports whether t is from [ForVaryingSizes].
func SizesVary(t Target) bool { return t.mode.varying }

// GoodEnough reports whether code that takes so many cycles is better reused, where sizes vary, than code that
// would take the best number is compiled. That stalls the device for as long as thousands of runs take.
func GoodEnough(cycles, best float64) bool { return cycles <= 1.5*best+20_000 }

// Candidates collects the programs for a kernel, the best guess first, and generates only those that are wanted.
type Candidates struct {
	Target   Target
	Programs []Program
}

// Add offers programs. Their kind tells them from the generator's others, and depends on sizes no more than their code does.
func (c *Candidates) Add(kind string, generate func() []Program) {
	m := c.Target.mode
	if m.varying && m.kinds == nil && c.Programs != nil || m.kinds != nil && !slices.Contains(*m.kinds, kind) || Reused(c.Target, c.Programs) {
		return
	}
	for _, p := range generate() {
		p.kind = kind
		c.Programs = append(c.Programs, p)
	}
}

// Reused reports whether t asks for code that has been printed before, and one of programs has it.
func Reused(t Target, programs []Program) bool {
	return t.mode.kinds != nil && slices.ContainsFunc(programs, Complete)
}

// Kind returns the one that p was offered as.
func Kind(p Program) string { return p.kind }

// Complete reports whether each of p's launches has its source.
func Complete(p Program) bool {
	return !slices.ContainsFunc(p.Launches, func(l Launch) bool { return l.Source == "" })
}

// maxSourceBytes bounds the sketches and sources that are remembered. A kernel's take about 40 KiB.
const maxSourceBytes = 32 << 20

// Sources are the sources of sketches. They are safe for concurrent use.
type Sources struct {
	mu       sync.RWMutex
	bySketch map[string]string
	bytes    int
}

// Remember takes the sketch of a program, and the program. It panics if they disagree.
func (s *Sources) Remember(sketched, printed Program) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, l := range sketched.Launches {
		p := printed.Launches[i]
		if !slices.EqualFunc(l.Params, p.Params, func(a, b Param) bool { return a.Value == b.Value && a.Span == b.Span && a.Size == b.Size }) {
			panic("asm: the sketch of " + p.Entry + " has other parameters")
		}
		if l.Source != "" {
			continue
		}
		if s.bytes += len(l.sketch) + len(p.Source); s.bySketch == nil || s.bytes > maxSourceBytes {
			s.bySketch, s.bytes = map[string]string{}, len(l.sketch)+len(p.Source)
		}
		s.bySketch[l.sketch] = p.Source
	}
}

var sketchBuffers = sync.Pool{New: func() any { return new(make([]byte, 0, 32<<10)) }}

// Sketching reports whether k is a sketch.
func (k *Kernel) Sketching() bool { return k.sketch != nil }

// Note adds to a sketch some numbers that the source depends on.
func (k *Kernel) Note(numbers ...int) {
	b := append(*k.sketch, '#', byte(len(numbers)))
	for _, n := range numbers {
		b = binary.AppendVarint(b, int64(n))
	}
	*k.sketch = b
}

// Flag returns 1 for true and 0 for false.
func Flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// NoteValues is Note for values, of which any may be absent.
func (k *Kernel) NoteValues(values ...Value) {
	b := append(*k.sketch, '{')
	for i := range values {
		b = values[i].appendSketch(b)
	}
	*k.sketch = append(b, '}')
}

// Abridged reports whether k is a sketch. If so it notes tiles and numbers, which stand for the code that the caller then leaves
// out. That code may declare no parameter, and depend on nothing else that the sketch does not have.
func (k *Kernel) Abridged(tiles []Tile, numbers ...int) bool {
	if !k.Sketching() {
		return false
	}
	for _, t := range tiles {
		k.Note(t.Rows, t.Chunks, Flag(t.Swizzled))
		k.NoteValues(t.Base)
	}
	k.Note(numbers...)
	k.NoteValues(k.guard)
	return true
}

// Placeholder returns, in a sketch, a value that stands for the result of what has just been noted.
func (k *Kernel) Placeholder(t Type) Value {
	k.NoteValues(k.guard)
	return k.fresh(t)
}

// sketchRegister is the name of every register in a sketch. Its bits are its number.
const sketchRegister = "%"

func (v *Value) appendSketch(b []byte) []byte {
	if !v.Present() {
		return append(b, 0)
	}
	return binary.AppendUvarint(append(b, v.Type[0], v.Type[1]+byte(len(v.reg))<<7), v.bits)
}

// list adds an instruction to the sketch.
func (k *Kernel) list(guard Value, op string, operands []any) {
	b := append(guard.appendSketch(append(*k.sketch, ';')), op...)
	for _, operand := range operands {
		switch operand := operand.(type) {
		case Value:
			b = operand.appendSketch(append(b, ','))
		case []Value:
			b = append(b, '{')
			for i := range operand {
				b = operand[i].appendSketch(b)
			}
			b = append(b, '}')
		case Address:
			b = binary.AppendVarint(operand.Base.appendSketch(append(b, '[')), int64(operand.Offset))
		case int:
			b = binary.AppendVarint(append(b, '='), int64(operand))
		case string:
			b = append(append(b, '"'), operand...)
		default:
			panic(badOperand)
		}
	}
	*k.sketch = b
}

// finishSketch gives a launch its source if that is known, and otherwise its sketch.
func (k *Kernel) finishSketch(l *Launch) {
	k.Note(k.version, k.sharedAlign, l.Block[0], k.MinBlocks, k.Cluster)
	k.list(Value{}, k.name, []any{k.arch})
	for _, table := range k.tables {
		k.list(Value{}, table, nil)
	}
	s := k.Target.mode.sources
	s.mu.RLock()
	l.Source = s.bySketch[string(*k.sketch)]
	if s.mu.RUnlock(); l.Source == "" {
		l.sketch = string(*k.sketch)
	}
	sketchBuffers.Put(k.sketch)
	k.sketch = nil
}
