package body

import (
	"slices"

	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Box numbers the vectors in some axes, of which the last is the one that they lie along.
type Box struct {
	Count asm.Value // of vectors

	k        *asm.Kernel
	width    int
	divisors []asm.Divisor // the sizes of all axes but the first, in vectors
}

// Box returns the numbering of vectors of the given width, which divides the last size.
func (p *Printer) Box(sizes []int, width int) *Box {
	k := p.k
	b, count := &Box{k: k, width: width}, 1
	for a, size := range sizes {
		if a == len(sizes)-1 {
			size /= width
		}
		if a > 0 {
			b.divisors = append(b.divisors, k.Divisor(p.Index, size))
		}
		count *= size
	}
	b.Count = p.Size(count)
	return b
}

// Vector returns the points of vector number i + plus, which need not exist.
func (b *Box) Vector(i asm.Value, plus int) []Point {
	k, last := b.k, len(b.divisors)
	first := make(Point, last+1)
	first[0] = Coord{Base: i, Plus: plus}
	if last > 0 {
		first = b.Point(k.Add(i, plus))
	}
	first[0].Valid = k.Lt(k.Add(i, plus), b.Count)
	c := &first[last]
	c.Base, c.Plus, c.Multiple = k.Mul(c.Base, b.width), c.Plus*b.width, b.width
	return Spread([]Point{first}, last, b.width)
}

// Vectors returns the points of count vectors, from number first on and the given stride apart.
func (b *Box) Vectors(first asm.Value, count, stride int) (points []Point) {
	for i := range count {
		points = append(points, b.Vector(first, i*stride)...)
	}
	return points
}

// Point takes the number of a vector apart.
func (b *Box) Point(i asm.Value) Point {
	point := make(Point, len(b.divisors)+1)
	for a, d := range slices.Backward(b.divisors) {
		i, point[a+1].Base = b.k.DivMod(i, d)
	}
	point[0].Base = i
	return point
}

// Spread follows each point with its next neighbours along an axis, up to width in all.
func Spread(points []Point, axis, width int) []Point {
	var all []Point
	for _, point := range points {
		for lane := range width {
			next := slices.Clone(point)
			next[axis].Plus += lane
			all = append(all, next)
		}
	}
	return all
}

// Cross returns every point that has the coordinates of one of first and then of one of second,
// with first changing fastest.
func Cross(first, second []Point) []Point {
	var all []Point
	for _, tail := range second {
		for _, head := range first {
			all = append(all, slices.Concat(head, tail))
		}
	}
	return all
}

// Number returns block·perBlock + within, as the Index type.
func (p *Printer) Number(block asm.Value, perBlock int, within asm.Value) asm.Value {
	return p.k.MulAdd(p.k.Convert(p.Index, block), perBlock, p.k.Convert(p.Index, within))
}
