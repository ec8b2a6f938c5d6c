package host

import (
	"sync"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

var memory = sync.OnceValue(func() int {
	total := uint64(addressable)
	var info syscall.Sysinfo_t
	if syscall.Sysinfo(&info) == nil {
		total = min(total, uint64(float64(info.Totalram+info.Totalswap)*float64(info.Unit)))
	}
	if limit, err := memlimit.FromCgroup(); err == nil { // the least of the process's control group and those above it
		total = min(total, limit)
	}
	return int(total)
})
