package compile

import "slices"

// A factor is a size in a graph, or a part of one. Sizes that an operation makes equal are joined, and a
// reshape splits them, until each is a product of factors that nothing relates. Those are the unknowns.
type factor int32

// These two are never joined or split, since passes treat them apart from other sizes.
const (
	zeroFactor factor = iota
	oneFactor
)

// factors is a union-find structure in which a set may also be the product of two others.
type factors struct {
	all    []factorInfo
	stacks [2][]factor // for joinProducts to reuse
}

type factorInfo struct {
	value        int
	joined       factor // itself, for the one that stands for its set
	outer, inner factor // zero unless it is split
	symbol       int    // its symbolic size, once it has one
	shown        bool   // whether a node has been given that
}

func (f *factors) reset() {
	f.all = append(f.all[:0], factorInfo{}, factorInfo{value: 1, joined: oneFactor, symbol: 1})
}

// fresh returns a factor that is related to no other.
func (f *factors) fresh(value int) factor {
	if value <= 1 {
		return factor(value)
	}
	x := factor(len(f.all))
	f.all = append(f.all, factorInfo{value: value, joined: x})
	return x
}

func (f *factors) value(x factor) int { return f.all[x].value }

func (f *factors) find(x factor) factor {
	for f.all[x].joined != x {
		f.all[x].joined = f.all[f.all[x].joined].joined
		x = f.all[x].joined
	}
	return x
}

// join makes two sizes of the same value one. It does nothing if one is broadcast to the other.
func (f *factors) join(x, y factor) {
	if x, y = f.find(x), f.find(y); x != y && f.value(x) == f.value(y) {
		f.joinProducts([]factor{x}, []factor{y})
	}
}

// joinProducts makes the products of two lists one. Their values are equal, and not zero. It matches the lists
// from the inner end, as a reshape does, so that sizes which are equal by chance stay apart.
func (f *factors) joinProducts(xs, ys []factor) {
	a, b := append(f.stacks[0][:0], xs...), append(f.stacks[1][:0], ys...)
	for {
		if a, b = f.unsplit(a), f.unsplit(b); len(a) == 0 {
			break
		}
		x := a[len(a)-1]
		if y := b[len(b)-1]; f.value(x)%f.value(y) != 0 && f.value(y)%f.value(x) != 0 {
			b = f.commute(b, f.value(x))
		}
		switch y := b[len(b)-1]; {
		case f.value(x) == f.value(y):
			f.all[max(x, y)].joined = min(x, y)
			a, b = a[:len(a)-1], b[:len(b)-1]
		default:
			common := gcd(f.value(x), f.value(y))
			f.split(x, common)
			f.split(y, common)
		}
	}
	f.stacks = [2][]factor{a, b}
}

// unsplit returns a stack with the same product, whose top is an unknown.
func (f *factors) unsplit(stack []factor) []factor {
	for len(stack) > 0 {
		last := len(stack) - 1
		x := f.find(stack[last])
		switch info := &f.all[x]; {
		case x == oneFactor:
			stack = stack[:last]
		case info.inner != 0:
			stack = append(stack[:last], info.outer, info.inner)
		default:
			stack[last] = x
			return stack
		}
	}
	return stack
}

// commute returns a stack with the same product, whose top is the unknown that has the most in common with a value.
func (f *factors) commute(stack []factor, value int) []factor {
	var unknowns []factor
	for stack = f.unsplit(stack); len(stack) > 0; stack = f.unsplit(stack[:len(stack)-1]) {
		unknowns = append(unknowns, stack[len(stack)-1])
	}
	best := slices.MaxFunc(unknowns, func(x, y factor) int { return gcd(f.value(x), value) - gcd(f.value(y), value) })
	at := slices.Index(unknowns, best)
	unknowns = slices.Delete(unknowns, at, at+1)
	slices.Reverse(unknowns)
	return append(unknowns, best)
}

// split makes an unknown the product of two, of which the inner has the given value, unless that is its own.
func (f *factors) split(x factor, inner int) {
	if value := f.value(x); value != inner {
		a, b := f.fresh(value/inner), f.fresh(inner)
		f.all[x].outer, f.all[x].inner = a, b
	}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
