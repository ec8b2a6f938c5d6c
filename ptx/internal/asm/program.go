package asm

// A Target is the device to generate for, and the user's choices.
type Target struct {
	Capability      int // ten times the compute capability: 75, 80, 89, 90, 120
	Multiprocessors int
	SharedBytes     int // the most shared memory that one block may ask for
	MaxCluster      int // the most blocks in a thread block cluster; below 2, none is used
	CUDA            int // the driver's version, 12010 for 12.1; zero is the oldest that is supported, 12.0

	FastF64 bool // whether F64 is known to run at half the rate of F32, and on tensor cores at the full rate

	Deterministic bool // results must repeat bit for bit, so no float atomics
	TF32          bool // F32 matmuls may round their factors to 10 bits

	mode mode
}

// A Program is one way to run a kernel.
type Program struct {
	Name     string   // tells it from the other ways to run the same kernel
	Scratch  int      // bytes of the span that follows the operands', with unspecified contents
	Launches []Launch // each starts when the one before has ended

	kind string
}

// A Launch is one run of a GPU function.
type Launch struct {
	Source string // a PTX module
	Entry  string // the function in it, named for what it does

	Grid, Block [3]int
	Shared      int // bytes of dynamic shared memory
	Params      []Param

	sketch string // if it was sketched, and has no Source
}

// A Param is an argument of a Launch.
type Param struct {
	Size  int // 4 or 8 bytes, or TensorMapBytes
	Value uint64

	// If Address is set, the argument is the device address of span number Span, plus Value.
	Address bool
	Span    int

	// Early says that the kernel reads that span before it waits for the kernels before it. It must then not
	// start until those that write the span have ended.
	Early bool

	// If Map is set too, the argument is that map of the array at that address, encoded.
	Map *TensorMap
}
