package body

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Place is where an operand has its element for one point.
type Place struct {
	asm.Address
	Valid asm.Value // whether there is such an element
	Align int       // a power of two that divides the address's Base
}

// A Vector is one access to adjacent elements.
type Vector struct {
	Place
	Points []int // a point that has its element at each position
}

// Places returns an operand's Place at each point. The index, an instruction that has been computed
// or else negative, gives the position on the operand's indexed axis. A written element is valid
// only if the whole point is.
func (b *Batch) Places(operand, index int, written bool) []Place {
	p, k := b.p, b.p.k
	o, strides := p.loop.Args[operand], p.stridesOf(operand)
	size := o.DType.Size()
	places := make([]Place, len(b.Points))
	for j, point := range b.Points {
		var valid asm.Value
		offset, fixed, factors := asm.Int(p.Index, 0), 0, o.Offset|o.IndexStride|VectorBytes/size
		for a, c := range point {
			if written || o.Strides[a] != 0 {
				valid = k.Both(valid, c.Valid)
			}
			if c.Base.Present() {
				offset = k.MulAdd(c.Base, strides[a], offset)
				factors |= max(c.Multiple, 1) * o.Strides[a]
			}
		}
		for a, c := range point {
			if o.Strides[a] == 1 {
				fixed += c.Plus
				continue
			}
			offset = k.MulAdd(asm.Int(p.Index, c.Plus), strides[a], offset)
			factors |= c.Plus * o.Strides[a]
		}
		if index >= 0 {
			i := b.Value(index, j)
			valid = k.Both(valid, p.InRange(i, strides[len(point)+1]))
			offset = k.MulAdd(k.Convert(p.Index, i), strides[len(point)], offset)
		}
		if p.Index == asm.U32 {
			offset = offset.As(asm.S32)
		}
		address := asm.Global.At(k.Index(p.pointer(operand), offset, size)).Plus(fixed * size)
		places[j] = Place{address, valid, size * cmp.Or(b.Aligned[operand], factors&-factors)}
	}
	return places
}

// InRange returns whether 0 ≤ i < extent, for a signed i and an extent of the Index type.
func (p *Printer) InRange(i, extent asm.Value) asm.Value {
	t := p.Index
	if i.Type == asm.S64 {
		t = asm.U64
	}
	return p.k.Lt(p.k.Convert(t, i), p.k.Convert(t, extent))
}

func (b *Batch) places(i int) []Place {
	in, index := &b.p.loop.Body[i], -1
	if in.Op == backend.Gather {
		index = in.Args[0]
	}
	return b.Places(in.Index, index, in.Op == backend.Store)
}

// Vectors covers places of elements of the given size, each distinct one once, with accesses of at
// most limit bytes.
func Vectors(places []Place, size, limit int) []Vector {
	pointAt := make(map[Place]int, len(places))
	for j, place := range slices.Backward(places) {
		pointAt[place] = j
	}
	var vectors []Vector
	for _, place := range places {
		for bytes := min(place.Align, limit); bytes >= size; bytes /= 2 {
			v := Vector{Place: place}
			v.Offset &^= bytes - 1
			for at := v.Place; at.Offset < v.Offset+bytes; at.Offset += size {
				if j, ok := pointAt[at]; ok {
					v.Points = append(v.Points, j)
				}
			}
			if len(v.Points)*size == bytes {
				for _, j := range v.Points {
					delete(pointAt, places[j])
				}
				vectors = append(vectors, v)
				break
			}
		}
	}
	return vectors
}

// wordType returns the type of the registers that hold elements of type t as they are in memory.
func wordType(t backend.DType) asm.Type {
	if t.Size() < 4 {
		return asm.U32
	}
	return Type(t)
}

// transfer returns the type and number of the values that move n elements of type t.
func transfer(t backend.DType, n int) (asm.Type, int) {
	switch bytes := n * t.Size(); bytes {
	case 1:
		return asm.U8, 1
	case 2:
		return asm.U16, 1
	default:
		return wordType(t), bytes / wordType(t).Size()
	}
}

