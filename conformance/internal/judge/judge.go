// Package judge decides whether the outputs of a program are right.
//
// No fixed tolerance suits a random program: a sum may cancel, and one rounding may turn a
// comparison and so change everything after it. So a difference from the reference is put to the
// test. The program runs again on a reference that gets every rounding wrong at random, by as much
// as the type and the length of a sum allow, and the difference stands unless some such run moves
// that very element comparably far. This is Monte Carlo arithmetic.
package judge

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance/internal/program"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// reach returns how many times farther from the reference an element may be than it is in the given
// noisy run. One run is apt to move it little, and the greatest of many is not, so the factor falls.
func reach(sample int) float64 { return leastReach + 6/float64(sample+1) }

const leastReach = 3

// A Judge holds the reference devices. It serves one goroutine at a time.
type Judge struct {
	// Reference runs one operation at a time, unfused and unoptimised.
	Reference program.Machine

	// Patience is how many noisy runs in a row must explain nothing before a difference stands.
	Patience int

	noisy program.Machine
	noise *noise
}

// New returns a judge.
func New() *Judge {
	n := &noise{Backend: cpu.Reference()}
	return &Judge{
		Reference: program.Machine{Device: ops.NewDevice(cpu.Reference(), ops.WithoutOptimization()), Eager: true},
		Patience:  32,
		noisy:     program.Machine{Device: ops.NewDevice(n, ops.WithoutOptimization()), Eager: true},
		noise:     n,
	}
}

// Close releases the devices.
func (j *Judge) Close() {
	j.Reference.Device.Close()
	j.noisy.Device.Close()
}

// A Trial is outputs to be judged.
type Trial struct {
	Program program.Program
	Got     []program.Output

	// Want, if set, replaces the reference's outputs. It was found by other formulas, so an
	// element may be off by Slack ULPs of itself or, if that is more, of 1.
	Want  []program.Output
	Slack float64

	// Fused allows for values between operations that are never rounded: products that are added
	// to something, and results in F16, which then neither overflow nor vanish. It also allows
	// for sums whose terms have grown enough to overflow in one order and not in another.
	Fused bool

	// Flushed allows for a device that FlushesDenormals. An element may then also be what the
	// reference gives when it flushes them, and the noisy runs flush in some of their kernels.
	Flushed bool
}

// A suspect is an element that differs.
type suspect struct{ output, element int }

// Decide returns an error that describes the first difference that rounding does not explain.
func (j *Judge) Decide(t Trial) error {
	centre, err := j.Reference.Run(t.Program)
	if err != nil {
		return fmt.Errorf("on the reference: %w", err)
	}
	if t.Want == nil {
		t.Want = centre
	}
	suspects, err := t.suspects()
	if err != nil {
		return err
	}
	if t.Flushed && len(suspects) > 0 {
		j.noise.startFlushing()
		if flushed, err := j.noisy.Run(t.Program); err == nil {
			suspects = slices.DeleteFunc(suspects, func(s suspect) bool {
				return flushed[s.output].Bits(s.element) != centre[s.output].Bits(s.element) && t.agree(t.Got[s.output], flushed[s.output], s.element)
			})
		}
	}
	acquit := func(moved []program.Output, reach float64) {
		suspects = slices.DeleteFunc(suspects, func(s suspect) bool {
			got, noisy := t.Got[s.output], moved[s.output]
			// A lone operation that leapt to NaN or an infinity, or away from one, had just those two results.
			if j.noise.leapt && !t.Fused && got.DType.IsFloat() && !sameKind(got.Float(s.element), noisy.Float(s.element)) {
				return false
			}
			return explains(got, t.Want[s.output], centre[s.output], noisy, s.element, reach)
		})
	}
	// A run that moves other elements as far is a near miss, as when an index is made of a sum. It counts for less.
	const whole = 8
	patience := whole * j.Patience
	for sample, idle, spent := 0, 0, 0; idle < patience && spent < 2*patience && len(suspects) > 0 && !t.Got[suspects[0].output].Exact; sample++ {
		j.noise.start(uint64(sample), t.Fused, t.Flushed)
		machine := j.noisy
		machine.Eager = !t.Fused || sample%2 == 0 // What two evaluations both compute may differ between them.
		noisy, err := machine.Run(t.Program)
		cost := whole
		if s := suspects[0]; err == nil && jumps(t.Got[s.output], centre[s.output], noisy[s.output], s.element) {
			cost = 1
		}
		if idle, spent = idle+cost, spent+cost; err != nil {
			continue // The noise pushed an index out of range.
		}
		before := len(suspects)
		if acquit(noisy, reach(sample)); len(suspects) < before {
			idle = 0
		}
	}
	retry := func() {
		if len(suspects) == 0 {
			return
		}
		if moved, err := j.noisy.Run(t.Program); err == nil {
			acquit(moved, leastReach)
		}
	}
	for halvings := range runLengths {
		j.noise.startRounding(halvings)
		retry()
	}
	for _, lean := range []float64{0x1p-25, -0x1p-25} { // at most half an ULP
		j.noise.startLeaning(lean)
		retry()
	}
	if len(suspects) == 0 {
		return nil
	}
	return t.describe(suspects)
}

