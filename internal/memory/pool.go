// Package memory pools the memory of one backend.
//
// Go has no destructors, and its collector does not feel device memory. So a Pool watches its blocks
// through weak pointers, takes back those that have become unreachable, and starts a collection
// itself when it would otherwise keep growing.
//
// The package imports only backend.
package memory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"weak"

	"github.com/weft-ml/weft/backend"
)

const (
	maxSmall = 16 << 10  // blocks up to this size share buffers
	slabSize = 256 << 10 // the size of those buffers
	minSlack = 64 << 20  // garbage, and idle memory, below this size is not worth chasing
)

// A Block is memory from a Pool, which takes it back when it is released or unreachable.
type Block struct {
	Span  backend.Span
	lease *lease
}

// A lease is the pool's side of a Block.
type lease struct {
	piece
	owner weak.Pointer[Block]
	index int // in Pool.leases, or -1 once returned
}

// A piece is size bytes of a slab.
type piece struct {
	slab         *slab
	offset, size int
}

// A slab is one buffer of the backend, cut into pieces of one size.
type slab struct {
	buffer       backend.Buffer
	size, leased int
}

// Stats counts a pool's bytes.
type Stats struct {
	InUse       int // in blocks, including unreachable ones not yet noticed
	Peak        int // the greatest that InUse has been
	Held        int // taken from the backend
	Allocations int // calls of the backend's Alloc
}

// A Pool hands out blocks. It is safe for concurrent use.
type Pool struct {
	backend backend.Backend
	limit   int
	largest int // of the blocks that a buffer holds
	shared  int // the size of the buffers that small blocks share

	mu       sync.Mutex
	idle     map[int][]piece // by size
	leases   []*lease
	stats    Stats
	baseline int                   // InUse after the last collection that the pool started
	canary   weak.Pointer[[2]*int] // nil once the collector has run
}

// NewPool returns a pool that holds at most limit bytes of b, or any amount if limit is zero.
func NewPool(b backend.Backend, limit int) *Pool {
	p := &Pool{backend: b, limit: limit, largest: cmp.Or(b.Info().MaxBuffer, math.MaxInt), idle: map[int][]piece{}}
	if p.shared = min(slabSize, p.largest); limit > 0 { // A slab for each size must not use a low limit up.
		p.shared = min(p.shared, limit/64)
	}
	return p
}

// class rounds a size up, so that freed blocks fit later requests: small ones to a power of two, and
// large ones by at most a sixteenth or 2 MiB.
func class(size int) int {
	width := bits.Len(uint(size - 1))
	if size <= maxSmall {
		return max(1<<width, backend.Align)
	}
	step := min(1<<(width-5), 2<<20)
	return (size + step - 1) &^ (step - 1)
}

// Limit returns the limit that p was made with.
func (p *Pool) Limit() int { return p.limit }

// Get returns a block of size > 0 bytes. Before it reports that memory is short, it collects
// garbage and gives all idle memory back to the backend.
func (p *Pool) Get(size int) (*Block, error) { return p.get(size, class(size)) }

// GetLasting is Get for a block that will be kept, such as a weight, and so is not rounded up to fit later requests.
func (p *Pool) GetLasting(size int) (*Block, error) {
	const page = 4 << 10
	return p.get(size, min(class(size), max((size+page-1)&^(page-1), maxSmall)))
}

// get returns a block in a piece of c bytes.
func (p *Pool) get(size, c int) (*Block, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size > p.largest {
		return nil, OverLimit(p.backend.Info(), size)
	}
	c = min(c, p.largest)
	if len(p.idle[c]) == 0 {
		if err := p.refill(c); err != nil {
			return nil, p.explain(size, err)
		}
	}
	last := len(p.idle[c]) - 1
	l := &lease{piece: p.idle[c][last], index: len(p.leases)}
	p.idle[c] = p.idle[c][:last]
	b := &Block{backend.Span{Buffer: l.slab.buffer, Offset: l.offset, Size: size}, l}
	l.owner = weak.Make(b)
	l.slab.leased++
	p.leases = append(p.leases, l)
	p.stats.InUse += c
	p.stats.Peak = max(p.stats.Peak, p.stats.InUse)
	return b, nil
}

// refill finds an idle piece of class c, by the cheapest means that works.
func (p *Pool) refill(c int) error {
	p.sweep()
	if len(p.idle[c]) == 0 && p.stats.InUse-p.baseline > max(minSlack, p.baseline/2) {
		p.collect()
	}
	if len(p.idle[c]) > 0 {
		return nil
	}
	if p.stats.Held-p.stats.InUse > max(4*minSlack, p.stats.InUse) {
		p.trim()
	}
	err := p.grow(c)
	if !errors.Is(err, backend.ErrOutOfMemory) {
		return err
	}
	if p.collect(); len(p.idle[c]) > 0 {
		return nil
	}
	p.trim()
	return p.grow(c)
}

