package host

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// The kernel would kill a process whose resident memory reached the limit of its control group.
func TestAllocationsStopShortOfTheLimit(t *testing.T) {
	const limit = 256 << 20
	defer func(real func() int) { memory = real }(memory)
	memory = func() int { return limit }
	own := make([]byte, 64<<20)
	for i := range own {
		own[i] = 1
	}
	for _, size := range []int{1 << 20, 8 << 20, 48 << 10} { // in a shared mapping, in one of their own, and in Go's heap
		var buffers []backend.Buffer
		for {
			b, err := Alloc(size)
			if errors.Is(err, backend.ErrOutOfMemory) {
				break
			}
			testenv.Must(t, err)
			testenv.Must(t, b.Write(0, own[:size]))
			buffers = append(buffers, b)
		}
		statm, err := os.ReadFile("/proc/self/statm")
		testenv.Must(t, err)
		pages, _ := strconv.Atoi(strings.Fields(string(statm))[1])
		if resident := pages * os.Getpagesize(); resident >= limit || len(buffers)*size < limit/2 {
			t.Errorf("%d buffers of %d bytes were given, and %d bytes are resident", len(buffers), size, resident)
		}
		for _, b := range buffers {
			b.Free()
		}
	}
}
