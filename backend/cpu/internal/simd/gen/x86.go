package main

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// An x86 is the machine for AVX2 with FMA and F16C, or for AVX-512 with its F, DQ, BW and VL parts.
// This file has its integer side.
type x86 struct {
	avo       *build.Context
	avx512    bool
	params    []string // of the current function
	vectors   bool     // whether it has used any
	constants pool
}

func newX86(avx512 bool) *x86 {
	x := &x86{avo: build.NewContext(), avx512: avx512}
	x.avo.ConstraintExpr("!purego")
	return x
}

// emit adds an instruction by name. avo checks the operands.
func (x *x86) emit(name string, operands ...any) {
	args := make([]reflect.Value, len(operands))
	for i, o := range operands {
		switch o := o.(type) {
		case int:
			args[i] = reflect.ValueOf(operand.I32(o))
		case address:
			args[i] = reflect.ValueOf(o.mem())
		case vector:
			args[i] = reflect.ValueOf(o.register)
		default:
			args[i] = reflect.ValueOf(o)
		}
	}
	reflect.ValueOf(x.avo).MethodByName(name).Call(args)
}

func (a address) mem() operand.Mem {
	m := operand.Mem{Base: a.base.(reg.Register), Disp: a.offset}
	if a.index != nil {
		m = m.Idx(a.index.(reg.Register), uint8(a.scale))
	}
	return m
}

func (x *x86) begin(name string, params []string) {
	x.params, x.vectors = params, false
	x.avo.Function(name)
	x.avo.Attributes(attr.NOSPLIT)
	x.avo.SignatureExpr("func(" + strings.Join(params, ", ") + " uintptr)")
}

func (x *x86) end() {
	if x.vectors { // a routine without any may run where there is no AVX
		x.emit("VZEROUPPER")
	}
	x.emit("RET")
}

// beyondAVX2 matches the registers that avo hands out, without a word, when sixteen are not enough.
var beyondAVX2 = regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b`)

func (x *x86) source() ([]byte, error) {
	file, err := x.avo.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	for _, f := range file.Functions() { // avo prunes only those of integers
		f.Nodes = slices.DeleteFunc(f.Nodes, func(n ir.Node) bool {
			i, ok := n.(*ir.Instruction)
			return ok && i.Opcode == "VMOVAPS" && i.Operands[0] == i.Operands[1]
		})
	}
	text, err := printer.NewGoAsm(printer.Config{Name: "gen"}).Print(file)
	if err == nil && !x.avx512 && beyondAVX2.Match(text) {
		err = errors.New("a routine needs more than 16 vector registers")
	}
	return fmt.Appendf(encodeDots(text), "\n%v", &x.constants), err
}

// word returns a new word, which the named instruction fills.
func (x *x86) word(name string, from any) word {
	w := x.avo.GP64()
	x.emit(name, from, w)
	return w
}

func (x *x86) slot(param string) operand.Mem {
	return operand.NewParamAddr(param, 8*slices.Index(x.params, param))
}

func constantAt(offset int) operand.Mem {
	return operand.NewDataAddr(operand.NewStaticSymbol("constants"), offset)
}

func (x *x86) param(name string) word        { return x.word("MOVQ", x.slot(name)) }
func (x *x86) advance(name string, n word)   { x.emit("ADDQ", n, x.slot(name)) }
func (x *x86) number(n any) word             { return x.word("MOVQ", n) }
func (x *x86) set(dst word, n any)           { x.emit("MOVQ", n, dst) }
func (x *x86) add(dst word, n any)           { x.emit("ADDQ", n, dst) }
func (x *x86) sub(dst, n word)               { x.emit("SUBQ", n, dst) }
func (x *x86) multiply(dst, n word)          { x.emit("IMULQ", n, dst) }
func (x *x86) locate(a address) word         { return x.word("LEAQ", a) }
func (x *x86) table(data []byte) word        { return x.word("LEAQ", constantAt(x.constants.offset(data))) }
func (x *x86) prefetch(a address, level int) { x.emit(fmt.Sprint("PREFETCHT", level-1), a) }
func (x *x86) label(name string)             { x.avo.Label(name) }
func (x *x86) jump(label string)             { x.emit("JMP", operand.LabelRef(label)) }

// sizeLetter names the integers of each size in bytes.
var sizeLetter = map[int]string{1: "B", 2: "W", 4: "D", 8: "Q"}

func (x *x86) loadWord(a address, size int) word {
	return x.word(map[int]string{1: "MOVBQZX", 2: "MOVWQZX", 4: "MOVLQZX", 8: "MOVQ"}[size], a)
}

func (x *x86) storeWord(a address, w word, size int) {
	switch r := w.(reg.GPVirtual); size {
	case 1:
		x.emit("MOVB", r.As8(), a)
	case 2:
		x.emit("MOVW", r.As16(), a)
	case 4:
		x.emit("MOVL", r.As32(), a)
	default:
		x.emit("MOVQ", r, a)
	}
}

func (x *x86) stack() word {
	w := x.word("LEAQ", x.avo.AllocLocal(2*x.width()).Offset(x.width()))
	x.emit("ANDQ", -x.width(), w)
	return w
}

func (x *x86) jumpIf(w word, relation string, n int, label string) {
	x.emit("CMPQ", w, n)
	x.emit(map[string]string{"<": "JL", ">=": "JGE", ">": "JG", "<=": "JLE", "==": "JE", "!=": "JNE"}[relation], operand.LabelRef(label))
}
