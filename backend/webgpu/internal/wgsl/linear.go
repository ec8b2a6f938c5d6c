package wgsl

import (
	"fmt"
	"math"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
)

const (
	gemvParts = Threads / backend.Band // that share the terms of a row of the weight
	gemvRows  = 4                      // that share what is read of it
	gemvReads = 8                      // of one weight, past which a GEMM by a dequantised copy is left to do the work
)

// A gemv is the shader in which a workgroup multiplies a few rows by a band of a weight.
type gemv struct {
	shader
	*backend.Linear
	x, w    nest.Array
	starts  []string // of the rows in X
	sums    []string
	weights string // where the thread's row of the weight starts
}

func (g *generator) linear(k *backend.Linear) error {
	rows := min(k.Rows, gemvRows)
	if rows == 3 {
		rows = gemvRows
	}
	if k.Expert.Present() {
		rows = 1
	}
	bands, tiles := ceilDiv(k.Out, backend.Band), ceilDiv(k.Rows, rows)
	switch {
	case tiles > gemvReads*k.Experts:
		return declined("a GEMV is too slow for %d rows", k.Rows)
	case bands*tiles > math.MaxInt32:
		return errTooLarge
	}
	s := &gemv{Linear: k, x: nest.Array{Operand: k.X}, w: nest.Array{Operand: k.W, Span: 1}}
	place := s.unravel("group", []int{tiles, bands})
	first := s.let("%s * %s", place[0], literal(rows))
	for i := range rows {
		row := s.let("min(%s + %s, %s)", first, literal(i), s.param(k.Rows-1))
		s.starts, s.sums = append(s.starts, s.let("%s + %s * %s", s.param(k.X.Offset), row, s.param(k.X.Strides[0]))), append(s.sums, s.variable("0.0f"))
	}

	// Neighbouring threads read neighbouring words.
	lane, part := s.let("thread %% %s", literal(backend.Band)), s.let("thread / %s", literal(backend.Band))
	if !k.Banded {
		lane, part = part, lane
	}
	column := s.let("%s * %s + %s", place[1], literal(backend.Band), lane)
	expert, terms := "0u", s.param(k.In)
	if k.Expert.Present() {
		expert = s.load(nest.Array{Operand: k.Expert, Span: 2}, s.let("%s + %s * %s", s.param(k.Expert.Offset), first, s.param(k.Expert.Strides[0])))
		terms = s.let("select(0u, %s, %s < %s)", terms, expert, s.param(k.Experts))
	}
	s.weights = s.let("%s + %s * %s", s.param(k.W.Offset), expert, s.param(k.W.Strides[0]))
	if k.Banded {
		s.weights = s.let("%s + %s * %s + %s * %s", s.weights, place[1], s.param(k.W.Strides[1]), lane, s.param(k.W.Strides[3]))
	} else {
		s.weights = s.let("%s + min(%s, %s) * %s", s.weights, column, s.param(k.Out-1), s.param(k.W.Strides[1]))
	}
	s.accumulate(part, terms)

	partial := s.shared("f32", rows*Threads)
	for i, sum := range s.sums {
		s.line("%s[%s + %s * %s + %s] = %s", partial, literal(i*Threads), part, literal(backend.Band), lane, sum)
	}
	s.line("workgroupBarrier()")
	row := s.let("%s + %s", first, part)
	s.when(fmt.Sprintf("%s < %s && %s < %s && %s < %s", part, literal(rows), row, s.param(k.Rows), column, s.param(k.Out)), func() {
		total := s.variable("0.0f")
		s.count("0u", literal(Threads), literal(backend.Band), func(i string) {
			s.line("%s += %s[%s * %s + %s + %s]", total, partial, part, literal(Threads), i, lane)
		})
		result := s.let("bits(%s)", total)
		if k.Y.DType != backend.F32 {
			result = s.let("f32_to_%v(%s)", k.Y.DType, result)
		}
		at := s.let("%s + %s * %s + %s * %s", s.param(k.Y.Offset), row, s.param(k.Y.Strides[0]), column, s.param(k.Y.Strides[1]))
		s.store(nest.Array{Operand: k.Y, Span: len(k.Operands()) - 1}, at, result)
	})
	g.Dispatches = append(g.Dispatches, s.dispatch(tiles*bands))
	return nil
}

