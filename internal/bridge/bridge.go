// Package bridge hands Weft's packages what another does not export: so that users have one
// name for each thing, or because they have no use for it. It imports nothing. The owner sets the
// variables as it is initialised, and their users assert the types as they are.
package bridge

// The methods of a tensor behind the functions of autograd with these names.
var (
	Custom    any
	Recompute any
)

// The methods of a device behind the functions of package ranks with these names.
var (
	Join     any
	NewRound any
)

// The methods of ops behind the functions of package trail with these names.
var (
	Now           any
	MarkReads     any
	MarkedReads   any
	KeepOldValues any
	OldValues     any
)

// The parts of a Var behind package master.
var (
	Master       any
	MasterLoaded any
)
