// Package spec says what each kernel of package backend means. A type of kernel has one file here, with its
// operands' shapes, its rules, its description and its plainest implementation, which is the reference backend's.
//
// It imports only backend, nest and scalar.
package spec

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// A definition is the meaning of one kernel.
type definition interface {
	// arrays returns the operands, absent ones too, with their shapes.
	arrays() []Array
	// check returns an error if the kernel breaks a rule of its type. Each array has been checked by itself.
	check() error
	// describe returns a line for a person.
	describe() string
	// run computes the kernel from its operands that are present.
	run(s Summing, arrays []memory)
}

// define returns nil for a kernel that the contract does not have.
func define(kernel backend.Kernel) definition {
	switch k := kernel.(type) {
	case *backend.Loop:
		return loop{k}
	case *backend.MatMul:
		return matMul{k}
	case *backend.Linear:
		return linear{k}
	case *backend.Conv:
		return conv{k}
	case *backend.Fused:
		return fused{k}
	case *backend.ColumnSums:
		return columnSums{k}
	case *backend.Attention, *backend.ExtendedAttention:
		return attention{&Extend(k).ExtendedAttention}
	case *backend.AttentionGrad, *backend.ExtendedAttentionGrad:
		return attentionGrad{Extend(k)}
	case *backend.Scatter:
		return scatter{k}
	case *backend.Scan:
		return scan{k}
	case *backend.Combining:
		return combining{k}
	case *backend.Sort:
		return sort{k}
	case *backend.SparseMatMul:
		return sparseMatMul{k}
	case *backend.Fourier:
		return fourier{k}
	case *backend.IntegerMatMul:
		return integerMatMul{k}
	case *backend.IntegerConv:
		return integerConv{k}
	default:
		return nil
	}
}

// The kernels that the compiler knows only through [Build]. One of these is the first attribute of their nodes.
const (
	attentionNode = iota
	attentionGradNode
	scanNode
	sortNode
	linearNode
	sparseNode
	integerNode
	integerConvNode
	fourierNode
)

// Build returns the kernel for a node of a graph, given its attributes, its bits and its inputs. The kernel's
// results follow those among its operands, and are dense, in whatever order of axes suits it.
func Build(attr []int, bits uint64, inputs []Array) backend.Kernel {
	return [...]func([]int, uint64, []Array) backend.Kernel{
		attentionNode: buildAttention, attentionGradNode: buildAttentionGrad, scanNode: buildScan, sortNode: buildSort,
		linearNode: buildLinear, sparseNode: buildSparse, integerNode: buildInteger, integerConvNode: buildIntegerConv,
		fourierNode: buildFourier,
	}[attr[0]](attr[1:], bits, inputs)
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// Arrays returns a kernel's operands in the order of its spans, and nil for an unknown kernel.
func Arrays(kernel backend.Kernel) []Array {
	d := define(Unwrap(kernel))
	if d == nil {
		return nil
	}
	return slices.DeleteFunc(d.arrays(), func(a Array) bool { return !a.Present() })
}

// SpanBytes returns the least size of each span that a kernel runs on, with its scratch if it has any.
func SpanBytes(kernel backend.Kernel, scratch int) (sizes []int) {
	for _, a := range Arrays(kernel) {
		sizes = append(sizes, a.Bytes())
	}
	if scratch > 0 {
		sizes = append(sizes, scratch)
	}
	return sizes
}

// Describe returns a line that tells a person what a kernel does.
func Describe(kernel backend.Kernel) string {
	switch k := kernel.(type) {
	case *backend.Mixed:
		return "mixed " + Describe(k.Kernel)
	case *backend.Collective:
		return fmt.Sprintf("%v %v %d", k.Kind, k.DType, k.N)
	}
	if d := define(kernel); d != nil {
		return d.describe()
	}
	if k, ok := kernel.(fmt.Stringer); ok {
		return k.String()
	}
	return fmt.Sprintf("%T", kernel)
}

// Run computes a kernel that [Check] accepts, on the bytes of its spans.
func Run(kernel backend.Kernel, s Summing, spans [][]byte) {
	var arrays []memory
	for i, a := range Arrays(kernel) {
		arrays = append(arrays, memory{a, spans[i]})
	}
	define(Unwrap(kernel)).run(s, arrays)
}
