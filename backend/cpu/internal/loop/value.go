package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A place is an offset from one of a frame's pointers.
type place struct{ pointer, offset int }

// The pointers of a frame. Those of the operands follow, at the corner of the current tile.
const (
	constants  = iota // the program's
	position          // an int64 for each axis: where the tile is
	small             // temporaries less than a tile, and all that last
	large             // temporaries that are whole tiles, apart so as to be aligned alike
	partials          // the totals of all parts of the current rows, in the plan's scratch
	ownPartial        // those of this task's part
	operands
)

// A value is the result of an instruction over one tile.
type value struct {
	simd.Layout
	place
	shape  shape
	placed bool // a temporary is not, until its section is assembled
	extra  int  // bytes that the routine which computes it needs after it
}

// operand returns which operand v is in, or -1.
func (v *value) operand() int {
	if v.placed && v.pointer >= operands {
		return v.pointer - operands
	}
	return -1
}

// adjacent reports whether routines can use v where it is.
func (v *value) adjacent() bool {
	return v.shape == single || v.shape == perRow && v.Row == 1 || v.shape&perCol != 0 && v.Col == 1
}

// A node is a call whose values may have no place yet.
type node struct {
	shape      shape    // of the call, which for a reduction is its source's
	values     []*value // the result, then the sources
	routine    simd.Map // nil for a copy between any layouts
	mapped     bool     // whether the routine is elementwise
	prefetches bool     // whether it does so with each vector

	op    backend.Op // of the routine, if it is a plain Map
	fused simd.Fused // in place of routine,
	chain *chain     // and so is this, which may have several results among the values
}

func (n *node) copies() bool { return n.routine == nil && n.fused == nil && n.chain == nil }

func (n *node) writes(i int) bool {
	return n.chain == nil && i == 0 || n.chain != nil && n.chain.written[i]
}

// layout returns that of v to the node's routine, which takes a column as a row.
func (n *node) layout(v *value) simd.Layout {
	if n.shape == perRow {
		return v.Transposed()
	}
	return v.Layout
}

// A section is a list of nodes that run together.
type section []node

// A call is a routine, ready to run on a tile.
type call struct {
	simd.Call
	fused  simd.Fused // in place of the Map
	chain  *chainCall // in place of all but the shape
	places [6]place
	ahead  place
	shape  shape
}

// An assembler gives values their places.
type assembler struct {
	pool.Target
	*box
	tile
	spaces [large + 1]pool.Space
}

func (a *assembler) temporary(t backend.DType, s shape) *value {
	v := &value{Layout: simd.Layout{Type: t}, shape: s}
	_, cols := a.extent(s)
	if s&perCol != 0 {
		v.Col = 1
	}
	if s&perRow != 0 {
		v.Row = cols
	}
	return v
}

func (a *assembler) bytes(v *value) int {
	rows, cols := a.extent(v.shape)
	return pool.RoundUp(rows*cols*v.Type.Size(), 64) + v.extra
}

// keep gives v a place of its own.
func (a *assembler) keep(v *value) *value {
	if !v.placed {
		v.place, v.placed = place{small, a.spaces[small].Take(a.bytes(v))}, true
	}
	return v
}

// mayAlias reports whether the contract lets a written operand share its memory with a value.
func (a *assembler) mayAlias(written int, v *value) bool {
	if v.operand() < 0 || v.operand() == written {
		return false
	}
	w, r := a.Args[written], a.Args[v.operand()]
	return w.DType.Size() == r.DType.Size() && w.Offset == r.Offset && slices.Equal(w.Strides, r.Strides)
}

// store appends the copying of each value to its target, an operand. Where it is safe, the node that
// computes the value writes there in the first place.
func (a *assembler) store(s section, targets, values []*value) section {
	for i, v := range values { // an operand that is copied must be read before any other store
		if slices.ContainsFunc(targets, func(t *value) bool { return t != targets[i] && a.mayAlias(t.operand(), v) }) {
			values[i] = a.temporary(v.Type, v.shape)
			s = append(s, node{shape: v.shape, values: []*value{values[i], v}})
		}
	}
	direct := make([]bool, len(targets))
	for i, target := range targets {
		v := values[i]
		at := slices.IndexFunc(s, func(n node) bool { return n.values[0] == v })
		clobbered := func(source *value) bool { return a.mayAlias(target.operand(), source) }
		direct[i] = at >= 0 && !v.placed && v.extra == 0 && v.shape == target.shape && target.adjacent() &&
			!slices.ContainsFunc(s[at+1:], func(n node) bool { return slices.ContainsFunc(n.values[1:], clobbered) })
		// A transposition writes parts of lines down many rows, which must not crowd one set of the cache.
		crowded := at >= 0 && s[at].copies() && v.shape == full && target.Row*v.Type.Size()%1024 == 0
		direct[i] = direct[i] && slices.Index(values, v) == i && !crowded
	}
	for i, target := range targets {
		if direct[i] {
			*values[i] = *target
		} else {
			s = append(s, node{shape: target.shape, values: []*value{target, values[i]}})
		}
	}
	return s
}

// assemble places the temporaries of s, each where one that is no longer needed was, and returns
// its calls.
func (a *assembler) assemble(s section) []call {
	lastUse := map[*value]int{}
	for i, n := range s {
		for _, v := range n.values {
			if !v.placed {
				lastUse[v] = i
			}
		}
	}
	free := map[int][]place{} // by size
	calls := make([]call, len(s))
	for i, n := range s {
		result := n.values[0]
		release := func(inPlace bool) {
			for j, v := range n.values {
				alike := n.mapped && v.shape == result.shape && v.Type.Size() == result.Type.Size()
				if last, ok := lastUse[v]; ok && last == i && alike == inPlace && !n.writes(j) {
					free[a.bytes(v)] = append(free[a.bytes(v)], v.place)
					delete(lastUse, v)
				}
			}
		}
		release(true)
		for j, result := range n.values {
			if result.placed || !n.writes(j) {
				continue
			}
			size := a.bytes(result)
			switch spare := free[size]; {
			case len(spare) > 0:
				result.place, free[size] = spare[len(spare)-1], spare[:len(spare)-1]
			case result.shape == full:
				result.place = place{large, a.spaces[large].Take(size)}
			default:
				a.keep(result)
			}
			result.placed = true
		}
		release(false)
		calls[i] = a.call(n)
	}
	return calls
}

func (a *assembler) call(n node) call {
	if n.chain != nil {
		return a.chainCall(n)
	}
	c := call{fused: n.fused, shape: n.shape, ahead: n.values[0].place}
	layouts := make([]simd.Layout, len(n.values))
	dense := n.shape == full && (n.mapped || n.copies())
	for i, v := range n.values {
		c.places[i], layouts[i] = v.place, n.layout(v)
		dense = dense && v.Row == v.Col*a.cols
	}
	if n.shape == single {
		layouts[0].Col = 1
	}
	if dense {
		c.shape = flat
	}
	if n.copies() {
		c.Call = *a.Copy(layouts[0], layouts[1])
	} else {
		c.Call = *simd.Bind(n.routine, layouts[:min(len(layouts), len(c.Strides.Row))]...)
	}
	return c
}
