// Package dynlib loads shared libraries without cgo, for the bindings of CUDA, wgpu-native and MPI. It imports
// nothing of Weft's. Under the tag weft_cpu it loads nothing, so that the program stays statically linked.
package dynlib

import (
	"bytes"
	"errors"
	"os"
	"strings"
)

// ErrPlatform reports that the program was built so that it can load no library.
var ErrPlatform = errors.New("not on this platform: loading a library needs Linux, macOS or Windows on amd64 or arm64, and no tag weft_cpu")

// A Library is a loaded shared library. It is never unloaded.
type Library struct {
	Name   string // under which it was found
	handle uintptr
}

// A Scope says whether libraries that are loaded later see a library's symbols, as plug-ins may need to.
type Scope bool

// The two scopes. Windows has only the first.
const (
	Local  Scope = false
	Global Scope = true
)

// Open loads the first of the named libraries that it can. If there is none, the error is that of one
// that is there but does not load, or else of the first.
func Open(scope Scope, names ...string) (Library, error) {
	var failure error
	for _, name := range names {
		lib, err := open(name, scope)
		if err == nil {
			return lib, nil
		}
		// An error that names another file is about a dependency.
		if _, missing := os.Stat(name); failure == nil || missing == nil || !strings.Contains(err.Error(), name) {
			failure = err
		}
	}
	return Library{}, failure
}

// A Func is a C function whose arguments and result are integers or pointers, or a test's imitation of one.
type Func func(args ...uintptr) uintptr

// Func returns the function with the given symbol, or nil.
func (l Library) Func(symbol string) Func {
	address := l.Address(symbol)
	if address == 0 {
		return nil
	}
	return func(args ...uintptr) uintptr { return Call(address, args...) }
}

// Text returns the string that a C function has written to b.
func Text(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
