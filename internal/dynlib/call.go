//go:build (linux || darwin || windows) && (amd64 || arm64) && !weft_cpu

package dynlib

import "github.com/ebitengine/purego"

// Call calls the C function at an address.
//
//go:uintptrescapes
func Call(address uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(address, args...)
	return result
}