// Load gives a Load or Gather its result from places, which may be those of a copy of its operand.
func (b *Batch) Load(i int, places []Place) {
	if b.noted(askedLoad, i) {
		b.notePlaces(places...)
		b.values[i] = sketched
		return
	}
	k, t := b.p.k, b.p.loop.Body[i].Type
	word := wordType(t)
	loaded := make(map[Place]element, len(places))
	for _, v := range Vectors(places, t.Size(), VectorBytes) {
		var words []asm.Value
		moved, n := transfer(t, len(v.Points))
		k.When(v.Valid, func() { words = k.LoadVector(moved, n, v.Address) })
		for lane, j := range v.Points {
			at := lane * t.Size()
			e := element{k.Convert(word, words[at/word.Size()]), at % word.Size()}
			if t == backend.Bool {
				e = element{Value: k.Ne(k.And(e.Value, 0xff<<(8*e.byte)), 0)}
			}
			loaded[places[j]] = e
		}
	}
	b.values[i] = make([]element, len(places))
	for j, place := range places {
		b.values[i][j] = loaded[place]
	}
}

// prefetch asks the L2 cache for what the given Loads will read. It reads nothing, so it may come before the inputs are ready.
func (b *Batch) prefetch(loads []int) {
	if b.p.declare(loads); b.noted(askedPrefetch, loads...) {
		return
	}
	for _, i := range loads {
		for _, v := range Vectors(b.places(i), b.p.loop.Body[i].Type.Size(), VectorBytes) {
			b.p.k.When(v.Valid, func() { b.p.k.Emit("prefetch.global.L2", v.Address) })
		}
	}
}

// store prints Stores, point by point so that no result waits for those of later points.
func (b *Batch) store(instrs []int) {
	type access struct {
		Vector
		in *backend.Instr
	}
	var accesses []access
	for _, i := range instrs {
		in := &b.p.loop.Body[i]
		for _, v := range Vectors(b.places(i), in.Type.Size(), VectorBytes) {
			accesses = append(accesses, access{v, in})
		}
	}
	slices.SortStableFunc(accesses, func(x, y access) int { return slices.Max(x.Points) - slices.Max(y.Points) })
	for _, a := range accesses {
		b.Write(a.Vector, a.in.Args[0])
	}
}

// Write stores the results of instruction i at a vector's points.
func (b *Batch) Write(v Vector, i int) {
	if b.noted(askedWrite, append([]int{i}, v.Points...)...) {
		b.notePlaces(v.Place)
		return
	}
	k, t := b.p.k, b.p.loop.Body[i].Type
	elements := make([]element, len(v.Points))
	for lane, j := range v.Points {
		elements[lane] = b.at(i, j)
		if t == backend.Bool {
			elements[lane].Value = k.Select(elements[lane].Value, asm.Int(asm.U32, 1), 0)
		}
	}
	moved, n := transfer(t, len(elements))
	var words []asm.Value
	for part := range slices.Chunk(elements, len(elements)/n) {
		words = append(words, b.p.pack(part, t.Size()))
	}
	if moved == asm.U16 {
		words[0] = k.Convert(moved, words[0])
	}
	k.When(v.Valid, func() { k.Write("st."+string(v.Space), moved, v.Address, words...) })
}

// pack returns a word that begins with 1, 2 or 4 elements of the given size.
func (p *Printer) pack(elements []element, size int) asm.Value {
	first := elements[0]
	inPlace := true
	for lane, e := range elements {
		inPlace = inPlace && e == element{first.Value, lane * size}
	}
	switch {
	case inPlace:
		return first.Value
	case len(elements) == 1:
		return p.low(first)
	case len(elements) == 4:
		return p.pack([]element{{Value: p.pack(elements[:2], 1)}, {Value: p.pack(elements[2:], 1)}}, 2)
	}
	selector := 0 // a hex digit for each byte, of which 4 to 7 are those of the second word
	for i := range size {
		selector |= (first.byte+i)<<(4*i) | (4+elements[1].byte+i)<<(4*(size+i))
	}
	return p.k.Op(asm.U32, "prmt.b32", first.Value, elements[1].Value, selector)
}

// low returns a word that begins with e.
func (p *Printer) low(e element) asm.Value { return p.k.Shr(e.Value, 8*e.byte) }
