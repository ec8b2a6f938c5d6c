package wgsl

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// hidden is the bits of -Inf. Scores stay bits, since a shader's compiler may assume that floats are finite.
const hidden = "0xff800000u"

// A square is the scores of one step: the workgroup's rows, by those of the step.
type square struct {
	byKey            bool   // the rows are keys and the columns queries
	head             string // of the queries
	queries, keys    rows   // of no matrix in particular
	ownRow, otherRow []string
}

// place returns the query and the key at a place of a fragment.
func (s square) place(i, j int) (query, key string) {
	if s.byKey {
		return s.otherRow[j], s.ownRow[i]
	}
	return s.ownRow[i], s.otherRow[j]
}

// streaming returns the step's rows of a matrix.
func (s square) streaming(m *matrix) rows {
	if s.byKey {
		return s.queries.of(m)
	}
	return s.keys.of(m)
}

func (f *flash) newSquare(head, first string) square {
	s := square{byKey: f.byKey, head: head, queries: rows{nil, head, f.first, f.queries}, keys: rows{nil, f.head, first, f.seen}}
	if f.byKey {
		s.queries.first, s.keys.first = first, f.first
	} else {
		s.keys.head = f.let("%s / %s", head, f.param(f.op.Heads/f.op.KVHeads))
	}
	for i := range height {
		s.ownRow = append(s.ownRow, f.let("%s + %s + %s", f.first, f.y, literal(side*i)))
	}
	for j := range vector {
		s.otherRow = append(s.otherRow, f.let("%s + 4u * %s + %s", first, f.x, literal(j)))
	}
	return s
}

// visible returns the first key that Length, Causal and Ranges let a query see, and the one after the last. Neither
// falls from one query to the next, and those that do not exist count as the last.
func (f *flash) visible(query string) (first, end string) {
	query, first, end = f.let("min(%s, %s - 1u)", query, f.queries), "0u", f.seen
	if f.op.Causal {
		end = f.let("max(%s + %s + 1u, %s) - %[3]s", f.seen, query, f.queries)
	}
	if f.ranges != nil {
		first, end = f.clamped(f.ranges, f.batch, query), f.let("min(%s, %s)", end, f.clamped(f.ranges, f.batch, query, "1u"))
	}
	return first, end
}

// clamped returns an element of I32, within [0, Keys].
func (f *flash) clamped(m *matrix, coords ...string) string {
	return f.let("min(max_i32(%s, 0u), %s)", f.load(m.Array, m.at(coords...)), f.keys)
}

// eachStep loops over the rows between the two that bounds returns. One thread finds those, so that the shader's
// compiler can tell that all threads reach the barriers.
func (f *flash) eachStep(bounds func() (first, end string), body func(first string)) {
	shared := f.shared("vec2u", 1) + "[0]"
	f.when("thread == 0u", func() {
		first, end := bounds()
		f.line("%s = vec2u(%s, %s)", shared, first, end)
	})
	both := f.let("workgroupUniformLoad(&%s)", shared)
	f.count(both+".x", both+".y", literal(streamed), body)
}

// eachStepOfKeys loops over the keys that the workgroup's queries see, or over all.
func (f *flash) eachStepOfKeys(all bool, body func(square)) {
	f.eachStep(func() (first, end string) {
		if all {
			return "0u", f.keys
		}
		first, _ = f.visible(f.first)
		_, end = f.visible(f.first + " + " + literal(owned-1))
		return first, end
	}, func(first string) { body(f.newSquare(f.head, first)) })
}

