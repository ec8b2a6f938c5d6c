package wgsl

import (
	"crypto/sha256"
	"fmt"
	"math"
	"strings"
	"unique"

	"github.com/weft-ml/weft/internal/kernel/nest"
)

// A shader builds the body of one entry point, and gathers its parameters and bindings. In that body,
// group numbers the workgroup and thread the invocation within that.
type shader struct {
	body         strings.Builder
	depth, names int
	needs        Dispatch
}

// line writes a statement.
func (s *shader) line(format string, args ...any) {
	fmt.Fprintf(&s.body, "%s%s;\n", s.indent(), fmt.Sprintf(format, args...))
}

func (s *shader) indent() string { return strings.Repeat("    ", 1+s.depth) }

// block writes a statement whose braces enclose what inner writes.
func (s *shader) block(header string, inner func()) {
	fmt.Fprintf(&s.body, "%s%s {\n", s.indent(), header)
	s.depth++
	inner()
	s.depth--
	s.body.WriteString(s.indent() + "}\n")
}

// when writes what inner does, under a condition.
func (s *shader) when(condition string, inner func()) { s.block("if "+condition, inner) }

// count writes a loop from start, in steps, up to end.
func (s *shader) count(start, end, step string, inner func(i string)) {
	i := s.name("v")
	s.block(fmt.Sprintf("for (var %s = %s; %[1]s < %[3]s; %[1]s += %[4]s)", i, start, end, step), func() { inner(i) })
}

// repeat writes a loop of n turns, or no loop if that is one.
func (s *shader) repeat(n int, inner func(i string)) {
	if n == 1 {
		inner("0u")
	} else {
		s.count("0u", literal(n), "1u", inner)
	}
}

// inTurns writes a loop over some variables, n at a time. The others move up after each turn, since a compiler would keep an
// array in memory.
func (s *shader) inTurns(variables []string, n int, inner func(turn string, variables []string)) {
	s.repeat(len(variables)/n, func(turn string) {
		inner(turn, variables[:n])
		for i, next := range variables[n:] {
			s.line("%s = %s", variables[i], next)
		}
	})
}

func (s *shader) name(prefix string) string {
	s.names++
	return fmt.Sprint(prefix, s.names)
}

// let names the value of an expression.
func (s *shader) let(format string, args ...any) string { return s.declare("let", format, args) }

// variable declares a variable that starts with the value of an expression.
func (s *shader) variable(format string, args ...any) string { return s.declare("var", format, args) }

func (s *shader) declare(keyword, format string, args []any) string {
	name := s.name("v")
	s.line("%s %s = %s", keyword, name, fmt.Sprintf(format, args...))
	return name
}

// shared declares an array in the memory of the workgroup.
func (s *shader) shared(element string, length int) string {
	s.needs.arrays = append(s.needs.arrays, array{element, length})
	return fmt.Sprint("w", len(s.needs.arrays))
}

// param returns a u32 that is x in this dispatch. A negative x wraps, as addresses do.
func (s *shader) param(x int) string {
	s.needs.params = append(s.needs.params, uint32(x))
	return fmt.Sprint("params.p", len(s.needs.params))
}

// param64 is param for an I64.
func (s *shader) param64(x uint64) string {
	return fmt.Sprintf("vec2u(%s, %s)", s.param(int(x)), s.param(int(x>>32)))
}

// literal returns x as a u32 that is part of the text.
func literal(x int) string { return fmt.Sprintf("%du", uint32(x)) }

// reading returns the name of a span as an array of the given type, and writing does for one that is also written.
func (s *shader) reading(span int, element string) string {
	return fmt.Sprint("m", 1+s.needs.bind(Binding{span, false, element}))
}

func (s *shader) writing(span int, element string) string {
	return fmt.Sprint("m", 1+s.needs.bind(Binding{span, true, element}))
}

// maxSmallDividend bounds the library's divide_small, which takes the inverse of its divisor.
const maxSmallDividend = 1 << 21

func inverse(divisor int) int { return int(math.Float32bits(1 / float32(max(divisor, 1)))) }

// unravel returns the coordinates of an index into a row-major box.
func (s *shader) unravel(index string, sizes []int) []string {
	coords := make([]string, len(sizes))
	for i := len(sizes) - 1; i > 0; i-- {
		size := s.param(sizes[i])
		var outer string
		if len(sizes) > 2 && nest.Volume(sizes[:i+1]) <= maxSmallDividend { // With one division, all sizes share the text.
			outer = s.let("divide_small(%s, %s)", index, s.param(inverse(sizes[i])))
		} else {
			outer = s.let("%s / %s", index, size)
		}
		coords[i], index = s.let("%s - %s * %s", index, outer, size), outer
	}
	if len(sizes) > 0 {
		coords[0] = index
	}
	return coords
}

// dispatch returns the finished shader, to run in the given number of workgroups.
func (s *shader) dispatch(groups int) Dispatch {
	d, p := s.needs, part{body: unique.Make(s.body.String()), digest: sha256.Sum256([]byte(s.body.String())), groups: groups}
	for i := range d.Bindings {
		p.bindings = append(p.bindings, i)
	}
	for i := range d.arrays {
		p.arrays = append(p.arrays, i)
	}
	d.Groups, d.parts = groups, []part{p}
	return d
}
