package host

import (
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
)

// addressable stands in for the machine's memory where the system does not tell.
const addressable = min(1<<40, math.MaxInt/2)

// Memory returns the bytes that the process may use: those of the machine, or of its control group, less an eighth,
// or at most 1 GiB, for what nobody counts.
func Memory() int {
	if runtime.GOARCH == "wasm" {
		return math.MaxInt32
	}
	return memory() - min(memory()/8, 1<<30)
}

// mapped is the bytes of the buffers outside Go's heap.
var mapped atomic.Int64

// admit returns an error unless the process has room for more bytes. Past its limit the kernel kills it, and if the
// system refuses Go memory, Go ends it.
func admit(bytes int) error {
	if bytes <= Memory()-used() {
		return nil
	}
	if bytes <= Memory() {
		debug.FreeOSMemory()
	}
	if used := used(); bytes > Memory()-used {
		return fmt.Errorf("cpu: %w: %d bytes asked for, and the process has %d of at most %d", backend.ErrOutOfMemory, bytes, used, Memory())
	}
	return nil
}

func used() int {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64()-samples[1].Value.Uint64()) + int(mapped.Load())
}
