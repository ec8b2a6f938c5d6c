package paged

import (
	"math/bits"
	"slices"
)

// The tokens of a step's prompts run as a batch if they see at most maxBatchedKeys in all. Up to there, reading each key once for
// every query is faster than gathering the pages, and steps have far fewer shapes. All rows of a batch have the table of the longest,
// which may not name more than maxTableKeys then.
const maxBatchedKeys, maxTableKeys = 32 << 10, 128 << 10

// tableWidth rounds up the pages in the table of a batch, by at most half. Steps of one shape replay, and kernels skip what is spare.
func tableWidth(pages int) int { return roundUp(pages, max(8, 1<<bits.Len(uint(pages))/4)) }

// A Part is the next N tokens of a text.
type Part struct {
	Text *Text
	N    int
}

// A Row is the tokens of one step. The parts of one token come first and are a batch, as a GPU's kernel for decoding wants
// them. On a GPU so are all tokens, if the other parts are short. Otherwise those are packed. Each of the two may be followed by padding, which no text sees and which is stored in a spare page.
type Row struct {
	parts          []Part
	singles        int // the parts that are in the batch
	single, packed int // places, with the padding
}

// An Index is integers from 0 up to a limit, which is the same for all steps of the same shapes.
type Index struct {
	Values []int32
	Shape  []int
	Limit  int
}

// Padded returns the size that stands for n. A device that autotunes, and replays a step as a CUDA graph, runs sizes well only
// once they have recurred, and a step of a server seldom has the very sizes of another. Its matmuls are bound by reading the
// weights, so that more rows cost little.
func (c *Cache) Padded(n int) int {
	switch {
	case !c.pads || n <= 8:
		return n
	case n <= 128:
		return 1 << bits.Len(uint(n-1))
	}
	return roundUp(n, 64)
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

// NewRow takes parts whose pages have been reserved, those of one token first.
func (c *Cache) NewRow(parts []Part) Row {
	r := Row{parts: parts}
	tokens, longest, keys := 0, 0, 0
	for _, p := range parts {
		if tokens, longest = tokens+p.N, max(longest, p.Text.Len()+p.N); p.N > 1 {
			keys += p.N * (p.Text.Len() + p.N/2)
		}
	}
	for _, p := range parts {
		if p.N == 1 || c.pads && keys <= maxBatchedKeys && tokens*longest <= maxTableKeys {
			r.singles, r.single = r.singles+1, r.single+p.N
		} else {
			r.packed += p.N
		}
	}
	r.single, r.packed = c.Padded(r.single), c.Padded(r.packed)
	return r
}

// Len returns the number of places.
func (r Row) Len() int { return r.single + r.packed }

// IsPacked reports whether any part is.
func (r Row) IsPacked() bool { return r.packed > 0 }

// Spread returns a value for each place: padding, or that for a position in the text of a part.
func (r Row) Spread(padding int, value func(part, position int) int) []int32 {
	all := slices.Repeat([]int32{int32(padding)}, r.Len())
	for i, end := range r.Ends() {
		p := r.parts[i]
		for j := range p.N {
			all[end-p.N+j] = int32(value(i, p.Text.Len()+j))
		}
	}
	return all
}

// Ends returns the place after each part.
func (r Row) Ends() []int {
	ends, at := make([]int, len(r.parts)), 0
	for i, p := range r.parts {
		if i == r.singles {
			at = r.single
		}
		at += p.N
		ends[i] = at
	}
	return ends
}

// Route returns the indices for [Cache.NewStep].
func (c *Cache) Route(r Row) (indices []Index) {
	for j, p := range c.pools {
		slots := r.Spread(p.size*PageSize, func(part, at int) int { return r.parts[part].Text.pages[j][at/PageSize].place*PageSize + at%PageSize })
		indices = append(indices, Index{slots, []int{len(slots)}, c.rows(p.size)})

		seen := make([]sight, len(r.parts))
		for i, part := range r.parts {
			first, end := p.firstPage(part.Text.Len()), part.Text.Len()+part.N
			seen[i] = sight{part.Text.pages[j][first : (end+PageSize-1)/PageSize], part.N, end - first*PageSize}
		}
		if r.single > 0 {
			indices = append(indices, p.batched(seen[:r.singles], r.single)...)
		}
		if r.packed > 0 {
			indices = append(indices, c.packed(p, seen[r.singles:], r.packed)...)
		}
	}
	return indices
}

// A sight is the pages that the queries of a part see.
type sight struct {
	pages         []*page
	queries, keys int
}

// batched returns the page table and the lengths of a batch with so many rows, one for each query.
func (p *pool) batched(parts []sight, rows int) []Index {
	width := 0
	for _, s := range parts {
		width = max(width, tableWidth(len(s.pages)))
	}
	table, lengths := make([]int32, rows*width), slices.Repeat([]int32{1}, rows)
	row := 0
	for _, s := range parts {
		for later := s.queries - 1; later >= 0; later, row = later-1, row+1 {
			for j, g := range s.pages {
				table[row*width+j] = int32(g.place)
			}
			lengths[row] = int32(s.keys - later)
		}
	}
	return []Index{{table, []int{rows, width}, p.size}, {lengths, []int{rows}, width*PageSize + 1}}
}

// packed returns the page table, and the offsets of the queries and the keys, of parts whose pages lie end to end. What is left
// of each one's last page is a sequence of no queries.
func (c *Cache) packed(p *pool, parts []sight, places int) []Index {
	var table, queries, keys []int32
	read := int32(0)
	for _, s := range parts {
		start, end := int32(len(table)*PageSize), read+int32(s.queries)
		queries, keys, read = append(queries, read, end), append(keys, start, start+int32(s.keys)), end
		for _, g := range s.pages {
			table = append(table, int32(g.place))
		}
	}
	if c.pads { // These cost next to nothing, so few sizes will do.
		extend := func(values []int32) []int32 {
			return append(values, slices.Repeat(values[len(values)-1:], c.Padded(max(len(values), 16))-len(values))...)
		}
		table, queries, keys = extend(table), extend(queries), extend(keys)
	}
	return []Index{
		{table, []int{1, len(table)}, p.size}, {queries, []int{len(queries)}, places + 1}, {keys, []int{len(keys)}, len(table)*PageSize + 1},
	}
}
