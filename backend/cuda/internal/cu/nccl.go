package cu

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"unsafe"
)

var (
	ncclProcs procList

	ncclGetVersion     = ncclProcs.need("ncclGetVersion", 1)
	ncclGetErrorString = ncclProcs.need("ncclGetErrorString", 1)
	ncclGetLastError   = ncclProcs.need("ncclGetLastError", 1)
	ncclGetUniqueID    = ncclProcs.need("ncclGetUniqueId", 1)
	commInitRank       = ncclProcs.need("ncclCommInitRankConfig", len(initArgs(0, 0, new(ID), 0, 0)))
	commAsyncError     = ncclProcs.need("ncclCommGetAsyncError", 2)
	commAbort          = ncclProcs.need("ncclCommAbort", 1)
	commFinalize       = ncclProcs.need("ncclCommFinalize", 1)
	commDestroy        = ncclProcs.need("ncclCommDestroy", 1)
	allReduce          = ncclProcs.need("ncclAllReduce", 7)
	broadcast          = ncclProcs.need("ncclBroadcast", 7)
	allGather          = ncclProcs.need("ncclAllGather", 6)
)

// An Element is a type of element.
type Element uint32

// A Reduction is a way to combine two elements.
type Reduction uint32

// An ID is the name under which the ranks of a communicator find each other.
type ID [IDBytes]byte

// NCCL is NVIDIA's library of collectives.
type NCCL struct{ table table }

// NewNCCL checks the NCCL in lib.
func NewNCCL(lib Library) (*NCCL, error) {
	t, err := ncclProcs.resolve(lib)
	if err == nil {
		n, version := &NCCL{t}, int32(0)
		if err = n.call(ncclGetVersion, uintptr(unsafe.Pointer(&version))); err != nil || version >= minNCCL {
			return n, err
		}
		err = fmt.Errorf("its version is %d", version)
	}
	return nil, fmt.Errorf("NCCL is too old, since %w: install 2.14 or later", err)
}

//go:uintptrescapes
func (n *NCCL) call(p *proc, args ...uintptr) error {
	return n.failure(p.symbol, uint32(n.table.invoke(p, args)))
}

func (n *NCCL) failure(where string, result uint32) error {
	if result == 0 || result == ncclInProgress {
		return nil
	}
	text := func(p *proc, arg uintptr) string {
		address := n.table.invoke(p, []uintptr{arg})
		return goString(*(**byte)(unsafe.Pointer(&address)))
	}
	if detail := text(ncclGetLastError, 0); detail != "" {
		return fmt.Errorf("%s: %s: %s", where, text(ncclGetErrorString, uintptr(result)), detail)
	}
	return fmt.Errorf("%s: %s", where, text(ncclGetErrorString, uintptr(result)))
}

// NewID opens the socket on which this process introduces the ranks to each other, and returns its name.
func (n *NCCL) NewID() (id ID, err error) {
	err = n.call(ncclGetUniqueID, uintptr(unsafe.Pointer(&id)))
	return id, err
}

// A Comm is one rank of a non-blocking communicator, the only kind that may be aborted while it waits
// for other ranks. A method only begins its work. Until [Comm.Poll] says that it is done, a collective
// is not on its stream, and no other method but Abort may be called. No two calls may overlap.
type Comm struct {
	lib    *NCCL
	handle uintptr // NCCL 2.14 reads it, in place, until the ranks have joined
}

// NewComm returns a Comm that has yet to join. It is to be aborted or destroyed even if that fails.
func (n *NCCL) NewComm() *Comm { return &Comm{lib: n} }

// Join makes the current context a rank. It is done once all ranks have joined.
func (c *Comm) Join(id ID, rank, ranks int) error {
	config := &commConfig{size: unsafe.Sizeof(commConfig{}), magic: configMagic, version: minNCCL, blocking: 0, clusterSize: configUnset}
	var pinned runtime.Pinner // Their addresses travel as numbers.
	defer pinned.Unpin()
	pinned.Pin(c)
	pinned.Pin(&id)
	pinned.Pin(config)
	return c.lib.call(commInitRank, initArgs(uintptr(unsafe.Pointer(&c.handle)), ranks, &id, rank, uintptr(unsafe.Pointer(config)))...)
}

// initArgs lays out the call (comm, ranks, id, rank, config), which takes id by value. On arm64 so large a
// value goes by its address. On amd64 it goes on the stack, which starts after six registers.
func initArgs(comm uintptr, ranks int, id *ID, rank int, config uintptr) []uintptr {
	if runtime.GOARCH != "amd64" {
		return []uintptr{comm, uintptr(ranks), uintptr(unsafe.Pointer(id)), uintptr(rank), config}
	}
	args := []uintptr{comm, uintptr(ranks), uintptr(rank), config, 0, 0}
	for at := 0; at < len(id); at += 8 {
		args = append(args, uintptr(binary.LittleEndian.Uint64(id[at:])))
	}
	return args
}

// AllReduce queues the combining of n elements, in place.
func (c *Comm) AllReduce(s Stream, data Address, n int, t Element, op Reduction) error {
	return c.lib.call(allReduce, uintptr(data), uintptr(data), uintptr(n), uintptr(t), uintptr(op), c.handle, uintptr(s))
}

// Broadcast queues the copying of root's bytes over those of the other ranks.
func (c *Comm) Broadcast(s Stream, data Address, bytes, root int) error {
	return c.lib.call(broadcast, uintptr(data), uintptr(data), uintptr(bytes), uintptr(ElementU8), uintptr(root), c.handle, uintptr(s))
}

// AllGather queues the copying of each rank's bytes, at own, to its place in every rank's whole.
func (c *Comm) AllGather(s Stream, own, whole Address, bytes int) error {
	return c.lib.call(allGather, uintptr(own), uintptr(whole), uintptr(bytes), uintptr(ElementU8), c.handle, uintptr(s))
}

// Poll reports whether the last call is done, or what has gone wrong in the background, such as a
// connection that broke.
func (c *Comm) Poll() (done bool, err error) {
	var result uint32
	if err := c.lib.call(commAsyncError, c.handle, uintptr(unsafe.Pointer(&result))); err != nil {
		return false, err
	}
	return result == 0, c.lib.failure("NCCL", result)
}

// Flush sends what is left of c's data. It may wait for the other ranks of its machine.
func (c *Comm) Flush() error { return c.lib.call(commFinalize, c.handle) }

// Destroy releases c, which has been flushed.
func (c *Comm) Destroy() error { return c.lib.call(commDestroy, c.handle) }

// Abort has c's kernels end at once, with their results undefined, and then releases c.
func (c *Comm) Abort() error { return c.lib.call(commAbort, c.handle) }
