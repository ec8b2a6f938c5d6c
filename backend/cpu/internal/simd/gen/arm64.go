package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// An arm64 is the machine for NEON. This file has its integer side, and assigns the registers.
type arm64 struct {
	text      bytes.Buffer
	constants pool
	err       error

	// Of the current function:
	name      string
	params    []string
	frame     int
	lines     []func() string // which can be printed once registers are assigned
	registers []*register
	labels    map[string]int
}

// A register lives from the first line that names it to the last.
type register struct {
	vector      bool
	first, last int
	number      int
}

func (r *register) String() string {
	if r.vector {
		return fmt.Sprint("F", r.number)
	}
	return fmt.Sprint("R", r.number)
}

// Two registers are never assigned: one for addresses on their way, and one for the constants'.
var passing, constantBase = &register{number: 16}, &register{number: 17}

func (a *arm64) register(vector bool) *register {
	r := &register{vector: vector, first: len(a.lines)}
	a.registers = append(a.registers, r)
	return r
}

// line adds a line that uses the registers among operands.
func (a *arm64) line(text func() string, operands ...any) {
	for _, o := range operands {
		if r, ok := o.(*register); ok {
			r.last = len(a.lines)
		}
	}
	a.lines = append(a.lines, text)
}

func (a *arm64) emit(format string, operands ...any) {
	a.line(func() string { return "\t" + fmt.Sprintf(format, operands...) }, operands...)
}

func (a *arm64) begin(name string, params []string) {
	a.name, a.params, a.frame, a.lines, a.registers, a.labels = name, params, 0, nil, nil, map[string]int{}
	a.emit("MOVD $constants<>(SB), %v", constantBase)
}

func (a *arm64) end() {
	a.emit("RET")
	var holders [2][32]*register
	for _, r := range a.registers {
		file := holders[0][:16]
		if r.vector {
			file = holders[1][:]
		}
		if r.number = slices.IndexFunc(file, func(h *register) bool { return h == nil || h.last < r.first }); r.number < 0 {
			a.err = errors.Join(a.err, fmt.Errorf("%s runs out of registers", a.name))
			return
		}
		file[r.number] = r
	}
	fmt.Fprintf(&a.text, "TEXT ·%s(SB), NOSPLIT, $%d-%d\n", a.name, a.frame, 8*len(a.params))
	for _, line := range a.lines {
		fmt.Fprintln(&a.text, line())
	}
	fmt.Fprintln(&a.text)
}

func (a *arm64) source() ([]byte, error) {
	return fmt.Appendf(nil, "%s\n#include \"textflag.h\"\n\n%v%v", header, &a.text, &a.constants), a.err
}

func (a *arm64) label(name string) {
	a.labels[name] = len(a.lines)
	a.line(func() string { return name + ":" })
}

// branch jumps to a label. If that closes a loop, what was alive at its start lives to its end.
func (a *arm64) branch(name, label string) {
	if start, backward := a.labels[label]; backward {
		for _, r := range a.registers {
			if r.first < start && start <= r.last {
				r.last = len(a.lines)
			}
		}
	}
	a.emit("%s %s", name, label)
}

func (a *arm64) jump(label string) { a.branch("B", label) }

func (a *arm64) jumpIf(w word, relation string, n int, label string) {
	a.emit("CMP $%d, %v", n, w)
	a.branch(map[string]string{"<": "BLT", ">=": "BGE", ">": "BGT", "<=": "BLE", "==": "BEQ", "!=": "BNE"}[relation], label)
}

// word returns a new word, which is the last operand of the given instruction.
func (a *arm64) word(format string, operands ...any) word {
	w := a.register(false)
	a.emit(format+", %v", append(operands, w)...)
	return w
}

// immediate returns a word as it is, and an int as an immediate.
func immediate(n any) any {
	if n, ok := n.(int); ok {
		return fmt.Sprint("$", n)
	}
	return n
}

func (a *arm64) slot(param string) string {
	return fmt.Sprintf("%s+%d(FP)", param, 8*slices.Index(a.params, param))
}

func (a *arm64) param(name string) word { return a.word("MOVD %s", a.slot(name)) }
func (a *arm64) number(n any) word      { return a.word("MOVD %v", immediate(n)) }
func (a *arm64) set(dst word, n any)    { a.emit("MOVD %v, %v", immediate(n), dst) }
func (a *arm64) add(dst word, n any)    { a.emit("ADD %v, %v", immediate(n), dst) }
func (a *arm64) sub(dst, n word)        { a.emit("SUB %v, %v", n, dst) }
func (a *arm64) multiply(dst, n word)   { a.emit("MUL %v, %v", n, dst) }
func (a *arm64) table(data []byte) word { return a.locate(at(constantBase, a.constants.offset(data))) }
func (a *arm64) locate(at address) word { return a.word("ADD $%d, %v", at.offset, a.base(at)) }

func (a *arm64) prefetch(at address, level int) {
	a.emit("PRFM %d(%v), PLDL%dKEEP", at.offset, a.base(at), level)
}

func (a *arm64) advance(param string, n word) {
	a.emit("MOVD %v, %s", a.word("ADD %v, %v", n, a.param(param)), a.slot(param))
}

// base returns a register with all of an address but its offset, for use in the next instruction.
func (a *arm64) base(at address) word {
	if at.index == nil {
		return at.base
	}
	a.emit("ADD %v<<%d, %v, %v", at.index, log2(at.scale), at.base, passing)
	return passing
}

func log2(n int) uint32 { return uint32(bits.TrailingZeros(uint(n))) }

var arm64Moves = map[int]string{1: "MOVBU", 2: "MOVHU", 4: "MOVWU", 8: "MOVD"}

func (a *arm64) loadWord(at address, size int) word {
	return a.word("%s %d(%v)", arm64Moves[size], at.offset, a.base(at))
}

func (a *arm64) storeWord(at address, w word, size int) {
	a.emit("%s %v, %d(%v)", strings.TrimSuffix(arm64Moves[size], "U"), w, at.offset, a.base(at))
}

func (a *arm64) stack() word {
	a.frame += a.width()
	return a.word("MOVD $vector%d-%d(SP)", a.frame/a.width(), a.frame)
}
