package wgsl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

// WGSL addresses nothing smaller than 32 bits. Narrower elements are cut out of their words, and are
// stored either four at a time or by atomic operations that leave their neighbours alone.

// vector is how many adjacent elements a thread takes at once, where it can.
const vector = 4

// inVectors reports whether a lies in whole, aligned vectors along an axis.
func inVectors(a nest.Array, axis int) bool {
	return nest.VectorWidth(a.Operand, axis, vector) == vector && a.Extent == 0 && a.DType != backend.I64
}

// words returns the type that holds n words, or one if n is less.
func words(n int) string {
	if n <= 1 {
		return "u32"
	}
	return fmt.Sprintf("vec%du", n)
}

// component returns part i of a vector of n, which is no vector if n is 1.
func component(v string, i, n int) string {
	if n == 1 {
		return v
	}
	return v + "." + "xyzw"[i:i+1]
}

// unpack returns the element of a narrow type that starts at some bit of a word.
func unpack(t backend.DType, word, shift string) string {
	x := fmt.Sprintf("((%s >> %s) & %s)", word, shift, literal(1<<(8*t.Size())-1))
	if t == backend.Bool {
		return x + " != 0u"
	}
	return x
}

// locate returns the word of a narrow element, and its first bit there.
func locate(t backend.DType, at string) (word, shift string) {
	perWord := 4 / t.Size()
	return fmt.Sprintf("%s >> %s", at, literal(perWord/2)), fmt.Sprintf("((%s & %s) * %s)", at, literal(perWord-1), literal(8*t.Size()))
}

// load returns the element of a at the address named at.
func (s *shader) load(a nest.Array, at string) string {
	memory := s.reading(a.Span, words(a.DType.Size()/4))
	if a.DType.Size() >= 4 {
		return s.let("%s[%s]", memory, at)
	}
	word, shift := locate(a.DType, at)
	return s.let("%s", unpack(a.DType, memory+"["+word+"]", shift))
}

// loadIf is load where a condition holds, and zero elsewhere.
func (s *shader) loadIf(condition string, a nest.Array, at string) string {
	x := s.load(a, s.let("select(0u, %s, %s)", at, condition))
	return s.let("select(%s(), %s, %s)", valueType(a.DType), x, condition)
}

// store writes x to the element of a at the address named at.
func (s *shader) store(a nest.Array, at, x string) {
	if a.DType.Size() >= 4 {
		s.line("%s[%s] = %s", s.writing(a.Span, words(a.DType.Size()/4)), at, x)
		return
	}
	memory := s.writing(a.Span, "atomic<u32>")
	word, shift := locate(a.DType, at)
	s.line("atomicAnd(&%s[%s], ~(%s << %s))", memory, word, literal(1<<(8*a.DType.Size())-1), shift)
	s.line("atomicOr(&%s[%s], u32(%s) << %s)", memory, word, x, shift)
}

// loadVector returns the elements of the vector that starts at an address.
func (s *shader) loadVector(a nest.Array, at string) []string {
	size := a.DType.Size() // also the words in a vector
	v, elements := s.let("%s[%s >> 2u]", s.reading(a.Span, words(size)), at), make([]string, vector)
	for i := range elements {
		if elements[i] = component(v, i*size/4, size); size < 4 {
			elements[i] = s.let("%s", unpack(a.DType, elements[i], literal(8*i*size%32)))
		}
	}
	return elements
}

// loadComponent is load for floats that are also loaded as vectors. It spares the span a second binding.
func (s *shader) loadComponent(a nest.Array, at string) string {
	size := a.DType.Size()
	word := s.let("%s[%s >> 2u][%[2]s %% 4u / %s]", s.reading(a.Span, words(size)), at, literal(4/size))
	if size == 4 {
		return word
	}
	_, shift := locate(a.DType, at)
	return s.let("%s", unpack(a.DType, word, shift))
}

// storeVector writes the vector that starts at an address.
func (s *shader) storeVector(a nest.Array, at string, elements []string) {
	size := a.DType.Size()
	var packed []string
	for word := range slices.Chunk(slices.Clone(elements), 4/size) {
		for i, x := range word {
			word[i] = fmt.Sprintf("(u32(%s) << %s)", x, literal(8*i*size))
		}
		packed = append(packed, strings.Join(word, " | "))
	}
	s.line("%s[%s >> 2u] = %s(%s)", s.writing(a.Span, words(size)), at, words(size), strings.Join(packed, ", "))
}

// indexed returns whether an index, of I32 or I64, is within a's extent, and the address that it leads to from at.
func (s *shader) indexed(a nest.Array, at string, t backend.DType, index string) (within, address string) {
	if t == backend.I64 {
		within, index = s.let("lt_u64(%s, %s)", index, s.param64(uint64(a.Extent))), index+".x"
	} else {
		within = s.let("%s < %s", index, s.param(min(a.Extent, 1<<31)))
	}
	return within, s.let("%s + %s * %s", at, index, s.param(a.IndexStride))
}

// Splice returns the dispatch that sets the bits of mask, in one word of a span, to those of value.
// A queue writes only whole words.
func Splice(word int, mask, value uint32) Dispatch {
	var s shader
	s.when("thread == 0u", func() {
		target := fmt.Sprintf("%s[%s]", s.writing(0, "u32"), s.param(word))
		s.line("%s = (%[1]s & %s) | %s", target, s.param(int(^mask)), s.param(int(value&mask)))
	})
	return s.dispatch(1)
}
