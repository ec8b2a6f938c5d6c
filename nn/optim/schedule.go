package optim

import (
	"math"

	"github.com/weft-ml/weft/nn/internal/option"
)

// A Schedule gives the factor of the rate for each update, counted from 0. It has no state of its
// own, so restoring the optimiser restores it.
type Schedule func(step int) float64

func requireSteps(op string, steps, least int) {
	option.Require(op, steps >= least, "the number of steps is %d, and must be at least %d", steps, least)
}

// Constant is always factor.
func Constant(factor float64) Schedule { return func(int) float64 { return factor } }

// Step starts at 1 and is multiplied by gamma every so many steps.
func Step(every int, gamma float64) Schedule {
	requireSteps("Step", every, 1)
	return func(step int) float64 { return math.Pow(gamma, float64(step/every)) }
}

// Exponential starts at 1 and is multiplied by gamma at each step.
func Exponential(gamma float64) Schedule { return Step(1, gamma) }

// Linear goes in a straight line from one factor to another, where it then stays.
func Linear(from, to float64, steps int) Schedule {
	requireSteps("Linear", steps, 1)
	return func(step int) float64 { return from + (to-from)*float64(min(step, steps))/float64(steps) }
}

// Cosine goes along half a cosine from one factor to another, where it then stays.
func Cosine(from, to float64, steps int) Schedule {
	requireSteps("Cosine", steps, 1)
	return func(step int) float64 { return anneal(from, to, float64(step)/float64(steps)) }
}

func anneal(from, to, done float64) float64 {
	return to + (from-to)*(1+math.Cos(math.Pi*min(done, 1)))/2
}

// OneCycle rises along a cosine from 1/25 to 1 over the first 30% of the steps, and falls along
// another to 1/250000, as PyTorch's OneCycleLR does with the optimiser's rate for its max_lr.
func OneCycle(steps int) Schedule { return cycle("OneCycle", steps, 1.0/25, 1, 1.0/25e4) }

// OneCycleMomentum is the other half of OneCycleLR, for [MomentumSchedule]: from 0.95 to 0.85 and back.
func OneCycleMomentum(steps int) Schedule { return cycle("OneCycleMomentum", steps, 0.95, 0.85, 0.95) }

func cycle(op string, steps int, start, turn, end float64) Schedule {
	requireSteps(op, steps, 1)
	rise, last := 0.3*float64(steps)-1, float64(steps-1)
	return func(step int) float64 {
		if at := float64(step); at > rise {
			return anneal(turn, end, (at-rise)/(last-rise))
		}
		return anneal(start, turn, float64(step)/rise)
	}
}

// WarmUp rises in a straight line, through 1/steps, 2/steps and so on to 1, and then follows after.
func WarmUp(steps int, after Schedule) Schedule {
	requireSteps("WarmUp", steps, 0)
	return Schedule(func(step int) float64 { return float64(step+1) / float64(steps) }).Then(steps, after)
}

// Then returns the sequence of s, for the given number of steps, and next, which starts from its step 0.
func (s Schedule) Then(steps int, next Schedule) Schedule {
	requireSteps("Then", steps, 0)
	option.Require("Then", s != nil && next != nil, "a schedule is nil; for a rate that stays, there is Constant(1)")
	return func(step int) float64 {
		if step < steps {
			return s(step)
		}
		return next(step - steps)
	}
}
