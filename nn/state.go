package nn

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A State is tensors by name: a state dict.
type State map[string]*ops.Tensor

// Names returns the names in s, sorted.
func (s State) Names() []string { return slices.Sorted(maps.Keys(s)) }

// A Stateful is something other than a model that has state to save, such as an optimiser.
type Stateful interface {
	// LiveState returns where the state is, by name. Each value is a *ops.Var, an *ops.RNG, an
	// *int or a *float64. If all are of the last two kinds, then to be saved by itself the Stateful
	// needs a method Device() *ops.Device. One that has gained entries since state dicts of it were
	// saved gives their values in a method DefaultState() State.
	LiveState() (map[string]any, error)
}

// A slot is where one entry of a state dict lives.
type slot struct {
	name string
	live any // as in LiveState, or a tensor

	foreign  bool        // whether it is a Stateful's
	fallback *ops.Tensor // for a state dict that lacks it, or nil
}

// looseTypes are those that are state where no struct holds them.
var looseTypes = []reflect.Type{rngType, tensorType, reflect.TypeFor[*int](), reflect.TypeFor[*float64]()}

// slotsOf lists the state of x, to be saved or else to be loaded from the given state.
func slotsOf(op string, x any, from State) (slots []slot, err error) {
	taken := map[string]bool{}
	add := func(name string, live any) {
		option.Require(op, !taken[name], "two things have the name %q", name)
		taken[name], slots = true, append(slots, slot{name: name, live: live})
	}
	explore(op, x, func(p place) {
		switch t := p.value.Type(); {
		case t == varType:
			add(p.path, p.value.Interface())
		case t.Implements(statefulType) && err == nil:
			var live map[string]any
			live, err = p.value.Interface().(Stateful).LiveState()
			var defaults State
			if d, ok := p.value.Interface().(interface{ DefaultState() State }); ok {
				defaults = d.DefaultState()
			}
			for _, name := range slices.Sorted(maps.Keys(live)) {
				add(joinNames(p.path, name), live[name])
				last := &slots[len(slots)-1]
				last.foreign, last.fallback = true, defaults[name]
			}
		case !p.loose: // A layer's generators and constants are no part of PyTorch's state dict.
		case slices.Contains(looseTypes, t):
			add(p.path, p.value.Interface())
		case opaque(t) && t.PkgPath() == "" && t.Kind() != reflect.Pointer && !taken[p.path] && err == nil:
			err = mistake(op, fmt.Sprintf("%q is a %v, which has no state; a number is saved and loaded as an *int or a *float64", p.path, t))
		}
	})
	return append(slots, masterSlots(slots, from)...), err
}

// masterSlots returns those of the master copies of the Vars in slots, where no Stateful has listed them. They are
// saved with the state of a run, which has a Stateful, but not with a model alone, which PyTorch is to load.
func masterSlots(slots []slot, from State) (masters []slot) {
	listed, ofRun := map[any]bool{}, false
	for _, s := range slots {
		listed[s.live], ofRun = true, ofRun || s.foreign
	}
	for _, s := range slots {
		v, ok := s.live.(*ops.Var)
		if !ok || !master.Needs(v) {
			continue
		}
		switch name, m := joinNames(s.name, master.Name), master.Find(v); {
		case from[name] != nil:
			masters = append(masters, slot{name: name, live: master.Of(v)})
		case ofRun && m != nil && !listed[m]:
			masters, listed[m] = append(masters, slot{name: name, live: m}), true
		}
	}
	return masters
}

// describe returns the device, type and shape of the tensor that stands for s. The device is nil if
// s lives on the host.
func (s slot) describe() (*ops.Device, ops.DType, []int) {
	switch live := s.live.(type) {
	case *ops.Var:
		return live.Device(), live.DType(), live.Shape()
	case *ops.Tensor:
		return live.Device(), live.DType(), live.Shape()
	case *ops.RNG:
		return live.Device(), ops.I64, []int{2}
	case *int:
		return nil, ops.I64, nil
	case *float64:
		return nil, ops.F64, nil
	}
	panic(mistake("LiveState", fmt.Sprintf("%s is a %v, which cannot be saved", s.name, reflect.TypeOf(s.live))))
}

// snapshot returns the present value of s, on dev if it has no device of its own.
func (s slot) snapshot(dev *ops.Device) *ops.Tensor {
	switch live := s.live.(type) {
	case *ops.Var:
		return live.Tensor().Detach()
	case *ops.Tensor: // Detach alone would share its memory, and freeing the copy would free it.
		return live.Unsqueeze(0).Squeeze(0).Detach()
	case *ops.RNG:
		at := live.State()
		return ops.FromSlice(live.Device(), []int64{int64(at.Seed), int64(at.Stream)})
	case *int:
		return ops.FromSlice(dev, []int{*live}, []int{}...)
	default:
		return ops.FromSlice(dev, []float64{*live.(*float64)}, []int{}...)
	}
}

// StateDict returns a copy of the parameters and buffers of a model, under PyTorch's names, or of
// the state of a [Stateful]. The copy is on the same device, and no later step changes it.
//
// To save several things as one, put them in a map or a slice. Unlike a struct's fields, those may also
// hold an [*ops.RNG], an *int, a *float64, or tensors, which can be saved but not loaded into. So x may
// itself be a [State].
//
//	nn.StateDict(map[string]any{"model": model, "optimizer": opt, "rng": rng, "epoch": &epoch})
func StateDict(x any) (State, error) {
	slots, err := slotsOf("StateDict", x, nil)
	if err != nil {
		return nil, err
	}
	home := deviceOf(x, slots)
	if home == nil && len(slots) > 0 {
		return nil, fmt.Errorf("nothing in the %T is on a device; save it in a map with what is", x)
	}
	state, copies := State{}, map[any]*ops.Tensor{}
	byDevice := map[*ops.Device][]*ops.Tensor{}
	for _, s := range slots {
		if copies[s.live] == nil {
			t := s.snapshot(home)
			copies[s.live], byDevice[t.Device()] = t, append(byDevice[t.Device()], t)
		}
		state[s.name] = copies[s.live]
	}
	for _, tensors := range byDevice {
		if err := ops.Eval(tensors...); err != nil {
			return nil, err
		}
	}
	return state, nil
}

// deviceOf returns a device for the parts of x's state that live on the host, or nil.
func deviceOf(x any, slots []slot) (home *ops.Device) {
	for _, s := range slots {
		if dev, _, _ := s.describe(); dev != nil {
			return dev
		}
	}
	explore("StateDict", x, func(p place) {
		if !p.value.Type().Implements(statefulType) {
			return
		}
		if on, ok := p.value.Interface().(interface{ Device() *ops.Device }); ok {
			home = on.Device()
		}
	})
	return home
}
