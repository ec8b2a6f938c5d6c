// Package cpu runs kernels on the processor.
//
// [New] uses threads, and assembly for the best instruction set that the machine has. [Reference] is
// the slow and plain backend against which all others are tested. The environment variable WEFT_CPU
// caps the instruction set, and the build tag purego leaves the assembly out.
//
// The package uses neither cgo nor a dynamic library, so a program with no other backend is
// statically linked.
package cpu

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	processor "golang.org/x/sys/cpu"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/host"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/reference"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// An Option changes a default of [New].
type Option func(*settings)

type settings struct {
	threads int
	limit   string
}

// Threads sets the most threads that one kernel uses. The default, and the meaning of n < 1, is
// GOMAXPROCS, which is also never exceeded. Results do not depend on it.
func Threads(n int) Option { return func(s *settings) { s.threads = n } }

// InstructionSet caps the instruction set at "amx", "avx512", "avx2", "neon" or "portable", in place of
// WEFT_CPU. The backend uses the first of these, from the given one on, that the machine has.
func InstructionSet(name string) Option { return func(s *settings) { s.limit = name } }

// InstructionSets returns the instruction sets that this machine and build have, fastest first.
// The last is "portable", which is plain Go.
func InstructionSets() []string { return simd.Available() }

// ranking lists all instruction sets, so that a cap has a meaning on any machine.
var ranking = []string{"amx", "avx512", "avx2", "neon", "portable"}

// New returns the fast backend. Its results repeat bit for bit on one instruction set.
//
// If the cap on the instruction set is none of the known names, Alloc and Compile return an error
// that says so.
func New(options ...Option) backend.Backend {
	s := settings{limit: os.Getenv("WEFT_CPU")}
	for _, option := range options {
		option(&s)
	}
	if s.threads < 1 {
		s.threads = runtime.GOMAXPROCS(0)
	}
	const mostThreads = 1 << 10
	s.threads = min(s.threads, mostThreads)

	d := &device{pool: pool.New(s.threads)}
	rank := slices.Index(ranking, strings.ToLower(s.limit))
	if rank < 0 && s.limit != "" {
		d.invalid = fmt.Errorf("cpu: unknown instruction set %q: WEFT_CPU and cpu.InstructionSet take %s", s.limit, strings.Join(ranking, ", "))
	}
	if processor.IsBigEndian {
		d.invalid = fmt.Errorf("cpu: %s is big-endian, where only the reference backend runs", runtime.GOARCH)
	}
	available := simd.Available()
	best := slices.IndexFunc(available, func(name string) bool { return slices.Index(ranking, name) >= rank })
	d.target = pool.Target{Set: simd.New(available[best]), Threads: s.threads, Memo: new(pool.Memo)}
	return d
}

// Reference returns the backend against which the others are tested. It works on one element at a
// time, sums in float64, and gives an error for any kernel or span that breaks the contract.
func Reference() backend.Backend { return reference.Backend{} }

type device struct {
	target  pool.Target
	pool    *pool.Pool
	invalid error
	closed  atomic.Bool
}

func (d *device) Info() backend.Info {
	detail := fmt.Sprintf("%s, %s, %d threads", runtime.GOARCH, d.target.Name, d.target.Threads)
	if d.target.Threads == 1 {
		detail = strings.TrimSuffix(detail, "s")
	}
	return backend.Info{Name: "cpu", Detail: detail, Memory: host.Memory(), Synchronous: true}
}

func (d *device) usable() error {
	if d.closed.Load() {
		return errors.New("cpu: the device is closed")
	}
	return d.invalid
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	return host.Alloc(bytes)
}

// Close has nothing to wait for or release: work is done when its call returns, the collector
// takes the buffers that were not freed, and idle helpers end by themselves.
func (d *device) Close() error {
	d.closed.Store(true)
	return nil
}
