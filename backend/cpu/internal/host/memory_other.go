//go:build !linux

package host

import (
	"cmp"
	"sync"

	physical "github.com/pbnjay/memory"
)

var memory = sync.OnceValue(func() int { return int(min(cmp.Or(physical.TotalMemory(), addressable), addressable)) })
