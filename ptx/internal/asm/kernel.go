// Package asm builds PTX functions: typed values, structured control, and parameters that are
// declared together with their arguments. It imports only the standard library.
//
// A value is assigned once, unless it comes from [Kernel.Var] or [Kernel.Reg]. Arithmetic on such
// values is folded and never emitted twice, so a generator may ask for what it needs where it
// needs it. A mistake in a generator panics.
package asm

import (
	"fmt"
	"strconv"
	"strings"
)

// A Kernel is a GPU function under construction.
type Kernel struct {
	Target Target

	// MinBlocks, if not zero, limits registers so that this many blocks fit on a multiprocessor.
	MinBlocks int

	// Cluster, if over 1, runs that many neighbours on the grid's first axis at the same time, with
	// access to each other's shared memory. It needs capability 9.0.
	Cluster int

	name    string
	arch    string
	version int

	declared []string // of parameters
	params   []Param
	tables   []string        // declarations of constant arrays
	prologue strings.Builder // loads the parameters
	code     strings.Builder
	regs     [len(regFiles)]int
	labels   int
	effects  int // where in code the first instruction with an effect starts, or -1

	shared, sharedAlign int

	sketch *[]byte // what stands for the code, if that is not printed

	guard  Value              // of the enclosing calls of When
	scopes []map[string]Value // results of Op by their text, for each enclosing If and For
}

var regFiles = [...]struct{ prefix, bits string }{{"%p", "pred"}, {"%h", "b16"}, {"%r", "b32"}, {"%d", "b64"}}

// New starts a function. Its module names the oldest architecture that has the target's
// instructions, which newer devices also run, and the first version of PTX to know it.
func New(target Target, name string) *Kernel {
	k := &Kernel{Target: target, name: name, effects: -1}
	switch {
	case target.mode.sources == nil:
		k.scopes = []map[string]Value{{}}
	case name == "": // It is never launched, and so would not return a buffer.
		k.sketch = new([]byte)
	default:
		k.sketch = sketchBuffers.Get().(*[]byte)
		*k.sketch = (*k.sketch)[:0]
	}
	switch {
	case target.Capability >= 90:
		k.arch, k.version = "sm_90", 78
	case target.Capability >= 80:
		k.arch, k.version = "sm_80", 70
	default:
		k.arch, k.version = "sm_"+strconv.Itoa(target.Capability), 63
	}
	return k
}

// NeedVersion raises the module's PTX version, given as 81 for 8.1.
func (k *Kernel) NeedVersion(version int) { k.version = max(k.version, version) }

// NeedArch ties the module to an architecture, such as "sm_90a" from version 80.
func (k *Kernel) NeedArch(arch string, version int) {
	k.arch = arch
	k.NeedVersion(version)
}

// Param passes the immediate v as a parameter, which keeps it out of the source, for as long as
// that leaves room for a few hundred pointers in the 4 KiB that parameters may take.
func (k *Kernel) Param(v Value) Value {
	if len(k.params) >= 256 {
		return v
	}
	return k.param(v.Type, Param{Value: v.bits})
}

// Size passes n as a parameter of type U32.
func (k *Kernel) Size(n int) Value { return k.Param(Int(U32, n)) }

// Number passes n as a parameter, unless it is one of the values that simplify the code.
func (k *Kernel) Number(t Type, n int) Value {
	if n == 0 || n == 1 {
		return Int(t, n)
	}
	return k.Param(Int(t, n))
}

// Pointer passes the global address of a span plus a byte offset.
func (k *Kernel) Pointer(span, offset int) Value {
	return k.param(U64, Param{Value: uint64(offset), Address: true, Span: span})
}

func (k *Kernel) param(t Type, p Param) Value {
	p.Size = t.Size()
	v := k.fresh(t)
	if k.Sketching() {
		k.params = append(k.params, p)
		k.list(v, "param", nil)
		return v
	}
	fmt.Fprintf(&k.prologue, "\tld.param.%s %s, [%s];\n", t.Bits(), v, k.Declare("."+t.Bits()+" %s", p))
	return v
}

// Declare adds a parameter and returns its name, for which the declaration has a %s, as in
// ".align 64 .b8 %s[128]".
func (k *Kernel) Declare(declaration string, p Param) string {
	name := "p" + strconv.Itoa(len(k.params))
	if k.params = append(k.params, p); k.Sketching() {
		k.list(Value{}, declaration, nil)
	} else {
		k.declared = append(k.declared, ".param "+fmt.Sprintf(declaration, name))
	}
	return name
}

func (k *Kernel) fresh(t Type) Value {
	file := 2
	switch {
	case t == Pred:
		file = 0
	case t == U8:
		t = U32
	case t.Size() == 2:
		file = 1
	case t.Size() == 8:
		file = 3
	}
	if k.regs[file]++; k.Sketching() {
		return Value{Type: t, reg: sketchRegister, bits: uint64(k.regs[file])}
	}
	return Value{Type: t, reg: regFiles[file].prefix + strconv.Itoa(k.regs[file]-1)}
}

// Reg returns a register that may be written many times, with unspecified contents.
func (k *Kernel) Reg(t Type) Value {
	v := k.fresh(t)
	if v.mutable = true; k.Sketching() {
		k.list(v, "reg", nil)
	}
	return v
}

