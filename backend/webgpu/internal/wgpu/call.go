//go:build (linux || darwin || windows) && (amd64 || arm64)

package wgpu

import (
	"runtime"

	"github.com/ebitengine/purego"
)

func register(function any, address uintptr) { purego.RegisterFunc(function, address) }

// newCallback returns a C function of two words, a WGPUStringView and two words of the user's. The
// view comes in two registers, except on Windows for x86, which passes its address.
func newCallback(f func(a, b uintptr, message stringView, user uintptr)) uintptr {
	if runtime.GOOS == "windows" && runtime.GOARCH == "amd64" {
		return purego.NewCallback(func(a, b uintptr, message *stringView, user, _ uintptr) uintptr {
			f(a, b, *message, user)
			return 0
		})
	}
	return purego.NewCallback(func(a, b, data, length, user, _ uintptr) uintptr {
		f(a, b, stringView{data: data, length: length}, user)
		return 0
	})
}

// newShortCallback is newCallback with one word before the view.
func newShortCallback(f func(a uintptr, message stringView, user uintptr)) uintptr {
	if runtime.GOOS == "windows" && runtime.GOARCH == "amd64" {
		return purego.NewCallback(func(a uintptr, message *stringView, user, _ uintptr) uintptr {
			f(a, *message, user)
			return 0
		})
	}
	return purego.NewCallback(func(a, data, length, user, _ uintptr) uintptr {
		f(a, stringView{data: data, length: length}, user)
		return 0
	})
}
