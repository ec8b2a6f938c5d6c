//go:build !unix && !windows

package progress

import "os"

// columns returns 0: this platform cannot tell a terminal from a pipe.
func columns(*os.File) int { return 0 }
