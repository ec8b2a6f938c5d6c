// Package ptx turns a [backend.Kernel] into PTX, the assembly language that NVIDIA's driver
// compiles, and the geometry to launch it with.
//
// It is pure: it needs no GPU, and imports only backend, internal/kernel and the standard library.
// Sizes, strides, offsets and most constants are parameters of the code, not part of it, so kernels that
// differ only in those usually share their source, and a caller should cache modules by it.
package ptx

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/attention"
	"github.com/weft-ml/weft/ptx/internal/gemm"
	"github.com/weft-ml/weft/ptx/internal/linear"
	"github.com/weft-ml/weft/ptx/internal/loop"
	"github.com/weft-ml/weft/ptx/internal/scan"
	"github.com/weft-ml/weft/ptx/internal/scatter"
	"github.com/weft-ml/weft/ptx/internal/sorting"
	"github.com/weft-ml/weft/ptx/internal/stencil"
	"github.com/weft-ml/weft/ptx/internal/wgemm"
)

// A Target is the device to generate for, and the user's choices: Capability (90 for compute
// capability 9.0), Multiprocessors, SharedBytes (the most that one block may ask for), MaxCluster
// (the most blocks in a thread block cluster), CUDA (the driver's version, 12010 for 12.1), FastF64,
// Deterministic and TF32. With a MaxCluster and a CUDA of zero, the code has no clusters and loads on 12.0.
type Target = asm.Target

// A Program is one way to run a kernel: its Launches, in order, on the kernel's spans and then, if
// Scratch is not zero, one of that many bytes. Its Name tells it from other ways.
type Program = asm.Program

// A Launch is one run of the function Entry of the module Source, with Params, on a Grid of blocks
// that each have Block threads and Shared bytes of dynamic shared memory.
type Launch = asm.Launch

// A Param is an argument of a [Launch], Size bytes long. It is Value or, if Address is set, the
// device address of span number Span plus Value. If Map is set too, it is that map of the array at
// that address, as cuTensorMapEncodeTiled writes it. If Early is set, the kernel reads the span before its
// griddepcontrol.wait, and so must not start while a kernel that writes the span may still run.
type Param = asm.Param

// A TensorMap describes an array of 16-bit elements to TMA: its Sizes, innermost
// first, the Strides in bytes of all axes but the first, and the Box that one copy moves, in Steps,
// with the 128-byte swizzle and zeros outside the array.
type TensorMap = asm.TensorMap

// Generate returns the programs that run a kernel, any one of which will do. The best guess comes
// first, and a caller may autotune among them. If there is none, the error wraps
// [errors.ErrUnsupported].
func Generate(kernel backend.Kernel, target Target) ([]Program, error) {
	switch kernel := kernel.(type) {
	case *backend.Loop:
		return loop.Generate(kernel, target)
	case *backend.MatMul, *backend.Conv, *backend.Fused:
		return gemms(kernel, target)
	case *backend.Linear:
		return linear.Generate(kernel, target, func(k *backend.MatMul) ([]Program, error) { return gemms(k, target) })
	case *backend.Mixed:
		return Generate(kernel.Kernel, target)
	case *backend.ColumnSums:
		if l, ok := kernel.Kernel.(*backend.Loop); ok {
			return loop.Generate(l, target)
		}
		return wgemm.ColumnSums(kernel.Kernel.(*backend.Fused), target)
	case *backend.Scatter, *backend.Scan:
		return combining(backend.Add, kernel, target)
	case *backend.Combining:
		return combining(kernel.Op, kernel.Kernel, target)
	case *backend.Sort:
		return sorting.Generate(kernel, target)
	case *backend.Attention, *backend.ExtendedAttention:
		return attention.Forward(spec.Extend(kernel), target)
	case *backend.AttentionGrad, *backend.ExtendedAttentionGrad:
		return attention.Gradient(spec.Extend(kernel), target)
	default:
		return nil, fmt.Errorf("ptx: kernel of type %T: %w", kernel, errors.ErrUnsupported)
	}
}

// Certain reports whether a kernel is sure to have a program on every target, which it finds without generating one.
func Certain(kernel backend.Kernel) bool {
	if k, ok := kernel.(*backend.Linear); ok {
		return linear.Certain(k)
	}
	k := spec.Extend(spec.Unwrap(kernel))
	return k != nil && attention.Certain(k)
}

func combining(op backend.Op, kernel backend.Kernel, target Target) ([]Program, error) {
	if k, ok := kernel.(*backend.Scan); ok {
		return scan.Generate(op, k, target)
	}
	return scatter.Generate(op, kernel.(*backend.Scatter), target)
}

// gemms offers a GEMV, the stencils or the warpgroup kernels alone where they are sure to win, since every program takes
// time to compile.
func gemms(kernel backend.Kernel, target Target) ([]Program, error) {
	if gemv, ok := linear.MatMul(kernel, target); ok {
		return []Program{gemv}, nil
	}
	stencils, sure := stencil.Programs(kernel, target)
	if sure || asm.Reused(target, stencils) {
		return stencils, nil
	}
	hopper, sure := wgemm.Programs(kernel, target)
	if sure || asm.Reused(target, hopper) {
		return hopper, nil
	}
	programs, err := gemm.Generate(kernel, target)
	if err != nil {
		return nil, err
	}
	return slices.Concat(programs, hopper, stencils), nil
}
