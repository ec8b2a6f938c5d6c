//go:build linux && (amd64 || arm64) && !weft_cpu

package dynlib

import (
	"os"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestOpenTakesTheFirstThatLoads(t *testing.T) {
	lib, err := Open(Local, "libnone.so", "libc.so.6", "libm.so.6")
	testenv.Must(t, err)
	if lib.Name != "libc.so.6" || int(lib.Func("getpid")()) != os.Getpid() || lib.Func("no_such_function") != nil {
		t.Errorf("%s is not the C library", lib.Name)
	}
}

func TestTheErrorIsOfTheLibraryThatIsThere(t *testing.T) {
	broken := testenv.File(t, "broken.so", "no")
	_, err := Open(Local, "libnone.so", broken, "libother.so")
	testenv.WantError(t, err, broken)
	_, err = Open(Local, "libnone.so", "libother.so")
	testenv.WantError(t, err, "libnone.so")
}