// float returns the f32 that the bits of a float stand for.
func (s *gemv) float(t backend.DType, bits string) string {
	switch t {
	case backend.F32:
		return s.let("real(%s)", bits)
	case backend.U8: // The least two are denormal.
		return s.let("real(select((%s + 1u) << 21u, (%[1]s - 1u) << 23u, %[1]s > 1u))", bits)
	}
	return s.let("real(%v_to_f32(%s))", t, bits)
}

// accumulate sums a thread's part of the terms.
func (s *gemv) accumulate(part, terms string) {
	f, line, step := s.Format, s.param(s.W.Strides[2]), s.param(s.X.Strides[1])
	add := func(term, weight string) {
		for i, sum := range s.sums {
			s.line("%s += %s * %s", sum, weight, s.float(s.X.DType, s.load(s.x, s.let("%s + %s * %s", s.starts[i], term, step))))
		}
	}
	if !f.Quantized() {
		s.count(part, terms, literal(gemvParts), func(term string) {
			add(term, s.float(s.W.DType, s.load(s.w, s.let("%s + %s * %s", s.weights, term, line))))
		})
		return
	}
	s.count(s.let("%s * %s", part, literal(f.Group)), terms, literal(gemvParts*f.Group), func(first string) {
		block := s.let("%s + %s / %s * %s * %s", s.weights, first, literal(f.Block), literal(f.Words()), line)
		scale, minimum := s.factor(block, line, first, 0), "0.0f"
		if f.Min {
			minimum = s.factor(block, line, first, 1)
		}
		s.count(first, s.let("%s + %s", first, literal(f.Group)), "4u", func(quad string) {
			codes := s.field(block, line, f.Codes(), s.let("%s %% %s", quad, literal(f.Block)), 0x01010101)
			for b := range 4 {
				add(s.let("%s + %s", quad, literal(b)), s.let("%s * %s - %s", scale, s.level(s.let("(%s >> %s) & 255u", codes, literal(8*b))), minimum))
			}
		})
	})
}

// field returns number i of a field of a block, or with a spread of 0x01010101 those from i to i+3 as bytes.
func (s *gemv) field(block, line string, f backend.Field, i string, spread uint32) string {
	var planes []string
	for p := range f.Planes {
		word, within := s.load(s.w, s.let("%s + (%s + %s / %s) * %s", block, literal(p.Word), i, literal(32/p.Width), line)), s.let("%s %% %s", i, literal(32/p.Width))
		shift := s.let("%s %% 4u * %s + %[1]s / 4u * %[3]s", within, literal(max(p.Width, 8)), literal(p.Width))
		planes = append(planes, fmt.Sprintf("(((%s >> %s) & %s) << %s)", word, shift, literal(int(p.Mask()*spread)), literal(p.Low)))
	}
	return s.let("%s", strings.Join(planes, " | "))
}

// factor returns the scale (part 0) or the minimum (part 1) of the group that starts with a term.
func (s *gemv) factor(block, line, term string, part int) string {
	f := s.Format
	float, sub := f.Factors(part, 0)
	own := s.let("%s + %s %% %s / %s", literal(sub), term, literal(f.Block), literal(f.Group))
	if f.SubBits == 0 {
		return s.float(f.Float, s.field(block, line, f.Floats(), own, 1))
	}
	whole := s.float(f.Float, s.field(block, line, f.Floats(), s.let("%s", literal(float)), 1))
	return s.let("%s * f32(i32(%s) - %d)", whole, s.field(block, line, f.Subs(), own, 1), f.SubZero)
}

// level returns the f32 that a code stands for.
func (s *gemv) level(code string) string {
	if !s.Format.Tabled() {
		return s.let("f32(i32(%s) - %d)", code, s.Format.Zero)
	}
	var table [4]int
	for i, level := range s.Format.Levels {
		table[i/4] |= (int(level) + 128) << (i % 4 * 8)
	}
	words := s.let("vec4u(%s, %s, %s, %s)", literal(table[0]), literal(table[1]), literal(table[2]), literal(table[3]))
	return s.let("f32(i32((%s[%s / 4u] >> (%[2]s %% 4u * 8u)) & 255u) - 128)", words, code)
}
