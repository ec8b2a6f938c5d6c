// Package bridge hands Weft's other packages what package ops does not export: so that users have one
// name for each thing, or because they have no use for it. It imports nothing. Package ops sets the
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
