package cu

import (
	"errors"
	"unsafe"
)

var maxClusterSize = driverProcs.need("cuOccupancyMaxPotentialClusterSize", 3)

const emptyKernel = `.version 7.8
.target sm_90
.address_size 64

.visible .entry empty()
{
	ret;
}
`

// MaxCluster returns the most blocks that a cluster of any kernel can have, which on a MIG slice may be
// under the usual 8. The driver answers only for a kernel, so this asks about one whose blocks each
// fill a multiprocessor.
func (d *Driver) MaxCluster(c Card) (blocks int, err error) {
	if !c.Clusters {
		return 1, nil
	}
	m, err := d.Load(emptyKernel)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, d.Unload(m)) }()
	f, err := d.Function(m, "empty")
	if err != nil {
		return 0, err
	}
	if err := d.AllowShared(f, c.MaxShared); err != nil {
		return 0, err
	}
	var size int32
	config := &LaunchConfig{Grid: [3]uint32{128, 1, 1}, Block: [3]uint32{1024, 1, 1}, Shared: uint32(c.MaxShared)}
	err = d.call(maxClusterSize, uintptr(unsafe.Pointer(&size)), uintptr(f), uintptr(unsafe.Pointer(config)))
	return max(int(size), 1), err
}
