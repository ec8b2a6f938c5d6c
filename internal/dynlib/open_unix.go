//go:build (linux || darwin) && (amd64 || arm64) && !weft_cpu

package dynlib

import (
	"runtime"

	"github.com/ebitengine/purego"
)

func open(name string, scope Scope) (Library, error) {
	mode := purego.RTLD_LOCAL
	if scope == Global {
		mode = purego.RTLD_GLOBAL
	}
	runtime.LockOSThread() // Each thread has its own dlerror, which Dlopen calls afterwards.
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(name, purego.RTLD_LAZY|mode)
	return Library{name, handle}, err
}

// Address returns that of a symbol, or zero.
func (l Library) Address(symbol string) uintptr {
	address, _ := purego.Dlsym(l.handle, symbol)
	return address
}
