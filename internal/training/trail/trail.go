// Package trail tells an optimiser what the forward pass behind a loss did besides computing it: who read which
// Var, and what its deferred writes replaced. It imports only ops.
//
// Each function looks at the tensors that were built after a time, since, which is a result of [Now].
package trail

import (
	"github.com/weft-ml/weft/internal/bridge"
	"github.com/weft-ml/weft/ops"
)

var (
	// Now returns the time on a device's clock, which counts tensors.
	Now = bridge.Now.(func(*ops.Device) uint64)

	// MarkReads notes on each read of a Var that y's gradient may reach that reader made it. A read may have several.
	MarkReads = bridge.MarkReads.(func(y *ops.Tensor, since uint64, reader any))

	// MarkedReads calls visit, which must not use the device, for each of those notes behind y.
	MarkedReads = bridge.MarkedReads.(func(y *ops.Tensor, since uint64, visit func(v *ops.Var, reader any)))

	// KeepOldValues has each later [ops.Var.Defer] on the device keep a copy of the value that it replaces.
	KeepOldValues = bridge.KeepOldValues.(func(*ops.Device))

	// OldValues returns those copies for the writes behind the roots, oldest first, whether or not the writes have
	// happened. The roots are on dev, or nil.
	OldValues = bridge.OldValues.(func(dev *ops.Device, since uint64, roots []*ops.Tensor) []ops.Assignment)
)
