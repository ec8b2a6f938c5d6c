package ops

import (
	"errors"

	"github.com/weft-ml/weft/backend"
)

// A membership is a device's place in a group. The zero value is that of a device on its own.
type membership struct {
	group       backend.Group
	rank, peers int

	broken error // why the ranks are out of step for good; guarded by dev.running
}

// join is ranks.Join.
func (d *Device) join(connect func(backend.Backend) (backend.Group, error)) error {
	d.running.Lock()
	defer d.running.Unlock()
	switch {
	case d.closed:
		return ErrClosed
	case d.member.group != nil || d.clock.Load() > 0:
		return errors.New("a device joins a group once, before it has any tensor")
	}
	group, err := connect(d.backend)
	if err != nil {
		return err
	}
	rank, ranks := group.Rank()
	d.member = membership{group: group, rank: rank, peers: ranks - 1}
	d.compiler.Join(group)
	return nil
}

// Rank returns d's number among the devices of its group, from 0. A device on its own is rank 0.
// Package nn/dist makes groups.
func (d *Device) Rank() int { return d.member.rank }

// Ranks returns how many devices d's group has, which is 1 for a device on its own.
func (d *Device) Ranks() int { return d.member.peers + 1 }

func (m *membership) leave() error {
	if m.group == nil {
		return nil
	}
	return m.group.Close()
}
