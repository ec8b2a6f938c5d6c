//go:build (!amd64 && !arm64) || purego

package callsite

import "runtime"

// unwind fills s, and returns how many frames it found.
func unwind(s *stack) int { return runtime.Callers(2, s[:]) }
