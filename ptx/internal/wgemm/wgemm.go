// Package wgemm generates matmuls and convolutions of f16 and bf16, with or without an
// epilogue, for the warpgroup instructions and TMA of compute capability 9.0. It
// imports only backend, nest, asm, body and loop.
package wgemm

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A problem is a matmul and what becomes of its result, whose batches count as further rows.
type problem struct {
	*backend.MatMul
	result
	handed result      // what the finishers do, and
	bias   *nest.Array // what is added before; see handedOver
	a, b   factor
	copied int // bytes of scratch that hold copies of the factors
	target asm.Target
}

const (
	minSize = 16      // up to here a tile would be mostly padding; it is also the depth of one MMA
	maxSize = 1 << 30 // keeps coordinates, and counts of tiles and of threads, within 31 bits
)

func suits(target asm.Target, t backend.DType) bool {
	return target.Capability == 90 && target.SharedBytes >= sharedBytes && t.Size() == 2
}

// newProblem reports false for what this package leaves to other generators.
func newProblem(kernel backend.Kernel, target asm.Target) (p problem, ok bool) {
	p.target = target
	kernel, p.result = newResult(kernel)
	m, ok := kernel.(*backend.MatMul)
	if !ok || !suits(target, m.A.DType) {
		return p, false
	}
	p.MatMul = m
	rows := m.Batch * m.M
	if min(m.M, m.N) <= minSize || m.K < minSize || max(rows, m.N, m.K) > maxSize || m.Batch*asm.CeilDiv(m.M, tileRows)*asm.CeilDiv(m.N, minCols) > maxSize {
		return p, false
	}
	if p.tail.Loop == nil {
		s := m.C.Strides
		if m.Batch > 1 && s[0] != m.M*s[1] || s[2] != 1 {
			return p, false
		}
		p.store(nest.Array{Operand: m.C, Span: 2}.WithStrides(s[1:]...), rows, m.N)
	}
	if p.handed, p.bias, ok = p.handedOver(m.A.DType); !ok {
		return p, false
	}
	b := m.B
	b.Strides = []int{b.Strides[0], b.Strides[2], b.Strides[1]}
	var okA, okB bool
	p.a, okA = newFactor(m.A, 0, m.Batch, m.M, m.K)
	p.b, okB = newFactor(b, 1, m.Batch, m.N, m.K)
	for _, f := range []*factor{&p.a, &p.b} {
		if f.tensorMap(1) == nil {
			*f, p.copied = f.padded(p.scratch, p.copied)
		}
	}
	return p, okA && okB && (p.copied == 0 || p.large()) && body.Check(p.tail.Loop) == nil
}

// large reports whether no other kind of kernel can do better, even if a factor must first be copied.
func (p problem) large() bool {
	work := float64(p.Batch*p.M) * float64(p.N) * float64(p.K)
	return min(p.M, p.N, p.K) >= tileRows && work >= float64(p.target.Multiprocessors<<22)
}

// Programs returns the programs for a MatMul, a Conv or a Fused, the best guess first, and whether it is so
// large that no other kind can beat them. There are none unless the device has these instructions
// and each factor has adjacent elements along its rows or its columns. If those do not start at
// multiples of 16 bytes, a large matmul copies the factor to scratch. All are deterministic.
func Programs(kernel backend.Kernel, target asm.Target) (programs []asm.Program, sure bool) {
	if programs, ok := pointwise(kernel, target); ok {
		return programs, true
	}
	if c, ok := newConvolution(kernel, target); ok {
		return c.programs()
	}
	p, ok := newProblem(kernel, target)
	if !ok {
		return nil, false
	}
	c := asm.Candidates{Target: target}
	for _, plan := range p.plans() {
		c.Add(plan.kind(), func() []asm.Program { return []asm.Program{p.program(plan)} })
	}
	return c.Programs, p.large()
}

// ColumnSums is [Programs] for the kernel of a [backend.ColumnSums]. It declines what is not a large matmul or convolution
// with rows of whole vectors.
func ColumnSums(kernel *backend.Fused, target asm.Target) (programs []asm.Program, err error) {
	var sure bool
	if _, r := newResult(kernel); r.cols()%8 == 0 && len(r.tail.ColumnSums()) <= maxSums {
		if c, ok := newConvolution(kernel, target); ok {
			programs, sure = c.programs()
		} else if _, ok := kernel.Head.(*backend.MatMul); ok {
			programs, sure = Programs(kernel, target)
		}
	}
	if !sure {
		return nil, fmt.Errorf("ptx: the column sums of this %T: %w", kernel.Head, errors.ErrUnsupported)
	}
	return programs, nil
}

func (p problem) program(plan plan) asm.Program {
	program := asm.Program{Name: plan.String(), Scratch: p.copied}
	for _, f := range []factor{p.a, p.b} {
		if f.original != nil {
			program.Launches = append(program.Launches, f.fill(p.target))
		}
	}
	program.Launches = append(program.Launches, p.multiply(plan))
	if plan.splits > 1 {
		rows, cols := p.padded(plan)
		program.Scratch += plan.splits * p.Batch * rows * cols * 4
		program.Launches = append(program.Launches, p.sumSplits(plan))
	}
	if p.summing {
		return p.addParts(program, p.parts(plan), p.target)
	}
	return program
}
