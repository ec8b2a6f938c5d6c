//go:build !((linux || darwin || windows) && (amd64 || arm64))

package wgpu

import "errors"

// No library opens on this platform, so nothing reaches these.

func register(any, uintptr) { panic(errors.ErrUnsupported) }

func newCallback(func(a, b uintptr, message stringView, user uintptr)) uintptr {
	panic(errors.ErrUnsupported)
}

func newShortCallback(func(a uintptr, message stringView, user uintptr)) uintptr {
	panic(errors.ErrUnsupported)
}
