package mpi

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/weft-ml/weft/internal/dynlib"
)

// names lists the libraries to try. The last are Open MPI's, so that an error can name it.
func names() []string {
	if name := os.Getenv("WEFT_MPI_LIBRARY"); name != "" {
		return []string{name}
	}
	if runtime.GOOS == "darwin" {
		return []string{"libmpi.12.dylib", "/opt/homebrew/lib/libmpi.12.dylib", "libmpi.40.dylib"}
	}
	return []string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", "libmpi.so.40"}
}

// functions are those of arities, in a library of the right ABI.
type functions map[string]dynlib.Func

// yield is the C library's, which MPI's has loaded.
const yield = "sched_yield"

func load() (functions, error) {
	// UCX would take over SIGSEGV, by which Go makes a nil pointer a panic, and SIGHUP.
	for name, value := range map[string]string{"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0"} {
		if _, set := os.LookupEnv(name); !set {
			os.Setenv(name, value)
		}
	}
	lib, err := dynlib.Open(dynlib.Global, names()...) // Its plug-ins need its symbols.
	if errors.Is(err, dynlib.ErrPlatform) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("no library could be loaded: install MPICH, or name one of its ABI in WEFT_MPI_LIBRARY:\n%w", err)
	}
	f := functions{}
	for _, symbol := range slices.Sorted(maps.Keys(arities)) {
		if f[symbol] = lib.Func(symbol); f[symbol] == nil {
			return nil, fmt.Errorf("%s is not a library of MPI 3: it lacks %s", lib.Name, symbol)
		}
	}
	if lib.Address(mpichSymbol) == 0 {
		return nil, fmt.Errorf("%s is %q, which does not have MPICH's ABI: use MPICH, Intel MPI, MVAPICH or Cray's", lib.Name, f.version())
	}
	f[yield] = lib.Func(yield)
	return f, nil
}

// version returns the first line of what the library says it is, which any MPI does before it starts.
func (f functions) version() string {
	text, n := make([]byte, maxVersionBytes), int32(0)
	f.invoke("MPI_Get_library_version", uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&n)))
	line, _, _ := strings.Cut(dynlib.Text(text), "\n")
	return strings.Join(strings.Fields(line[:min(len(line), 80)]), " ")
}

//go:uintptrescapes
func (f functions) invoke(symbol string, args ...uintptr) int32 {
	if len(args) != arities[symbol] {
		panic("mpi: wrong number of arguments to " + symbol)
	}
	return int32(f[symbol](args...))
}

//go:uintptrescapes
func (f functions) call(symbol string, args ...uintptr) error {
	code := f.invoke(symbol, args...)
	if code == 0 {
		return nil
	}
	text, n := make([]byte, maxErrorBytes), int32(0)
	f.invoke("MPI_Error_string", uintptr(code), uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&n)))
	return fmt.Errorf("%s: %s", symbol, dynlib.Text(text))
}

// complete starts an operation whose last argument is its request, and waits for it. MPI moves data only
// while it is being called, so complete calls it in a loop, which starts to sleep after the time of spin.
// MPI's own waits would never let go of the core, even to a rank that they were waiting for.
//
//go:uintptrescapes
func (f functions) complete(spin time.Duration, symbol string, args ...uintptr) error {
	var pinned runtime.Pinner
	defer pinned.Unpin()
	request := new([requestBytes]byte)
	pinned.Pin(request)
	err := f.call(symbol, append(args, uintptr(unsafe.Pointer(request)))...)
	for start, done := time.Now(), int32(0); err == nil; {
		if err = f.call("MPI_Test", uintptr(unsafe.Pointer(request)), uintptr(unsafe.Pointer(&done)), statusIgnore); done != 0 {
			break
		}
		if waited := time.Since(start); waited > spin {
			time.Sleep(min(waited/8, 10*time.Millisecond))
		} else if f[yield] != nil {
			f[yield]()
		}
	}
	return err
}
