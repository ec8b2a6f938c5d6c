//go:build !linux || !amd64 || purego

package jit

import "unsafe"

func install([]byte) *Routine { return nil }

func call(unsafe.Pointer, *uintptr, *int, int, int) { panic("jit: no code was installed") }
