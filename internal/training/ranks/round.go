package ranks

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/bridge"
	"github.com/weft-ml/weft/ops"
)

var (
	join     = bridge.Join.(func(*ops.Device, func(backend.Backend) (backend.Group, error)) error)
	newRound = bridge.NewRound.(func(*ops.Device, uint64) any)
)

// Join makes dev a rank of the group that connect returns for its backend, and which dev then owns. It
// comes before any other use of dev, [ops.NewRNG] included.
func Join(dev *ops.Device, connect func(backend.Backend) (backend.Group, error)) error {
	return join(dev, connect)
}

// A Round is one evaluation that all the ranks of a group make together, with exchanges between them
// as part of its plan. It is for one goroutine.
//
// Every rank must ask for the same exchanges, in the same order. Nothing else need be alike: they run
// once each and in that order, used or not, whatever the rest of the plan is. A round succeeds on all
// ranks or on none. On a device that is alone, it is a plain [ops.Update].
type Round interface {
	// Exchange returns t after an exchange of the given kind, for use within the round only. The root is
	// that of a broadcast. An all-gather stacks the ranks' tensors along a new first axis. No gradient passes.
	Exchange(kind backend.Exchange, root int, t *ops.Tensor) *ops.Tensor

	// Update ends the round with an [ops.Update]. If that fails on any rank, no rank makes its assignments,
	// and the others get an [ops.ErrPeer], as they would an index out of range.
	Update(assignments []ops.Assignment, results ...*ops.Tensor) error

	// Abandon ends the round on a rank that cannot do its part. It takes part in the exchanges with
	// zeros, so that the others get an [ops.ErrPeer] and do not wait. Its error is that of the group.
	Abandon() error
}

// NewRound starts a round. Its tag stands for whatever else the ranks must agree on: if that differs,
// the round is an [ops.ErrOutOfStep].
func NewRound(dev *ops.Device, tag uint64) Round { return newRound(dev, tag).(Round) }