// bufferSize returns the size of the buffers from which pieces of class c are cut.
func (p *Pool) bufferSize(c int) int {
	if c > maxSmall {
		return c
	}
	return max(p.shared/c, 1) * c
}

func (p *Pool) grow(c int) error {
	size := p.bufferSize(c)
	if p.limit > 0 && size > p.limit-p.stats.Held {
		return backend.ErrOutOfMemory
	}
	buffer, err := p.backend.Alloc(size)
	if err != nil {
		return err
	}
	p.stats.Held += size
	p.stats.Allocations++
	s := &slab{buffer: buffer, size: size}
	for offset := size - c; offset >= 0; offset -= c {
		p.idle[c] = append(p.idle[c], piece{s, offset, c})
	}
	return nil
}

func (p *Pool) explain(size int, err error) error {
	if !errors.Is(err, backend.ErrOutOfMemory) {
		return err
	}
	free := ""
	if p.limit > 0 && p.bufferSize(class(size)) > p.limit-p.stats.Held { // Or else others have the room, and err says so.
		free = fmt.Sprintf(", %s free of %s", Bytes(p.limit-p.stats.Held), Bytes(p.limit))
	}
	return fmt.Errorf("%s: %s asked for, %s held%s: %w", p.backend.Info().Name, Bytes(size), Bytes(p.stats.Held), free, err)
}

// OverLimit returns the error for a tensor that no buffer of a device can hold.
func OverLimit(device backend.Info, size int) error {
	return fmt.Errorf("%s: a tensor of %v (%d bytes) is over the device's limit of %v (%d bytes) for one buffer: %w",
		device.Name, Bytes(size), size, Bytes(device.MaxBuffer), device.MaxBuffer, backend.ErrOutOfMemory)
}

// Release takes a block back for reuse. Releasing it again, or a nil block, does nothing.
func (p *Pool) Release(b *Block) {
	if b == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reclaim(b.lease)
}

// Discard is Release for a block whose size is unlikely to be wanted again.
func (p *Pool) Discard(b *Block) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reclaim(b.lease)
	p.trimClass(b.lease.size)
}

func (p *Pool) reclaim(l *lease) {
	if l.index < 0 {
		return
	}
	last := len(p.leases) - 1
	p.leases[l.index], p.leases[last].index = p.leases[last], l.index
	p.leases[last], l.index = nil, -1
	p.leases = p.leases[:last]
	l.slab.leased--
	p.idle[l.size] = append(p.idle[l.size], l.piece)
	p.stats.InUse -= l.size
	p.baseline = min(p.baseline, p.stats.InUse)
}

// sweep takes back the blocks that the collector has found unreachable.
func (p *Pool) sweep() {
	if p.canary.Value() != nil {
		return
	}
	p.canary = weak.Make(new([2]*int))
	for _, l := range slices.Backward(p.leases) {
		if l.owner.Value() == nil {
			p.reclaim(l)
		}
	}
}

func (p *Pool) collect() {
	runtime.GC()
	p.canary = weak.Pointer[[2]*int]{}
	p.sweep()
	p.baseline = p.stats.InUse
}

// Collect runs the collector, and takes back the blocks that are unreachable.
func (p *Pool) Collect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.collect()
}

// Large reports whether the pool holds enough for [Pool.Shrink] to be worth a collection.
func (p *Pool) Large() bool { return p.Stats().Held > minSlack }

// Shrink gives back to the system all memory that is not in use.
func (p *Pool) Shrink() {
	p.mu.Lock()
	p.collect()
	p.trim()
	p.mu.Unlock()
	if p.backend.Info().Synchronous { // Some of its buffers are in Go's heap.
		debug.FreeOSMemory()
	}
}

// trim gives the backend every buffer that holds no block.
func (p *Pool) trim() {
	for c := range p.idle {
		p.trimClass(c)
	}
}

func (p *Pool) trimClass(c int) {
	p.idle[c] = slices.DeleteFunc(p.idle[c], func(pc piece) bool {
		if pc.slab.leased == 0 && pc.offset == 0 {
			pc.slab.buffer.Free()
			p.stats.Held -= pc.slab.size
		}
		return pc.slab.leased == 0
	})
	if len(p.idle[c]) == 0 {
		delete(p.idle, c)
	}
}

// Stats returns the pool's counts.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.canary = weak.Pointer[[2]*int]{} // Looking at the canary can itself keep it alive for a cycle.
	p.sweep()
	return p.stats
}

// Close gives all memory back to the backend, leased or not.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range slices.Backward(p.leases) {
		p.reclaim(l)
	}
	p.trim()
}

// Bytes is a size that prints in the unit that suits it.
type Bytes int

func (b Bytes) String() string {
	for i, unit := range slices.Backward([]string{"KiB", "MiB", "GiB"}) {
		if size := Bytes(1024) << (10 * i); b >= size {
			return fmt.Sprintf("%.1f %s", float64(b)/float64(size), unit)
		}
	}
	return fmt.Sprintf("%d B", int(b))
}
