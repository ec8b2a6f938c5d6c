package ops

import (
	"sync/atomic"

	"github.com/weft-ml/weft/internal/bridge"
)

func init() {
	bridge.Custom, bridge.Recompute = (*Tensor).withGradient, (*Tensor).recomputed
	bridge.Now, bridge.MarkReads, bridge.MarkedReads = (*Device).now, (*Tensor).markReads, (*Tensor).markedReads
	bridge.KeepOldValues, bridge.OldValues = (*Device).keepOldValues, (*Device).oldValues
	bridge.Master, bridge.MasterLoaded = (*Var).masterCopy, func(m *Var) *atomic.Bool { return &m.loaded }
	bridge.Join = (*Device).join
	bridge.NewRound = func(d *Device, tag uint64) any { return &round{dev: d, tag: tag} }
}
