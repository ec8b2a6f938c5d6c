//go:build !(linux || darwin || freebsd || netbsd || openbsd || windows)

package filelock

import "os"

// heldByAnother goes without locks on a system that has none.
func heldByAnother(*os.File) bool { return false }
