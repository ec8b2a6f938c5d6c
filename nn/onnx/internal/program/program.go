// Package program makes a model's graph ready to run, and runs it. In order:
//
//	link      gives each value a slot, puts nodes in order, inlines functions, and finds each node's kernel
//	analyse   finds which constants are trained, which values stay on the host, and what can be computed once
//	run       calls the kernels, which build Weft's graph
//
// A Program has no device and no weights, so the copies of a model share one.
package program

import (
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/nn/onnx/internal/operator"
)

// A Program is a model's graph. It does not change once it is linked.
type Program struct {
	Inputs    []Input
	Outputs   []wire.Port
	Constants []*Constant

	main  *graph
	slots []slotInfo
	nodes []*node // of all graphs, each after those that it needs
}

// An Input is one of the model's.
type Input struct {
	wire.Port
	HasDefault bool // whether an initialiser stands for it if it is not given
	OnHost     bool // whether its elements decide a shape or a branch
}

// A Constant is an initialiser, or the value of a Constant node.
type Constant struct {
	Name    string // which no other has
	Tensor  *wire.Tensor
	Trained bool
	Filters bool            // whether it is the weight of a convolution, or the matrix of a MatMul
	OnHost  *operator.Value // or nil if the device holds it

	slot        slot
	initializer bool
	listed      bool // whether the file has it as a list of numbers, in which it cannot be replaced
}

// A slot is the number of a value. Those of all subgraphs and calls differ.
type slot int32

// absent is the slot of an input or an output that is left out.
const absent slot = -1

type slotInfo struct {
	owner    *graph
	constant int // its place among the program's from 1, or 0
	origin   operator.Origin
}

type graph struct {
	source          *wire.Graph
	inputs, outputs []slot
	nodes           []*node
	captured        []slot // what it reads of the graphs around it
}

// Ports implements [operator.Graph].
func (g *graph) Ports() (inputs, outputs []wire.Port) { return g.source.Inputs, g.source.Outputs }

type node struct {
	source *wire.Node
	graph  *graph
	id     int
	op     *operator.Operator
	kernel operator.Kernel

	in, out  []slot
	captured []slot // what its subgraphs read
	wanted   []bool

	origin operator.Origin
	stored bool   // whether its outputs are worth keeping for the next run
	last   []slot // the values that nothing needs after it
}
