package ops

import "github.com/weft-ml/weft/internal/bridge"

func init() {
	bridge.Custom, bridge.Recompute = (*Tensor).withGradient, (*Tensor).recomputed
	bridge.Join = (*Device).join
	bridge.NewRound = func(d *Device, tag uint64) any { return &round{dev: d, tag: tag} }
}
