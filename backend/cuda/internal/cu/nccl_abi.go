package cu

import "structs"

// This file repeats what we use of nccl.h, in the manner of abi.go.

// IDBytes is the size of the name under which ranks find each other.
const IDBytes = 128 // sizeof(ncclUniqueId)

// The types of element that NCCL exchanges.
const (
	ElementU8  Element = 1 // ncclUint8
	ElementI32 Element = 2 // ncclInt32
	ElementU32 Element = 3 // ncclUint32
	ElementI64 Element = 4 // ncclInt64
	ElementF32 Element = 7 // ncclFloat32
	ElementF64 Element = 8 // ncclFloat64
)

// The ways in which NCCL combines elements.
const (
	Sum Reduction = 0 // ncclSum
	Max Reduction = 2 // ncclMax
	Min Reduction = 3 // ncclMin
)

const (
	ncclInProgress = 7           // ncclInProgress
	minNCCL        = 21400       // NCCL_VERSION(2, 14, 0)
	configMagic    = 0xcafebeef  // NCCL_API_MAGIC
	configUnset    = -2147483648 // NCCL_CONFIG_UNDEF_INT
)

// A commConfig is the start of ncclConfig_t. NCCL takes defaults for what lies beyond its size.
type commConfig struct {
	_           structs.HostLayout
	size        uintptr // size
	magic       uint32  // magic
	version     uint32  // version
	blocking    int32   // blocking
	clusterSize int32   // cgaClusterSize
}
