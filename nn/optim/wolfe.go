package optim

import "math"

// The strong Wolfe conditions: the loss falls by at least enoughFall of what the first slope promises, and the
// slope shrinks to at most enoughFlat of that one.
const enoughFall, enoughFlat = 1e-4, 0.9

// strongWolfe searches from start, trying t first, for a point that meets the conditions, by algorithms 3.5 and 3.6 of Nocedal
// and Wright's Numerical Optimization with PyTorch's safeguards. After tries more it settles for the best so far. Scale is the
// largest element of the direction. A loss that is NaN counts as too high.
func strongWolfe(at func(t float64) point, start point, t, scale float64, tries int) point {
	fell := func(p point) bool { return p.loss <= start.loss+enoughFall*p.t*start.slope }
	flat := func(p point) bool { return math.Abs(p.slope) <= -enoughFlat*start.slope }

	// Go further, until a minimum lies between two points.
	best, other := start, at(t)
	for n := 0; ; n, tries = n+1, tries-1 {
		if tries <= 0 {
			best = start
			break
		}
		if !fell(other) || n > 1 && other.loss >= best.loss {
			break
		}
		if flat(other) {
			return other
		}
		if other.slope >= 0 {
			break
		}
		best, other = other, at(cubicMinimum(best, other, other.t+0.01*(other.t-best.t), 10*other.t))
	}
	if other.loss < best.loss {
		best, other = other, best
	}

	// Close in. A guess may lie within a tenth of either end, but not twice running.
	for crowded := false; tries > 0 && math.Abs(other.t-best.t)*scale >= 1e-9; tries-- {
		lo, hi := min(best.t, other.t), max(best.t, other.t)
		t, margin := cubicMinimum(best, other, lo, hi), 0.1*(hi-lo)
		nearEnd := min(hi-t, t-lo) < margin
		if crowded = nearEnd && !crowded && lo < t && t < hi; !crowded {
			t = min(max(t, lo+margin), hi-margin)
		}
		switch p := at(t); {
		case !fell(p) || p.loss >= best.loss:
			other = p
		case flat(p):
			return p
		case p.slope*(other.t-best.t) >= 0:
			best, other = p, best
		default:
			best = p
		}
	}
	return best
}

// cubicMinimum returns where in [lo, hi] the cubic through the losses and slopes of a and b is least, or the
// middle if it has no minimum.
func cubicMinimum(a, b point, lo, hi float64) float64 {
	if a.t > b.t {
		a, b = b, a
	}
	mean := a.slope + b.slope - 3*(b.loss-a.loss)/(b.t-a.t)
	root := math.Sqrt(mean*mean - a.slope*b.slope)
	t := b.t - (b.t-a.t)*(b.slope+root-mean)/(b.slope-a.slope+2*root)
	if math.IsNaN(t) {
		return (lo + hi) / 2
	}
	return min(max(t, lo), hi)
}
