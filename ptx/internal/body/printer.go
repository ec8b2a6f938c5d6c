// Package body prints the body of a [backend.Loop] for the few points that one thread handles.
//
// Its callers decide which points those are, and carry out reductions. From the points' coordinates
// it finds which accesses are the same and which are adjacent, and makes each as wide as its
// alignment allows.
package body

import (
	"cmp"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// VectorBytes is the size of the widest access to memory.
const VectorBytes = 16

// A Coord is a position on one axis: Base + Plus.
type Coord struct {
	Base     asm.Value // of the Printer's Index type, or absent for zero
	Multiple int       // if not zero, a number that is known to divide Base
	Plus     int

	// Valid, if present, says whether the position exists. Where it does not, nothing is stored,
	// and operands that have a stride on the axis read as zero.
	Valid asm.Value
}

// A Point has a Coord for each axis of a loop.
type Point []Coord

// A Printer prints one loop's body into one kernel.
type Printer struct {
	// Index is the type of coordinates and offsets: U32 where that is safe, and otherwise U64.
	Index asm.Type

	k        *asm.Kernel
	batches  int
	loop     nest.Nest
	stages   []backend.Stage
	rough    []bool
	pointers []asm.Value
	strides  map[int][]asm.Value // by the first operand to have them
	consts   map[int]asm.Value   // by instruction
	divisors map[int]asm.Divisor // by instruction
}

// New returns a Printer for a loop. It emits no code.
func New(k *asm.Kernel, n nest.Nest) *Printer {
	p := &Printer{
		Index: IndexType(n), k: k, loop: n, stages: n.Stages(), rough: roughResults(n.Loop),
		pointers: make([]asm.Value, len(n.Args)),
		strides:  map[int][]asm.Value{}, consts: map[int]asm.Value{}, divisors: map[int]asm.Divisor{},
	}
	if k.Sketching() {
		p.noteLoop()
	}
	return p
}

// Pointer passes the address of an array's first element to a kernel.
func Pointer(k *asm.Kernel, a nest.Array) asm.Value {
	return k.Pointer(a.Span, a.Offset*a.DType.Size())
}

// IndexType returns U32 if the number of a loop's rows, their length and all of its offsets fit in
// 31 bits, with room for the threads of a last block to overshoot, and otherwise U64.
func IndexType(l nest.Nest) asm.Type {
	const limit = 1<<31 - 1<<24
	largest := float64(max(l.Rows(), l.Length()))
	for _, o := range l.Args {
		reach := math.Abs(float64(o.IndexStride)) * float64(o.Extent)
		for a, stride := range o.Strides {
			reach += math.Abs(float64(stride)) * float64(l.Axes[a].Size-1)
		}
		largest = max(largest, reach, float64(o.Extent))
	}
	if largest > limit {
		return asm.U64
	}
	return asm.U32
}

// Type returns the type of register in which arithmetic on t is done.
func Type(t backend.DType) asm.Type { return cmp.Or(registers[t.Compute()], asm.Pred) }

var registers = [256]asm.Type{
	backend.F32: asm.F32, backend.F64: asm.F64, backend.I32: asm.S32, backend.I64: asm.S64, backend.U32: asm.U32,
}

// Size passes n as a parameter of the Index type.
func (p *Printer) Size(n int) asm.Value { return p.k.Param(asm.Int(p.Index, n)) }

func (p *Printer) pointer(operand int) asm.Value {
	if !p.pointers[operand].Present() {
		p.pointers[operand] = Pointer(p.k, p.loop.Array(operand))
	}
	return p.pointers[operand]
}

// stridesOf returns an operand's strides, then its IndexStride and Extent. Operands of one layout
// share the parameters, and thereby the arithmetic on them.
func (p *Printer) stridesOf(operand int) []asm.Value {
	o := p.loop.Args[operand]
	first := slices.IndexFunc(p.loop.Args, func(other backend.Operand) bool {
		return slices.Equal(o.Strides, other.Strides) && o.IndexStride == other.IndexStride && o.Extent == other.Extent
	})
	if p.strides[first] == nil {
		for _, n := range slices.Concat(o.Strides, []int{o.IndexStride, o.Extent}) {
			p.strides[first] = append(p.strides[first], p.k.Number(p.Index, n))
		}
	}
	return p.strides[first]
}

// divisor passes the result of an instruction as a divisor, if that is a positive constant of a signed type.
func (p *Printer) divisor(i int) (asm.Divisor, bool) {
	in := &p.loop.Body[i]
	t := Type(in.Type)
	d, _ := asm.Bits(t, in.Bits).Constant()
	if in.Op != backend.Const || !t.IsSigned() || d <= 0 {
		return asm.Divisor{}, false
	}
	if _, ok := p.divisors[i]; !ok {
		p.divisors[i] = p.k.Divisor(unsigned(t), d)
	}
	return p.divisors[i], true
}

func unsigned(signed asm.Type) asm.Type {
	if signed == asm.S64 {
		return asm.U64
	}
	return asm.U32
}

func (p *Printer) constant(i int) asm.Value {
	in := &p.loop.Body[i]
	if in.Type == backend.Bool {
		return p.k.Ne(p.k.InRegister(asm.Bits(asm.U32, in.Bits)), 0)
	}
	if _, ok := p.consts[i]; !ok {
		p.consts[i] = p.k.Param(asm.Bits(wordType(in.Type), in.Bits))
	}
	return p.consts[i]
}