// Var returns a register that may be written many times, and sets it.
func (k *Kernel) Var(initial Value) Value {
	v := k.Reg(initial.Type)
	k.line(Value{}, "mov."+movType(v.Type), v, initial)
	return v
}

// Set assigns to a register from Var or Reg.
func (k *Kernel) Set(v Value, to Arg) {
	if !v.mutable {
		panic("asm: assignment to " + v.String())
	}
	k.Emit("mov."+movType(v.Type), v, typed(v.Type, to))
}

// Copy returns what v holds now, as a value that will not change.
func (k *Kernel) Copy(v Value) Value {
	if !v.mutable {
		return v
	}
	return k.Op(v.Type, "mov."+movType(v.Type), v)
}

func movType(t Type) string {
	if t.IsFloat() {
		return string(t)
	}
	return t.Bits()
}

// Emit writes any instruction. An operand is a [Value], a []Value for a vector in braces, an
// [Address], an int, or a string that stands as it is.
func (k *Kernel) Emit(op string, operands ...any) { k.line(k.guard, op, operands...) }

// Result emits an instruction whose first operand is a new value of type t.
func (k *Kernel) Result(t Type, op string, operands ...any) Value {
	v := k.fresh(t)
	k.Emit(op, append(append(make([]any, 0, 8), v), operands...)...)
	return v
}

// Op is Result for an instruction that depends on its operands alone and has no effect. It ignores
// [Kernel.When], and is not emitted again where an earlier result will do.
func (k *Kernel) Op(t Type, op string, operands ...any) Value {
	if k.Sketching() {
		v := k.fresh(t)
		k.list(v, op, operands)
		return v
	}
	text, mutable := format(operands)
	key := op + " " + text
	for _, scope := range k.scopes {
		if v, ok := scope[key]; ok {
			return v.As(t)
		}
	}
	if strings.HasPrefix(op, "ld") {
		k.noteEffect()
	}
	v := k.fresh(t)
	k.code.WriteString("\t" + op + " " + v.reg + ", " + text + ";\n")
	if !mutable {
		k.scopes[len(k.scopes)-1][key] = v
	}
	return v
}

func (k *Kernel) line(guard Value, op string, operands ...any) {
	if k.Sketching() {
		*k.sketch = append(*k.sketch, '@')
		k.list(guard, op, operands)
		return
	}
	k.noteEffect()
	k.code.WriteByte('\t')
	if guard.Present() {
		k.code.WriteString("@" + guard.String() + " ")
	}
	k.code.WriteString(op)
	if text, _ := format(operands); text != "" {
		k.code.WriteString(" " + text)
	}
	k.code.WriteString(";\n")
}

func (k *Kernel) noteEffect() {
	if k.effects < 0 {
		k.effects = k.code.Len()
	}
}

// A panic that named the operand would make every operand escape to the heap.
const badOperand = "asm: an operand of the wrong type"

// format joins operands, and reports whether any of them can change.
func format[T any](operands []T) (text string, mutable bool) {
	var b strings.Builder
	for i, operand := range operands {
		if i > 0 {
			b.WriteString(", ")
		}
		switch operand := any(operand).(type) {
		case Value:
			b.WriteString(operand.String())
			mutable = mutable || operand.mutable
		case []Value:
			text, m := format(operand)
			b.WriteString("{" + text + "}")
			mutable = mutable || m
		case Address:
			b.WriteString(operand.String())
			mutable = mutable || operand.Base.mutable
		case int:
			b.WriteString(strconv.Itoa(operand))
		case string:
			b.WriteString(operand)
		default:
			panic(badOperand)
		}
	}
	return b.String(), mutable
}

// Launch ends the function, to be run on a grid of up to three dimensions, in blocks of the given
// number of threads.
func (k *Kernel) Launch(threads int, grid ...int) Launch {
	l := Launch{Entry: k.name, Params: k.params, Grid: [3]int{1, 1, 1}, Block: [3]int{threads, 1, 1}, Shared: k.shared}
	if copy(l.Grid[:], grid); k.Sketching() {
		k.finishSketch(&l)
	} else {
		l.Source = k.source(threads)
	}
	return l
}

func (k *Kernel) source(threads int) string {
	var b strings.Builder
	fmt.Fprintf(&b, ".version %d.%d\n.target %s\n.address_size 64\n\n", k.version/10, k.version%10, k.arch)
	if k.sharedAlign > 0 {
		fmt.Fprintf(&b, ".extern .shared .align %d .b8 shared[];\n\n", k.sharedAlign)
	}
	b.WriteString(strings.Join(k.tables, ""))
	fmt.Fprintf(&b, ".visible .entry %s(\n\t%s\n)\n", k.name, strings.Join(k.declared, ",\n\t"))
	fmt.Fprintf(&b, ".reqntid %d\n", threads)
	if k.MinBlocks > 0 {
		fmt.Fprintf(&b, ".minnctapersm %d\n", k.MinBlocks)
	}
	if k.Cluster > 1 {
		fmt.Fprintf(&b, ".reqnctapercluster %d\n", k.Cluster)
	}
	b.WriteString("{\n")
	for i, file := range regFiles {
		if k.regs[i] > 0 {
			fmt.Fprintf(&b, "\t.reg .%s %s<%d>;\n", file.bits, file.prefix, k.regs[i])
		}
	}
	b.WriteString(k.prologue.String())
	b.WriteString(k.overlapping())
	b.WriteString("\tret;\n}\n")
	return b.String()
}
