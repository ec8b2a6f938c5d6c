package grammar

import (
	"math/big"
	"strings"
)

// Where a schema sets no bound, numbers have the digits that a float64 holds exactly, so that a model cannot go on for ever.
const (
	wholeDigits    = 15
	fractionDigits = 15
)

var (
	digit      = between('0', '9')
	anyInteger = Sequence(optional(Literal("-")), Choice(Literal("0"), Sequence(between('1', '9'), Repeat(digit, 0, wholeDigits-1))))
	anyNumber  = Sequence(anyInteger, optional(Sequence(Literal("."), Repeat(digit, 1, fractionDigits))),
		optional(Sequence(anyOf("e", "E"), anyOf("", "+", "-"), Repeat(digit, 1, 2))))
)

// A bound is a least or a greatest value.
type bound struct {
	value     *big.Rat
	exclusive bool
}

// floor returns the greatest whole number of units that the bound, as an upper one, allows.
func (b bound) floor(unitsInOne *big.Int) *big.Int {
	n, rest := new(big.Int).DivMod(new(big.Int).Mul(b.value.Num(), unitsInOne), b.value.Denom(), new(big.Int))
	if b.exclusive && rest.Sign() == 0 {
		n.Sub(n, big.NewInt(1))
	}
	return n
}

func powerOfTen(n int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil)
}

// bounded returns the numbers, written without an exponent, that are within all the bounds.
func bounded(lower, upper []bound, whole bool) *Rule {
	places, size := 0, wholeDigits
	for _, b := range append(lower[:len(lower):len(lower)], upper...) {
		exact, _ := b.value.FloatPrec()
		places, size = max(places, exact+1), max(size, len(b.value.FloatString(0)))
	}
	if places = max(places, 9); whole { // More would let a float64 round onto an exclusive bound.
		places = 0
	}
	// These are in units of the last place. The lower bound is negated, which makes it the upper one of the negative numbers.
	unit, most, leastNegated := powerOfTen(places), powerOfTen(size+places), powerOfTen(size+places)
	for i, b := range upper {
		if n := b.floor(unit); i == 0 || n.Cmp(most) < 0 {
			most = n
		}
	}
	for i, b := range lower {
		if n := (bound{new(big.Rat).Neg(b.value), b.exclusive}).floor(unit); i == 0 || n.Cmp(leastNegated) < 0 {
			leastNegated = n
		}
	}
	atLeast := func(negated *big.Int, least int64) *big.Int {
		if n := new(big.Int).Neg(negated); n.Cmp(big.NewInt(least)) > 0 {
			return n
		}
		return big.NewInt(least)
	}
	return Choice(magnitudes(atLeast(leastNegated, 0), most, places), Sequence(Literal("-"), magnitudes(atLeast(most, 1), leastNegated, places)))
}

// magnitudes returns the decimals from low to high, which count units of the last of so many places.
func magnitudes(low, high *big.Int, places int) *Rule {
	all := Choice()
	if low.Cmp(high) > 0 {
		return all
	}
	padded := func(n *big.Int) string {
		return strings.Repeat("0", max(places+1-len(n.String()), 0)) + n.String()
	}
	first, last := padded(low), padded(high)
	known := ranges{places, map[[2]string]*Rule{}}
	for n := len(first); n <= len(last); n++ {
		from, to := "1"+strings.Repeat("0", n-1), strings.Repeat("9", n)
		if n == len(first) {
			from = first
		}
		if n == len(last) {
			to = last
		}
		all.parts = append(all.parts, known.digits(from, to))
	}
	return all
}

// ranges makes the rules for runs of digits, of which the last places come after the point.
type ranges struct {
	places int
	known  map[[2]string]*Rule
}

// digits returns the runs from low to high, which are of one length. Zeros at the end of a fraction may be left out.
func (r ranges) digits(low, high string) *Rule {
	if low == "" {
		return empty
	}
	if rule := r.known[[2]string{low, high}]; rule != nil {
		return rule
	}
	zeros, nines := strings.Repeat("0", len(low)-1), strings.Repeat("9", len(low)-1)
	starting := func(first, last byte, low, high string) *Rule {
		return Sequence(between(first, last), r.rest(low, high))
	}
	var rule *Rule
	if a, b := low[0], high[0]; a == b || low[1:] == zeros && high[1:] == nines {
		rule = starting(a, b, low[1:], high[1:])
	} else {
		rule = Choice(starting(a, a, low[1:], nines), starting(a+1, b-1, zeros, nines), starting(b, b, zeros, high[1:]))
	}
	r.known[[2]string{low, high}] = rule
	return rule
}

// rest is digits for what follows a digit.
func (r ranges) rest(low, high string) *Rule {
	rule := r.digits(low, high)
	if low == "" || len(low) > r.places {
		return rule
	}
	if len(low) == r.places {
		rule = Sequence(Literal("."), rule)
	}
	if strings.Trim(low, "0") == "" {
		return optional(rule)
	}
	return rule
}
