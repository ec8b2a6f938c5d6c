package mpi

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// pieceBytes is the most that one call moves, as MPI counts in 32 bits.
const pieceBytes = 16 << 20

var (
	types      = map[backend.DType]uintptr{backend.F32: typeF32, backend.F64: typeF64, backend.I32: typeI32, backend.I64: typeI64, backend.U32: typeU32}
	reductions = map[backend.Exchange]uintptr{backend.AllSum: opSum, backend.AllMax: opMax, backend.AllMin: opMin}
)

type collective struct {
	world *World
	backend.Collective
}

// Compile implements [backend.Group].
func (w *World) Compile(k *backend.Collective) (backend.Executable, error) {
	if err := spec.CheckCollective(k, w.ranks); err != nil {
		return nil, wrap(err)
	}
	return &collective{w, *k}, nil
}

func (c *collective) Scratch() int { return 0 }
func (c *collective) Free()        {}

func (c *collective) Run(args []backend.Span) error {
	if len(args) != 1 || args[0].Size < c.N*c.DType.Size() {
		return fmt.Errorf("MPI: a %v of %d %v takes one span of that size", c.Kind, c.N, c.DType)
	}
	return c.world.run(&c.Collective, args[0].Buffer, args[0].Offset)
}

// memory is the part of a [backend.Buffer] that a collective needs.
type memory interface {
	Read(offset int, dst []byte) error
	Write(offset int, src []byte) error
}

func (w *World) run(k *backend.Collective, m memory, offset int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.meet(k); err != nil {
		return wrap(err)
	}
	// An all-gather has a part for each rank, and any other exchange has one.
	parts, own := 1, 0
	if k.Kind == backend.AllGather {
		parts, own = w.ranks, w.rank
	}
	partBytes, step := k.N*k.DType.Size()/parts, max(pieceBytes/parts&^7, 8)
	for at := 0; at < partBytes && w.broken == nil; at += step {
		n := min(step, partBytes-at)
		w.staging = slices.Grow(w.staging[:0], parts*n)[:parts*n]
		pieces := w.staging
		err := m.Read(offset+own*partBytes+at, pieces[own*n:][:n])
		if err == nil {
			err = w.do(func() error { return w.exchange(k, pieces) })
		}
		for i := 0; i < parts && err == nil; i++ {
			err = m.Write(offset+i*partBytes+at, pieces[i*n:][:n])
		}
		w.broken = err
	}
	return wrap(w.broken)
}

func (w *World) exchange(k *backend.Collective, data []byte) error {
	switch k.Kind {
	case backend.Broadcast:
		return w.mpi.complete(spinToMove, "MPI_Ibcast", uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), typeByte, uintptr(k.Root), commWorld)
	case backend.AllGather:
		return w.mpi.complete(spinToMove, "MPI_Iallgather", inPlace, 0, typeByte, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)/w.ranks), typeByte, commWorld)
	default:
		return w.mpi.complete(spinToMove, "MPI_Iallreduce", inPlace, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)/k.DType.Size()),
			types[k.DType], reductions[k.Kind], commWorld)
	}
}