func (t Trial) suspects() ([]suspect, error) {
	if len(t.Got) != len(t.Want) {
		return nil, fmt.Errorf("%d outputs, want %d", len(t.Got), len(t.Want))
	}
	var suspects []suspect
	for o, got := range t.Got {
		want := t.Want[o]
		if got.DType != want.DType || !slices.Equal(got.Shape, want.Shape) {
			return nil, fmt.Errorf("%v is %v%v, want %v%v", got.Ref, got.DType, got.Shape, want.DType, want.Shape)
		}
		for i := range got.Len() {
			if !t.agree(got, want, i) {
				suspects = append(suspects, suspect{o, i})
			}
		}
	}
	return suspects, nil
}

// agree reports whether element i needs no explanation.
func (t Trial) agree(got, want program.Output, i int) bool {
	return got.Bits(i) == want.Bits(i) || got.DType.IsFloat() && t.near(got, got.Float(i), want.Float(i))
}

// near reports whether two floats with different bits agree well enough to need no explanation.
func (t Trial) near(o program.Output, got, want float64) bool {
	if !finite(got) || !finite(want) {
		return math.IsNaN(got) && math.IsNaN(want)
	}
	if o.Exact && (t.Slack == 0 || want == 0) {
		return false
	}
	return math.Abs(got-want) <= scalar.ULP(o.DType, want)+t.Slack*scalar.ULP(o.DType.Compute(), max(1, math.Abs(want)))
}

// explains reports whether noise moved element i far enough to account for its error.
func explains(got, want, centre, noisy program.Output, i int, reach float64) bool {
	if got.Exact || noisy.Bits(i) == centre.Bits(i) {
		return false
	}
	if !got.DType.IsFloat() {
		return true
	}
	c, n := centre.Float(i), noisy.Float(i)
	if math.IsNaN(got.Float(i)) && !math.IsNaN(c) && !math.IsNaN(n) { // An overflow explains an infinity at most.
		return false
	}
	if !finite(c) || !finite(n) {
		return !math.IsNaN(c) || !math.IsNaN(n)
	}
	return math.Abs(got.Float(i)-want.Float(i)) <= reach*math.Abs(n-c)
}

// jumps reports whether noise left element i just as it was, and moved another by as much as i's error.
func jumps(got, centre, noisy program.Output, i int) bool {
	if noisy.Bits(i) != centre.Bits(i) {
		return false
	}
	for j := range centre.Len() {
		if math.Abs(noisy.Float(j)-centre.Float(j)) >= math.Abs(got.Float(i)-centre.Float(i)) {
			return true
		}
	}
	return false
}

func finite(x float64) bool { return x-x == 0 }

// sameKind reports whether x and y are both finite, both NaN, or the same infinity.
func sameKind(x, y float64) bool {
	return finite(x) && finite(y) || math.IsNaN(x) && math.IsNaN(y) || x == y
}

func (t Trial) describe(suspects []suspect) error {
	first, count := suspects[0], 0
	for _, s := range suspects {
		if s.output == first.output {
			count++
		}
	}
	got, want := t.Got[first.output], t.Want[first.output]
	round := ""
	if t.Program.Rounds > 1 {
		round = fmt.Sprintf("in round %d, ", got.Round)
	}
	return fmt.Errorf("%s%v%v is %s, want %s (%d of %d elements are wrong)\n got %v\nwant %v", round, got.Ref, nest.Unravel(first.element, got.Shape),
		got.Element(first.element), want.Element(first.element), count, got.Len(), got, want)
}
