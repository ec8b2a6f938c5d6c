package simd

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

func (s *Set) addPortable() {
	s.VectorBytes, s.TileVectors = 32, 2
	addPortableFloats[float32](s, backend.F32)
	addPortableFloats[float64](s, backend.F64)
	s.Dots[backend.F16] = dots(func(h uint16) float32 { return float32(scalar.ToFloat(backend.F16, uint64(h))) })
	s.Dots[backend.BF16] = dots(func(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) })
}

func addPortableFloats[T float](s *Set, t backend.DType) {
	for rows := 1; rows <= TileRows; rows++ {
		for vectors := 1; vectors <= s.TileVectors; vectors++ {
			s.Tiles[t][rows][vectors] = tile[T](rows, vectors*s.VectorBytes/t.Size())
		}
	}
	s.Dots[t] = dots(func(x T) T { return x })
	s.GatherRows[t], s.ScatterRows[t] = gatherRows[T], scatterRows[T]
	s.Stencils[t] = stencil[T]
}

func slice[T any](p unsafe.Pointer, bytes, n int) []T { return unsafe.Slice(At[T](p, bytes), n) }

// tile works on two rows by four columns at a time, which scalar registers can hold.
func tile[T float](rows, columns int) Tile {
	size := int(unsafe.Sizeof(T(0)))
	return func(c, a, b unsafe.Pointer, s *Steps, k, count, add int, _ uintptr, _, runs, lines int) {
		k += runs * lines
		for t := range count {
			for i := 0; i < rows; i += 2 {
				below := min(i+1, rows-1)
				upper, lower := unsafe.Add(a, t*s.NextA+i*s.ARow), unsafe.Add(a, t*s.NextA+below*s.ARow)
				for j := 0; j < columns; j += 4 {
					sums := twoByFour[T](upper, lower, unsafe.Add(b, t*s.NextB+j*size), s.ACol, s.BRow, k)
					for r := i; r <= below; r++ {
						row := At[[4]T](c, t*s.NextC+r*s.CRow+j*size)
						for q, sum := range sums[r-i] {
							if add != 0 {
								sum += row[q]
							}
							row[q] = sum
						}
					}
				}
			}
		}
	}
}

func twoByFour[T float](upper, lower, b unsafe.Pointer, aCol, bRow, k int) [2][4]T {
	var u0, u1, u2, u3, l0, l1, l2, l3 T
	for p := range k {
		u, l, row := *At[T](upper, p*aCol), *At[T](lower, p*aCol), At[[4]T](b, p*bRow)
		u0, u1, u2, u3 = u0+u*row[0], u1+u*row[1], u2+u*row[2], u3+u*row[3]
		l0, l1, l2, l3 = l0+l*row[0], l1+l*row[1], l2+l*row[2], l3+l*row[3]
	}
	return [2][4]T{{u0, u1, u2, u3}, {l0, l1, l2, l3}}
}

func dots[S any, T float](widen func(S) T) Dots {
	return func(dst, x, w unsafe.Pointer, wRow, rows, k int) {
		for r := range rows {
			var sums [4]T
			row := slice[S](w, r*wRow, k)
			for i, term := range slice[T](x, 0, k) {
				sums[i&3] += term * widen(row[i])
			}
			slice[T](dst, 0, rows)[r] = (sums[0] + sums[1]) + (sums[2] + sums[3])
		}
	}
}

func gatherRows[T float](dst, src unsafe.Pointer, offsets *int, weights unsafe.Pointer, count, n int) {
	sums := slice[T](dst, 0, n)
	clear(sums)
	for i, offset := range unsafe.Slice(offsets, count) {
		addScaled(sums, slice[T](weights, 0, count)[i], slice[T](src, offset, n))
	}
}

func scatterRows[T float](dst, src unsafe.Pointer, offsets *int, weights unsafe.Pointer, count, n int) {
	for i, offset := range unsafe.Slice(offsets, count) {
		addScaled(slice[T](dst, offset, n), slice[T](weights, 0, count)[i], slice[T](src, 0, n))
	}
}

func stencil[T float](dst, x, w unsafe.Pointer, s *Taps, rows, cols, count, n int) {
	for i := range count {
		sums := slice[T](dst, i*s.NextDst, n)
		clear(sums)
		for tap := range rows * cols {
			r, c := tap/cols, tap%cols
			weights := slice[T](w, r*s.WRow+c*s.WCol, n)
			for j, term := range slice[T](x, i*s.NextX+r*s.XRow+c*s.XCol, n) {
				sums[j] += weights[j] * term
			}
		}
	}
}

func addScaled[T float](dst []T, weight T, src []T) {
	for i, x := range src {
		dst[i] += weight * x
	}
}

// portableReductions makes the reductions of each type in which arithmetic is done.
var portableReductions = map[backend.DType]func(op backend.Op, down bool) Map{
	backend.F32: reduction[float32], backend.F64: reduction[float64],
	backend.I32: reduction[int32], backend.U32: reduction[uint32], backend.I64: reduction[int64],
}

func reduction[T scalar.Number](op backend.Op, down bool) Map {
	size, terms := int(unsafe.Sizeof(T(0))), terms[T]{combine: scalar.Operators[T]().Binary[op.Combiner()]}
	if op == backend.Mul {
		terms.combine, terms.products = scalar.Operators[T]().Binary[backend.Add], true
	}
	return func(dst, a, b, _ unsafe.Pointer, s *Strides, rows, n int, _ uintptr) {
		apart, along := [3]int{s.Row[0], s.Row[1], s.Row[2]}, [2]int{size, size}
		if down {
			apart, along, rows, n = [3]int{size, size, size}, [2]int{s.Row[1], s.Row[2]}, n, rows
		}
		for i := range rows {
			*At[T](dst, i*apart[0]) = terms.fold(unsafe.Add(a, i*apart[1]), b, i*apart[2], along, n)
		}
	}
}

// terms are the elements of a, or their products with those of b.
type terms[T scalar.Number] struct {
	combine  func(T, T) T
	products bool
}

// fold combines n terms by halves, so that the error of a sum hardly grows with n. Those of b start
// at the given offset.
func (t terms[T]) fold(a, b unsafe.Pointer, offset int, strides [2]int, n int) (total T) {
	if half := n / 2; half > 32 {
		return t.combine(t.fold(a, b, offset, strides, half), t.fold(unsafe.Add(a, half*strides[0]), b, offset+half*strides[1], strides, n-half))
	}
	for i := range n {
		term := *At[T](a, i*strides[0])
		if t.products {
			term *= *At[T](b, offset+i*strides[1])
		}
		if i > 0 {
			term = t.combine(total, term)
		}
		total = term
	}
	return total
}
