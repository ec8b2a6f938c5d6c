package ranks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// Same returns an error on all ranks unless they have the same facts. It names the first that differs.
func Same(dev *ops.Device, facts map[string]string) error {
	theirs, err := From(dev, 0, facts)
	if err != nil {
		return err
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(facts)), maps.Keys(theirs))
	slices.Sort(names)
	if i := slices.IndexFunc(names, func(name string) bool { return facts[name] != theirs[name] }); i >= 0 {
		name := names[i]
		err = fmt.Errorf("the ranks differ: %s is %s on rank %d, and %s on rank 0",
			name, cmp.Or(facts[name], "missing"), dev.Rank(), cmp.Or(theirs[name], "missing"))
	}
	return Agree(dev, err)
}

// Mirror gives every rank the state of x that rank 0 has, once it has checked that their names, types
// and shapes are the same. x is anything that [nn.StateDict] takes. If chosen is not nil, it says which
// entries are copied.
func Mirror(dev *ops.Device, x any, chosen func(name string) bool) error {
	if dev.Ranks() == 1 {
		return nil
	}
	state, err := nn.StateDict(x)
	if err := Agree(dev, err); err != nil {
		return err
	}
	if err := sameMasters(dev, state); err != nil {
		return err
	}
	copies := map[*ops.Tensor]*ops.Tensor{} // Tied entries share a tensor.
	defer func() {
		for _, t := range slices.AppendSeq(slices.Collect(maps.Values(state)), maps.Values(copies)) {
			t.Free()
		}
	}()
	outline, first := map[string]string{}, map[*ops.Tensor]string{}
	for _, name := range state.Names() {
		t := state[name]
		if other, tied := first[t]; tied {
			outline[name] = "tied to " + other
		} else {
			outline[name], first[t] = fmt.Sprintf("%v%v", t.DType(), t.Shape()), name
		}
	}
	if err := Same(dev, outline); err != nil {
		return err
	}

	names := slices.DeleteFunc(state.Names(), func(name string) bool { return chosen != nil && !chosen(name) })
	var small []*ops.Tensor
	for _, name := range names {
		switch t := state[name]; {
		case first[t] != name:
		case byteSize(t) < maxPackedBytes:
			small = append(small, t)
		default:
			received, err := Exchange(backend.Broadcast, 0, t.To(dev))
			if err != nil {
				return err
			}
			copies[t] = received
			t.Free()
		}
	}
	for some := range slices.Chunk(small, 256) {
		if err := broadcastPacked(dev, some, copies); err != nil {
			return err
		}
	}
	if dev.Rank() != 0 {
		received := nn.State{}
		for _, name := range names {
			if t := copies[state[name]]; t != nil {
				received[name] = t
			}
		}
		err = nn.LoadStateDict(x, received, nn.AllowMissing())
	}
	return Agree(dev, err)
}

// sameMasters gives state entries for the master copies that rank 0 has, and no others. One is made when it is first
// written or loaded, so ranks that are otherwise alike may differ in which they have.
func sameMasters(dev *ops.Device, state nn.State) error {
	own := map[string][]int{}
	for name, t := range state {
		if master.IsName(name) {
			own[name] = t.Shape()
		}
	}
	shapes, err := From(dev, 0, own)
	maps.DeleteFunc(state, func(name string, _ *ops.Tensor) bool {
		_, wanted := shapes[name]
		return master.IsName(name) && !wanted
	})
	for name, shape := range shapes {
		if state[name] == nil {
			state[name] = ops.Zeros(dev, ops.F32, shape...)
		}
	}
	return err
}

// Smaller tensors than this travel together, by way of the host.
const maxPackedBytes = 512 << 10

func byteSize(t *ops.Tensor) int { return t.Numel() * t.DType().Size() }

// broadcastPacked puts rank 0's value of each tensor in copies.
func broadcastPacked(dev *ops.Device, tensors []*ops.Tensor, copies map[*ops.Tensor]*ops.Tensor) error {
	var packed []byte
	for _, t := range tensors {
		data, err := ops.ToBytes(t)
		if err != nil {
			return err
		}
		packed = append(packed, data...)
	}
	all, err := Exchange(backend.Broadcast, 0, ops.FromBytes(dev, ops.U8, packed, len(packed)))
	if err == nil {
		packed, err = ops.ToBytes(all)
	}
	if err != nil {
		return err
	}
	for _, t := range tensors {
		copies[t], packed = ops.FromBytes(dev, t.DType(), packed[:byteSize(t)], t.Shape()...), packed[byteSize(t):]
	}
	return nil
}
