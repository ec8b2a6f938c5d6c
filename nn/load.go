package nn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/internal/training/master"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A StateError lists all the ways in which a state dict does not fit.
type StateError struct {
	Missing    []string // names
	Unexpected []string // names
	Mismatched []string // each a name, and what is wrong with it
}

// Error returns the lists, one to a line.
func (e *StateError) Error() string {
	message := "the state does not fit"
	for i, list := range [][]string{plain.Names(e.Missing), plain.Names(e.Unexpected), e.Mismatched} {
		if len(list) > 0 {
			message += "\n\t" + [...]string{"missing", "unexpected", "mismatched"}[i] + ": " + strings.Join(list, ", ")
		}
	}
	return plain.Text(message)
}

func (e *StateError) found() bool { return len(e.Missing)+len(e.Unexpected)+len(e.Mismatched) > 0 }

// A LoadOption relaxes [LoadStateDict]. The two together are PyTorch's strict=False, except that it stays an
// error if the names are so different that no weight would be loaded.
type LoadOption func(*leniency)

type leniency struct{ missing, unexpected bool }

// AllowMissing leaves as it is whatever the state dict has no entry for.
func AllowMissing() LoadOption { return func(l *leniency) { l.missing = true } }

// AllowUnexpected ignores the entries that have no place.
func AllowUnexpected() LoadOption { return func(l *leniency) { l.unexpected = true } }

// LoadStateDict copies state into x, which is anything that [StateDict] takes. The tensors may be on
// any device, and floats of any type. A tied Var needs only one of its names, and if it has several,
// they must agree. If the state does not fit, the error is a [*StateError], and nothing has changed.
func LoadStateDict(x any, state State, options ...LoadOption) error {
	slots, err := slotsOf("LoadStateDict", x, state)
	if err != nil {
		return err
	}
	allowed := option.Apply(leniency{}, options)
	if !allowed.missing {
		state = withFallbacks(slots, state)
	}
	chosen, problems, err := match(slots, state)
	if err != nil {
		return err
	}
	if len(problems.Unexpected) > 0 && len(problems.Mismatched) == 0 && loadsNothing(slots, chosen) {
		return fmt.Errorf("no name matches, so nothing would be loaded: %w", problems)
	}
	if allowed.missing {
		problems.Missing = nil
	}
	if allowed.unexpected {
		problems.Unexpected = nil
	}
	if problems.found() {
		return problems
	}
	return load(chosen, state)
}

// withFallbacks returns state with an entry for each slot that it need not have one for. A master copy of zeros
// starts from its weights.
func withFallbacks(slots []slot, state State) State {
	given := map[any]bool{}
	for _, s := range slots {
		given[s.live] = given[s.live] || state[s.name] != nil
	}
	all := State{}
	maps.Copy(all, state)
	for _, s := range slots {
		if v, ok := s.live.(*ops.Var); ok && master.IsName(s.name) {
			s.fallback = ops.ZerosLike(v)
		}
		if s.fallback != nil && !given[s.live] {
			all[s.name], given[s.live] = s.fallback, true
		}
	}
	return all
}

// loadsNothing reports whether none of the slots was chosen, or none of the models' Vars if there are such.
func loadsNothing(slots, chosen []slot) bool {
	ofModel := func(s slot) bool {
		_, isVar := s.live.(*ops.Var)
		return isVar && !s.foreign
	}
	return len(slots) > 0 && len(chosen) == 0 || slices.ContainsFunc(slots, ofModel) && !slices.ContainsFunc(chosen, ofModel)
}

// match returns a slot for each thing that state has a fitting entry for, and what does not fit.
func match(slots []slot, state State) (chosen []slot, problems *StateError, err error) {
	problems = &StateError{}
	known, source := map[string]bool{}, map[any]string{}
	for _, s := range slots {
		known[s.name] = true
		t := state[s.name]
		if t == nil {
			continue
		}
		first, tied := source[s.live]
		switch _, dtype, shape := s.describe(); {
		case !slices.Equal(t.Shape(), shape) || t.DType() != dtype && (!t.DType().IsFloat() || !dtype.IsFloat()):
			problems.Mismatched = append(problems.Mismatched, fmt.Sprintf("%s is %v%v instead of %v%v", s.name, t.DType(), t.Shape(), dtype, shape))
		case !tied:
			chosen = append(chosen, s)
		default:
			if same, err := identical(t, state[first]); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", s.name, err)
			} else if !same {
				problems.Mismatched = append(problems.Mismatched, fmt.Sprintf("%s differs from %s, to which it is tied", s.name, first))
			}
		}
		if !tied {
			source[s.live] = s.name
		}
	}
	for _, s := range slots {
		if _, ok := source[s.live]; !ok {
			problems.Missing = append(problems.Missing, s.name)
		}
	}
	problems.Unexpected = slices.DeleteFunc(state.Names(), func(name string) bool { return known[name] || master.IsName(name) })
	return chosen, problems, nil
}

func identical(a, b *ops.Tensor) (bool, error) {
	if a == b {
		return true, nil
	}
	x, err := ops.ToBytes(a)
	if err != nil {
		return false, err
	}
	y, err := ops.ToBytes(b)
	return slices.Equal(x, y), err
}

// load does all that can fail before it changes anything.
func load(slots []slot, state State) error {
	var assignments []ops.Assignment
	var onHost []func()
	for _, s := range slots {
		var err error
		var numbers []int
		switch t := state[s.name]; live := s.live.(type) {
		case *ops.Var:
			value, same := t.To(live.Device()).Cast(live.DType()), false
			if live.Parts()[0].Storage() != 0 { // A write would unpack it, so that a resumed run had other weights than the first.
				same, err = identical(value, live.Tensor())
			}
			if !same {
				assignments = append(assignments, ops.Assignment{Var: live, Value: value})
			}
		case *ops.RNG:
			numbers, err = ops.ToSlice[int](t)
			onHost = append(onHost, func() { live.SetState(ops.RNGState{Seed: uint64(numbers[0]), Stream: uint64(numbers[1])}) })
		case *int:
			numbers, err = ops.ToSlice[int](t)
			onHost = append(onHost, func() { *live = numbers[0] })
		case *float64:
			var x float64
			x, err = t.Item()
			onHost = append(onHost, func() { *live = x })
		default:
			err = errors.New("a tensor never changes; load into a Var")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if err := assign(master.Replace(assignments)); err != nil {
		return err
	}
	for _, set := range onHost {
		set()
	}
	return nil
}

// assign makes the assignments, in one plan for each device, and waits for any error in the data.
func assign(all []ops.Assignment) error {
	for len(all) > 0 {
		dev := all[0].Var.Device()
		here := slices.DeleteFunc(slices.Clone(all), func(a ops.Assignment) bool { return a.Var.Device() != dev })
		all = slices.DeleteFunc(all, func(a ops.Assignment) bool { return a.Var.Device() == dev })
		if err := ops.Update(here); err != nil {
			return err
		}
		if err := here[0].Var.Err(); err != nil {
			return err
		}
	}
	return nil
}
