package cpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/attention"
	"github.com/weft-ml/weft/backend/cpu/internal/conv"
	"github.com/weft-ml/weft/backend/cpu/internal/fourier"
	"github.com/weft-ml/weft/backend/cpu/internal/gemm"
	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/backend/cpu/internal/linear"
	"github.com/weft-ml/weft/backend/cpu/internal/loop"
	"github.com/weft-ml/weft/backend/cpu/internal/order"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/replay"
	"github.com/weft-ml/weft/backend/cpu/internal/scatter"
	"github.com/weft-ml/weft/backend/cpu/internal/sparse"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// Compile checks the kernel, and Run its spans, because the routines beneath check nothing.
func (d *device) Compile(k backend.Kernel) (backend.Executable, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	if err := spec.Check(k); err != nil {
		return nil, fmt.Errorf("cpu: %w", err)
	}
	p, err := plan(d.target, spec.Unwrap(k), nil)
	if err != nil {
		return nil, err
	}
	return &executable{d.pool, replay.Kernel{Kernel: k, Plan: p, Sizes: spec.SpanBytes(k, p.Scratch)}}, nil
}

// Record makes the device a [backend.Recorder], for sequences with many brief kernels.
func (d *device) Record(steps []backend.Step) (backend.Replay, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	own := make([]replay.Step, len(steps))
	for i, s := range steps {
		e, ok := s.Executable.(*executable)
		if !ok {
			return nil, fmt.Errorf("cpu: recording a %T: %w", s.Executable, errors.ErrUnsupported)
		}
		own[i] = replay.Step{Kernel: &e.kernel, Args: s.Args}
	}
	return replay.Record(d.pool, d.target.Threads, own)
}

// plan plans a kernel, with the tail of the Fused that it heads, if any.
func plan(target pool.Target, kernel backend.Kernel, fused *backend.Fused) (pool.Plan, error) {
	switch k := kernel.(type) {
	case *backend.Loop:
		return loop.Compile(target, nest.Of(k, 0)), nil
	case *backend.MatMul:
		if c := conv.OfMatMul(target, k); c != nil {
			return conv.Compile(target, c, fused), nil
		}
		return gemm.Compile(target, k, fused), nil
	case *backend.Linear:
		return linear.Compile(target, k)
	case *backend.IntegerMatMul:
		return linear.Exact(target, k, fused)
	case *backend.IntegerConv:
		return conv.Integer(target, k, fused)
	case *backend.Conv:
		return conv.Compile(target, k, fused), nil
	case *backend.Attention, *backend.ExtendedAttention:
		return attention.Forward(target, &spec.Extend(k).ExtendedAttention)
	case *backend.AttentionGrad, *backend.ExtendedAttentionGrad:
		return attention.Backward(target, spec.Extend(k)), nil
	case *backend.Scatter, *backend.Scan:
		return combining(target, backend.Add, k), nil
	case *backend.Combining:
		return combining(target, k.Op, k.Kernel), nil
	case *backend.Sort:
		return order.Sort(target, k)
	case *backend.SparseMatMul:
		return sparse.Compile(target, k)
	case *backend.Fourier:
		return fourier.Compile(target, k)
	case *backend.Fused:
		return plan(target, k.Head, k)
	default:
		return pool.Plan{}, fmt.Errorf("cpu: %w: %T", errors.ErrUnsupported, k)
	}
}

func combining(target pool.Target, op backend.Op, kernel backend.Kernel) pool.Plan {
	if k, ok := kernel.(*backend.Scan); ok {
		return order.Scan(target, op, k)
	}
	return scatter.Compile(target, op, kernel.(*backend.Scatter))
}

type executable struct {
	pool   *pool.Pool
	kernel replay.Kernel
}

func (e *executable) Scratch() int { return e.kernel.Plan.Scratch }
func (e *executable) Free()        {}

func (e *executable) Run(args []backend.Span) error {
	caller := e.pool.Enter(len(args))
	defer e.pool.Leave(caller)
	if err := host.Resolve(caller.Args, args, e.kernel.Sizes); err != nil {
		return err
	}
	e.pool.Run(caller, e.kernel.Plan.Phases, caller.Args)
	runtime.KeepAlive(args)
	return nil
}
