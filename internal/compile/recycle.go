package compile

import "slices"

// On a backend that overlaps independent steps, reusing memory makes a step wait for the last
// reader of that memory. So a small temporary rests for some steps before it is reused. A step that writes a large
// one fills the device, so that little overlaps it, and counts for several.
const (
	maxResting = 8 << 20
	maxAsleep  = 64 << 20 // of all that rest at one time
	restSteps  = 24
	largeStep  = 8
)

// A CPU overlaps only the brief steps of a repeat. Elsewhere it gains more from memory that is still in its cache.
const maxRestingOnHost = 256 << 10

// rests reports whether memory rests after a step.
func (c *Compiler) rests(s *step, bytes int) bool {
	if c.info.Synchronous && (len(s.within) == 0 || bytes > maxRestingOnHost) {
		return false
	}
	return c.recorder != nil && bytes <= maxResting
}

// A sleeper is memory that rests until so many steps have been counted.
type sleeper struct {
	spot
	until int
}

// A recycler decides when memory that no later step needs may be used again.
type recycler struct {
	*Compiler
	resting []sleeper // the first to wake is first
	asleep  int       // their bytes
	clock   int

	// A repeat that reused the memory of the one that it follows would wait for that one's last turn.
	follower *repeat            // of the latest repeat
	held     map[*repeat][]spot // until that repeat is over
}

// start comes before each of the steps.
func (r *recycler) start(steps []*step, i int) {
	s := steps[i]
	if s.bracket == nil || s.within != nil {
		return
	}
	if r.follower = s.bracket.follower; i > 0 && slices.Contains(steps[i-1].within, s.bracket) {
		for _, e := range r.held[s.bracket] {
			e.free()
		}
	}
}

// release takes memory that s is the last to use.
func (r *recycler) release(s *step, e spot) {
	switch {
	case r.follower != nil:
		r.held[r.follower] = append(r.held[r.follower], e)
	case r.rests(s, e.size):
		r.resting, r.asleep = append(r.resting, sleeper{e, r.clock + restSteps}), r.asleep+e.size
	default:
		e.free()
	}
}

// count ends a step that counts for so many.
func (r *recycler) count(steps int) {
	for r.clock += steps; len(r.resting) > 0 && (r.resting[0].until < r.clock || r.asleep > maxAsleep); r.resting = r.resting[1:] {
		r.asleep -= r.resting[0].size
		r.resting[0].free()
	}
}