// eachStepOfQueries loops over the queries that see the workgroup's keys, in each head of its group.
func (f *flash) eachStepOfQueries(body func(square)) {
	search := func(holds func(first, end string) string) string { // for the first query of which it does
		low, high := f.variable("0u"), f.variable("%s", f.queries)
		f.block("while "+low+" < "+high, func() {
			middle := f.let("(%s + %s) / 2u", low, high)
			found := f.let("%s", holds(f.visible(middle)))
			f.line("%s = select(%[1]s, %s, %s)", high, middle, found)
			f.line("%s = select(%s + 1u, %[1]s, %[3]s)", low, middle, found)
		})
		return low
	}
	f.eachStep(func() (_, _ string) {
		return search(func(_, end string) string { return end + " > " + f.first }),
			search(func(first, _ string) string { return first + " >= " + f.first + " + " + literal(owned) })
	}, func(first string) {
		group := f.param(f.op.Heads / f.op.KVHeads)
		f.count("0u", group, "1u", func(i string) { body(f.newSquare(f.let("%s * %s + %s", f.head, group, i), first)) })
	})
}

// scores returns the bits of a square's scores, and the slopes of the soft cap.
func (f *flash) scores(s square) (scores, slopes fragment) {
	products, scale := f.cross(s, f.q, f.k), f.real(f.op.Scale)
	var limit, reciprocal string
	if f.op.SoftCap != 0 {
		limit, reciprocal = f.real(f.op.SoftCap), f.real(1/f.op.SoftCap)
	}
	for i := range height {
		for j := range vector {
			query, key := s.place(i, j)
			first, end := f.visible(query)
			seen := f.let("(%s < %s) & (%s >= %s) & (%[3]s < %[5]s)", query, f.queries, key, first, end)
			score, slope := f.let("seal(%s * %s)", products[i][j], scale), "1f"
			if limit != "" {
				tanh := f.let("real(tanh_f32(seal(real(%s) * %s)))", score, reciprocal)
				score, slope = f.let("seal(%s * %s)", tanh, limit), f.let("1f - %s * %[1]s", tanh)
			}
			if m := f.mask; m != nil && m.DType == backend.Bool {
				seen = f.loadIf(seen, m.Array, m.at(f.batch, s.head, query, key))
			} else if m != nil {
				bias := f.let("%s", cast(backend.F32, m.DType, f.loadIf(seen, m.Array, m.at(f.batch, s.head, query, key))))
				score, seen = f.let("add_f32(%s, %s)", score, bias), f.let("%s & (%s != %s)", seen, bias, hidden)
			}
			scores[i][j], slopes[i][j] = f.let("select(%s, %s, %s)", hidden, score, seen), slope
		}
	}
	return scores, slopes
}

// dropout returns what each weight of a square is multiplied by, or nil.
func (f *flash) dropout(s square) *fragment {
	if f.op.Dropout == 0 {
		return nil
	}
	seed, stream := f.load(f.seed.Array, f.seed.at()), f.load(f.stream.Array, f.stream.at())
	firstTile := f.let("(%s * %s + %s) * %s", f.batch, f.param(f.op.Heads), s.head, f.param(ceilDiv(f.op.Queries, 16)))
	threshold, boost := f.param(int(spec.DropoutThreshold(f.op.Dropout))), f.real(1/(1-f.op.Dropout))
	return new(fill(func(i, j int) string {
		query, key := s.place(i, j)
		row := f.let("(%s + %s / 16u) * 8u + %[2]s %% 8u", firstTile, query)
		word := f.let("%s / 16u * 16u + %[1]s %% 8u / 2u * 4u + %[1]s %% 16u / 8u * 2u + %[1]s %% 2u", key)
		drawn := f.let("philox_u32(%s, %s, vec2u(%s, %s << 2u)) >> ((%s & 8u) * 2u)", seed, stream, word, row, query)
		return f.let("select(0f, %s, (%s & 0xffffu) >= %s)", boost, drawn, threshold)
	}))
}

// thinned applies the result of dropout.
func (f *flash) thinned(m fragment, factors *fragment) fragment {
	if factors == nil {
		return m
	}
	return fill(func(i, j int) string { return f.let("%s * %s", m[i][j], factors[i][j]) })
}
