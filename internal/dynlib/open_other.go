//go:build !((linux || darwin || windows) && (amd64 || arm64)) || weft_cpu

package dynlib

func open(string, Scope) (Library, error) { return Library{}, ErrPlatform }

// Address is never reached, since no library opens.
func (Library) Address(string) uintptr { panic(ErrPlatform) }

// Call is never reached either.
func Call(uintptr, ...uintptr) uintptr { panic(ErrPlatform) }
