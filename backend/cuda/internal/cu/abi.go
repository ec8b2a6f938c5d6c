package cu

import (
	"structs"
	"unsafe"
)

// This file repeats what we use of cuda.h and cublasLt.h. Each constant, structure and field is
// followed by its name there, which a test uses to compare the two.

// The results that callers tell apart.
const (
	ErrOutOfMemory Result = 2   // CUDA_ERROR_OUT_OF_MEMORY
	ErrStubLibrary Result = 34  // CUDA_ERROR_STUB_LIBRARY
	ErrNoDevice    Result = 100 // CUDA_ERROR_NO_DEVICE
)

const errNotReady Result = 600 // CUDA_ERROR_NOT_READY

// The results after which a context is of no more use.
const (
	errECC                Result = 214 // CUDA_ERROR_ECC_UNCORRECTABLE
	errNVLink             Result = 220 // CUDA_ERROR_NVLINK_UNCORRECTABLE
	errContained          Result = 226 // CUDA_ERROR_CONTAINED
	errIllegalAddress     Result = 700 // CUDA_ERROR_ILLEGAL_ADDRESS
	errTimeout            Result = 702 // CUDA_ERROR_LAUNCH_TIMEOUT
	errDestroyed          Result = 709 // CUDA_ERROR_CONTEXT_IS_DESTROYED
	errAssert             Result = 710 // CUDA_ERROR_ASSERT
	errStack              Result = 714 // CUDA_ERROR_HARDWARE_STACK_ERROR
	errIllegalInstruction Result = 715 // CUDA_ERROR_ILLEGAL_INSTRUCTION
	errMisaligned         Result = 716 // CUDA_ERROR_MISALIGNED_ADDRESS
	errAddressSpace       Result = 717 // CUDA_ERROR_INVALID_ADDRESS_SPACE
	errProgramCounter     Result = 718 // CUDA_ERROR_INVALID_PC
	errLaunchFailed       Result = 719 // CUDA_ERROR_LAUNCH_FAILED
)

const (
	attributeSMs       = 16  // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	attributeMajor     = 75  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	attributeMinor     = 76  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
	attributeMaxShared = 97  // CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
	attributeClusters  = 120 // CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH

	functionMaxDynamicShared = 8 // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
	jitInputPTX              = 1 // CU_JIT_INPUT_PTX
	jitErrorLog              = 5 // CU_JIT_ERROR_LOG_BUFFER
	jitErrorLogSize          = 6 // CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
	streamNonBlocking        = 1 // CU_STREAM_NON_BLOCKING
	eventDefault             = 0 // CU_EVENT_DEFAULT
	eventNoTiming            = 2 // CU_EVENT_DISABLE_TIMING
	captureRelaxed           = 2 // CU_STREAM_CAPTURE_MODE_RELAXED
	portProgrammatic         = 1 // CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
	edgeProgrammatic         = 1 // CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
	launchProgrammatic       = 6 // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
)

const (
	tensorOf16Bits       = 1 // CU_TENSOR_MAP_DATA_TYPE_UINT16
	tensorNotInterleaved = 0 // CU_TENSOR_MAP_INTERLEAVE_NONE
	tensorSwizzle128     = 3 // CU_TENSOR_MAP_SWIZZLE_128B
	tensorFetch128       = 2 // CU_TENSOR_MAP_L2_PROMOTION_L2_128B
	tensorFillZeros      = 0 // CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
)

// A Launch is one call of a kernel.
type Launch struct { // CUDA_KERNEL_NODE_PARAMS_v2
	_        structs.HostLayout
	Function Function        // func
	Grid     [3]uint32       // gridDimX
	Block    [3]uint32       // blockDimX
	Shared   uint32          // sharedMemBytes
	Params   *unsafe.Pointer // kernelParams
	_        uintptr         // extra
	_        uintptr         // kern
	_        uintptr         // ctx
}

// A LaunchConfig is the shape of a launch on a stream.
type LaunchConfig struct { // CUlaunchConfig
	_          structs.HostLayout
	Grid       [3]uint32        // gridDimX
	Block      [3]uint32        // blockDimX
	Shared     uint32           // sharedMemBytes
	stream     Stream           // hStream
	attributes *launchAttribute // attrs
	count      uint32           // numAttrs
}

type launchAttribute struct { // CUlaunchAttribute
	_     structs.HostLayout
	id    int32     // id
	value [8]uint64 // value
}

type edgeData struct { // CUgraphEdgeData
	_        structs.HostLayout
	fromPort uint8    // from_port
	_        uint8    // to_port
	kind     uint8    // type
	_        [5]uint8 // reserved
}

// The element types of cuBLASLt.
const (
	F32  DataType = 0  // CUDA_R_32F
	F64  DataType = 1  // CUDA_R_64F
	F16  DataType = 2  // CUDA_R_16F
	BF16 DataType = 14 // CUDA_R_16BF
)

const (
	compute32   = 68 // CUBLAS_COMPUTE_32F
	compute64   = 70 // CUBLAS_COMPUTE_64F
	computeTF32 = 77 // CUBLAS_COMPUTE_32F_FAST_TF32
	transposed  = 1  // CUBLAS_OP_T

	descTransA   = 3 // CUBLASLT_MATMUL_DESC_TRANSA
	descTransB   = 4 // CUBLASLT_MATMUL_DESC_TRANSB
	descEpilogue = 7 // CUBLASLT_MATMUL_DESC_EPILOGUE
	descBias     = 8 // CUBLASLT_MATMUL_DESC_BIAS_POINTER
	epilogueBias = 4 // CUBLASLT_EPILOGUE_BIAS

	layoutBatch       = 5 // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
	layoutBatchStride = 6 // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET

	preferWorkspace     = 1   // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
	preferReduction     = 3   // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
	preferAlignA        = 5   // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
	preferAlignB        = 6   // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
	preferAlignC        = 7   // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES
	preferAlignD        = 8   // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES
	reduceInComputeType = 2   // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
	reduceAnyhow        = 0x7 // CUBLASLT_REDUCTION_SCHEME_MASK
)

// An Algorithm is one of cuBLASLt's ways to compute a [MatMul].
type Algorithm struct { // cublasLtMatmulHeuristicResult_t
	_         structs.HostLayout
	algo      [8]uint64 // algo
	Workspace uintptr   // workspaceSize
	state     int32     // state
	_         float32   // wavesCount
	_         [4]int32  // reserved
}
