//go:build purego || !(amd64 || arm64)

package simd

func native() []string { return nil }

func (s *Set) addNative() {}

func fetch(uintptr, int) {}
