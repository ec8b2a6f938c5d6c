//go:build (amd64 || arm64) && !purego

package callsite

// unwind fills s by following frame pointers, as Go's execution tracer does, and returns how many
// frames it found. That is some thirty times as fast as runtime.Callers. It stops at a pointer that
// leaves the goroutine's stack, as that of a callback from C does.
//
//go:noescape
func unwind(s *stack) int
