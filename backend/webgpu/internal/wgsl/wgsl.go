// Package wgsl writes kernels as compute shaders in WGSL, within the limits that every WebGPU
// adapter has and with none of its extensions.
//
// Sizes, strides and constants are parameters of a shader, not part of its text, so that one shader
// serves a kernel at most sizes.
//
// The package is pure, and imports only backend and internal/kernel.
package wgsl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// The limits that shaders keep to.
const (
	Threads          = 256      // in a workgroup
	MaxGrid          = 65535    // workgroups along one side of a dispatch
	WorkgroupStorage = 24 << 10 // bytes
	ScratchBindings  = 2        // the most that a kernel has beyond one for each operand

	// MaxBuffer is the most bytes that an operand may span, so that its elements can be counted in 31 bits.
	MaxBuffer = 1<<31 - backend.Align
)

// A Program is the dispatches that run a kernel, in order.
type Program struct {
	Dispatches []Dispatch
	Scratch    int // bytes
}

// Generate returns the program for k, or an error that wraps [errors.ErrUnsupported]. A deterministic
// program repeats its results bit for bit.
func Generate(k backend.Kernel, deterministic bool) (*Program, error) {
	operands := k.Operands()
	if slices.ContainsFunc(operands, func(o backend.Operand) bool { return o.DType == backend.F64 }) {
		return nil, errNoF64
	}
	g := &generator{scratchSpan: len(operands)}
	var err error
	switch k := k.(type) {
	case *backend.Loop:
		err = g.loop(nest.Of(k, 0))
	case *backend.MatMul, *backend.Conv:
		err = g.gemm(&backend.Fused{Head: k, Keep: true})
	case *backend.Linear:
		err = g.linear(k)
	case *backend.Fused:
		err = g.gemm(k)
	case *backend.Mixed:
		return Generate(k.Kernel, deterministic)
	case *backend.Attention, *backend.AttentionGrad, *backend.ExtendedAttention, *backend.ExtendedAttentionGrad:
		err = g.attention(spec.Extend(k))
	case *backend.Scatter:
		err = g.scatter(k, deterministic)
	default:
		err = declined("there is no shader for a %T", k)
	}
	if err != nil {
		return nil, err
	}
	return &g.Program, nil
}

// A generator builds a Program.
type generator struct {
	Program
	scratchSpan int
}

// scratch reserves a row-major array.
func (g *generator) scratch(t backend.DType, sizes []int) nest.Array {
	o := backend.Operand{DType: t, Offset: g.Scratch / t.Size(), Strides: nest.RowMajor(sizes)}
	g.Scratch += ceilDiv(nest.Volume(sizes)*t.Size(), 16) * 16
	return nest.Array{Operand: o, Span: g.scratchSpan}
}

func declined(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported)
}

var (
	errNoF64    = declined("WGSL has no f64")
	errTooLarge = declined("a size does not fit in 31 bits")
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }
