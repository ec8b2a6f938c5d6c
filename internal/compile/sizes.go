package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
)

// The passes work on symbolic sizes, so that what they decide holds for any batch size or length.
//
// Each unknown size has a prime, and a size, a stride or a volume is the product of the primes of its
// factors: with batch = 2 and length = 3, their product is 6 and a length×length matrix has 9 elements.
// 0 and 1 stand for themselves. So sizes stay ints, on which *, /, % and == mean what they do for
// symbols: two sizes are equal, or one divides another, only if that is so whatever the unknowns are.
//
// Sums have no such encoding. An offset is therefore a [term], and so is anything that a heuristic
// compares with a threshold. Each such comparison becomes an assumption of the template, which serves
// only the sizes for which all come out the same. What runs for given sizes is thus always what the passes
// would make for them, whichever sizes came first.

// A term is a number that follows from a template's arguments: an index into its formulas. The zero term is 0.
type term int32

type formula struct {
	op   formulaOp
	a, b term
	n    int
}

type formulaOp uint8

const (
	literalOp  formulaOp = iota // n
	argumentOp                  // the argument with this formula's own index
	addOp                       // a + b
	mulOp                       // a · b
	roundUpOp                   // a, up to a multiple of n
	lessOp                      // 1 if a < b, and otherwise 0
	hintOp                      // as lessOp, for a choice that is right either way and costs little if it is not the best
)

// sizes gives symbolic sizes and terms their values.
type sizes struct {
	*algebra
	values []int // by term
	first  []int // the values that the template was compiled for, if these are for general kernels
}

// An algebra is the formulas of a template. It grows until the template has been bound once.
type algebra struct {
	formulas []formula
	known    map[formula]term
	bySize   map[int]term
	unknowns []unknown
	literal  bool // whether there are no unknowns, so that every size stands for itself
}

type unknown struct {
	prime int
	term
}

// newSizes returns the sizes whose terms from 1 on are the given arguments.
func newSizes(arguments []int, unknowns []unknown, literal bool) *sizes {
	a := &algebra{formulas: []formula{{}}, known: map[formula]term{{}: 0}, bySize: map[int]term{}, unknowns: unknowns, literal: literal}
	a.formulas = append(a.formulas, slices.Repeat([]formula{{op: argumentOp}}, len(arguments))...)
	return &sizes{algebra: a, values: append([]int{0}, arguments...)}
}

// with returns the values for other arguments, or nil if they break an assumption. Hints count only if strict.
func (s *sizes) with(arguments []int, strict bool) *sizes {
	other := &sizes{algebra: s.algebra, values: make([]int, len(s.values))}
	for t := 1 + copy(other.values[1:], arguments); t < len(s.values); t++ {
		f := s.formulas[t]
		if other.values[t] = other.compute(f); other.values[t] != s.values[t] && (f.op == lessOp || f.op == hintOp && strict) {
			return nil
		}
	}
	return other
}

// differs reports whether general kernels are wanted, and t has had another value.
func (s *sizes) differs(t term) bool { return s.first != nil && s.first[t] != s.values[t] }

func (s *sizes) compute(f formula) int {
	switch a, b := s.values[f.a], s.values[f.b]; {
	case f.op == addOp:
		return a + b
	case f.op == mulOp:
		return a * b
	case f.op == roundUpOp:
		return (a + f.n - 1) / f.n * f.n
	case (f.op == lessOp || f.op == hintOp) && a < b:
		return 1
	default:
		return f.n
	}
}

func (s *sizes) intern(f formula) term {
	t, ok := s.known[f]
	if !ok {
		t = term(len(s.formulas))
		s.formulas, s.values, s.known[f] = append(s.formulas, f), append(s.values, s.compute(f)), t
	}
	return t
}

// number returns the term that is n whatever the sizes are.
func (s *sizes) number(n int) term { return s.intern(formula{n: n}) }

// term returns a symbolic size or stride as a term.
func (s *sizes) term(size int) term {
	t, ok := s.bySize[size]
	if ok {
		return t
	}
	if s.literal || abs(size) <= 1 {
		t = s.number(size)
	} else {
		u := s.unknowns[slices.IndexFunc(s.unknowns, func(u unknown) bool { return size%u.prime == 0 })]
		t = s.times(u.term, size/u.prime)
	}
	s.bySize[size] = t
	return t
}

func (s *sizes) plus(a, b term) term {
	if a == 0 || b == 0 {
		return a + b
	}
	return s.intern(formula{op: addOp, a: a, b: b})
}

// times multiplies a term by a symbolic size.
func (s *sizes) times(a term, size int) term {
	switch {
	case a == 0 || size == 0:
		return 0
	case size == 1:
		return a
	}
	return s.intern(formula{op: mulOp, a: a, b: s.term(size)})
}

// inBytes converts a number of elements.
func (s *sizes) inBytes(elements term, dtype backend.DType) term {
	if elements == 0 {
		return 0
	}
	return s.intern(formula{op: mulOp, a: elements, b: s.number(dtype.Size())})
}

// size returns a symbolic size for a term that is positive, and 1 only if it always is.
func (s *sizes) size(t term) int {
	if s.literal || s.values[t] == 1 {
		return s.values[t]
	}
	if i := slices.IndexFunc(s.unknowns, func(u unknown) bool { return u.term == t }); i >= 0 {
		return s.unknowns[i].prime
	}
	last := 1
	if n := len(s.unknowns); n > 0 {
		last = s.unknowns[n-1].prime
	}
	s.unknowns = append(s.unknowns, unknown{nextPrime(last), t})
	return s.unknowns[len(s.unknowns)-1].prime
}

func nextPrime(after int) int {
	n := after + 1
	for d := 2; d*d <= n; d++ {
		if n%d == 0 {
			n, d = n+1, 1
		}
	}
	return n
}

// less compares two terms, and assumes the answer.
func (s *sizes) less(a, b term) bool { return s.values[s.intern(formula{op: lessOp, a: a, b: b})] != 0 }

// smaller is less for symbolic sizes.
func (s *sizes) smaller(a, b int) bool { return s.less(s.term(a), s.term(b)) }

// exceeds is less for a threshold and a symbolic size.
func (s *sizes) exceeds(size, threshold int) bool { return s.less(s.number(threshold), s.term(size)) }

// isCached reports whether an array of a symbolic size is still in cache for the next kernel, as a hint.
func (s *sizes) isCached(size int) bool {
	return s.values[s.intern(formula{op: hintOp, a: s.number(cachedElements), b: s.term(size)})] == 0
}

// isMultiple reports whether t is a multiple of n and not negative, and assumes the answer.
func (s *sizes) isMultiple(t term, n int) bool {
	return !s.less(t, 0) && !s.less(t, s.intern(formula{op: roundUpOp, a: t, n: n}))
}

// roundedUp returns the least multiple of n that is no less than a symbolic size.
func (s *sizes) roundedUp(size, n int) int {
	if s.isMultiple(s.term(size), n) {
		return size
	}
	return s.size(s.intern(formula{op: roundUpOp, a: s.term(size), n: n}))
}

// value returns what a symbolic size is.
func (s *sizes) value(size int) int {
	if size == 0 || size == 1 {
		return size
	}
	t := s.term(size) // This may grow s.values.
	return s.values[t]
}

// shape returns what some symbolic sizes are.
func (s *sizes) shape(symbolic []int) []int {
	shape := make([]int, len(symbolic))
	for i, size := range symbolic {
		shape[i] = s.value(size)
	}
	return shape
}

// operand returns an access, over the given number of axes, for a kernel.
func (s *sizes) operand(a access, rank int) backend.Operand {
	o := backend.Operand{
		DType: a.array.dtype, Offset: s.values[a.offset], Strides: make([]int, rank),
		IndexStride: s.value(a.indexStride), Extent: s.value(a.extent),
	}
	for axis, stride := range a.strides {
		o.Strides[axis] = s.value(stride)
	}
	return o
}
