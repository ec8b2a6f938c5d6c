// Package program holds a series of calls of package ops as data, so that one program can run on
// several devices, be cut down to the part that fails, and be printed as Go.
package program

import (
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// A Program is statements that run in order, Rounds times over.
type Program struct {
	Statements []Statement
	Rounds     int
}

// A Statement is a call or, if Input is set, the making of a tensor from host data.
type Statement struct {
	Call
	Input   *Input
	Results []Result // a slice of tensors counts as its elements, and an error as nothing

	Once   bool // runs in the first round only
	Effect bool // matters even if no result is used
	Read   bool // copies Args[0] to the host, as an output of the program
	Exact  bool // with Read: the output leaves no room for rounding
}

// A Call applies a function, or a method expression, to arguments. An argument is a [Ref], a
// [Device], a [Varying], a [Named], [Assignments], another Call, nil, or a plain Go value.
type Call struct {
	Func any
	Args []any
}

// A Result is a value that a statement makes. It has a type and a shape if it is a tensor.
type Result struct {
	Ref   Ref
	DType ops.DType
	Shape []int
}

// An Input is host data, which may differ from round to round.
type Input struct {
	Data func(round int) []byte
}

type (
	// A Ref stands for the result of an earlier statement.
	Ref int

	// Device stands for the device that the program runs on.
	Device struct{}

	// Varying is a Go value for each round.
	Varying []any

	// Assignments stands for a []ops.Assignment. Each pair is a Var and its new value.
	Assignments [][2]Ref

	// Named is a constant of package ops, or of another that its name starts with.
	Named struct {
		Name  string
		Value any
	}
)

// Name returns the name of a function or method, without its package or receiver.
func Name(fn any) string {
	name := qualified(fn)
	return name[strings.LastIndexByte(name, '.')+1:]
}

// qualified returns a name such as "ops.Where" or "ops.(*Tensor).Add".
func qualified(fn any) string {
	name := strings.TrimSuffix(runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name(), "[...]")
	return name[strings.LastIndexByte(name, '/')+1:]
}

// Uses returns the results that c takes, at any depth.
func (c Call) Uses() []Ref {
	var refs []Ref
	for _, arg := range c.Args {
		switch arg := arg.(type) {
		case Ref:
			refs = append(refs, arg)
		case Call:
			refs = append(refs, arg.Uses()...)
		case Assignments:
			for _, pair := range arg {
				refs = append(refs, pair[:]...)
			}
		}
	}
	return refs
}

// Live returns p without the statements that lead to no read and no effect.
func (p Program) Live() Program {
	used := map[Ref]bool{}
	var live []Statement
	for _, s := range slices.Backward(p.Statements) {
		if s.Read || s.Effect || slices.ContainsFunc(s.Results, func(r Result) bool { return used[r.Ref] }) {
			live = append(live, s)
			for _, ref := range s.Uses() {
				used[ref] = true
			}
		}
	}
	slices.Reverse(live)
	return Program{live, p.Rounds}
}

// NewRead returns the statement that makes a tensor, or a Var's present value, an output.
func NewRead(ref Ref, exact bool) Statement {
	return Statement{Call: Call{ops.ToBytes, []any{ref}}, Read: true, Exact: exact}
}
