// Package backend is the contract between Weft and the hardware it runs on.
//
// A [Backend] owns memory and turns a [Kernel], which is plain data, into something that runs. It
// never sees a tensor, a graph or a gradient. Only a [Loop] on Bool and the 32-bit types is
// required of it: any other kernel may be declined, and is then rewritten as loops or run on another
// backend. The file docs/backend.md walks through a whole one.
//
// Every method of every interface here is safe for concurrent use. Work takes effect in the order
// of the calls that asked for it, as on a single queue, and only [Buffer.Read] has to wait for it.
//
// The package imports only the standard library.
package backend

import "errors"

// A Backend is one device.
type Backend interface {
	// Info describes the device. The answer never changes.
	Info() Info

	// Alloc returns a buffer of bytes > 0 bytes with unspecified contents. Callers pool buffers,
	// so it may be slow. If the device is full, the error wraps [ErrOutOfMemory].
	Alloc(bytes int) (Buffer, error)

	// Compile prepares a kernel, which the caller will not change afterwards. It declines one
	// with an error that wraps [errors.ErrUnsupported], as it must any type or [Op] that it does
	// not know. Compile is also how callers ask what is supported, so slow preparation is best
	// put off until the first run.
	Compile(Kernel) (Executable, error)

	// Close waits for the work in flight and releases the device with all that was made on it.
	Close() error
}

// ErrOutOfMemory reports that a device has no room for an allocation.
var ErrOutOfMemory = errors.New("out of memory")

// Info describes a device and its limits. A limit of zero is no limit.
type Info struct {
	Name   string // what opens it: "cpu", "cuda:0"
	Detail string // the hardware and the code path in use, for people

	Memory      int // bytes of memory on the device
	MaxBuffer   int // bytes in one Buffer, and so in one tensor
	MaxOperands int // operands of one Loop; at least 5

	// Synchronous says that all work is done when its call returns, so that calls from several
	// goroutines, on memory that none of the others writes, may run side by side.
	Synchronous bool

	// FlushesDenormals says that arithmetic in F32 may take a denormal argument for zero, and give
	// zero for a denormal result, as many GPUs do. That concerns the operations that round. Copies,
	// casts, comparisons and the others that are exact stay so.
	FlushesDenormals bool

	// Autotunes says that the last bits of a result may depend on what has run before. Other sizes may then share
	// a plan where they would otherwise each get the one that suits them best.
	Autotunes bool
}

// A Flusher is a Backend that holds work back, to hand it to the device in batches. It must still
// carry out all of it by the time of a [Buffer.Read], whether or not Flush is called.
type Flusher interface {
	// Flush starts the work asked for so far, and does not wait. It is called at the end of each plan.
	Flush() error
}

// A Generalist is a Backend whose Compile specialises and tunes code, which pays only for sizes that recur.
// A backend that wraps one has to pass CompileGeneral on, or else loses it.
type Generalist interface {
	// CompileGeneral is Compile for a kernel that will run a few times, and then be followed by its like at
	// other sizes. It should be quick, reuse the code that it has, and time nothing.
	CompileGeneral(Kernel) (Executable, error)
}

// A Buffer is device memory. Elements in it are little-endian.
type Buffer interface {
	// Write copies src to the given byte offset. The caller may change src once it returns.
	Write(offset int, src []byte) error

	// Read waits for the work asked for so far and copies from the given byte offset to dst.
	Read(offset int, dst []byte) error

	// Free releases the buffer once the work asked for so far is done with it.
	Free()
}

// Align divides the offset of every [Span].
const Align = 256

// A Span is Size bytes of a Buffer, from byte Offset.
type Span struct {
	Buffer       Buffer
	Offset, Size int
}

// An Executable is a compiled [Kernel].
type Executable interface {
	// Scratch returns the bytes of working memory that a run needs, often none.
	Scratch() int

	// Run queues the kernel. There is one span for each of the kernel's operands, in order, and
	// then, if Scratch is not zero, one of that size with unspecified contents. Run does not
	// keep args, and touches no byte that the operands do not address.
	Run(args []Span) error

	// Free releases the executable once the work asked for so far is done with it.
	Free()
}
