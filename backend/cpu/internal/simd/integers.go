package simd

import (
	"math"
	"unsafe"

	"github.com/weft-ml/weft/backend"
)

// Integers are the routines that multiply rows by a quantised weight of one format, with integer dot products.
//
// Each group of a row is rounded to signed bytes, which three words follow:
//
//	bytes...   step (F32)   -Offset·Σ bytes (I32)   -step·Σ bytes (F32)
//
// For many rows, a band's weights are unpacked to a panel. A group of it is lines of 64 bytes, with a word for each of the band's rows:
//
//	four weights as bytes, Group/4 times   scale (F32)   minimum (F32)
//
// A result is summed group by group, the same way in Dots and in each tile, so it does not depend on the other rows.
type Integers struct {
	Bands  int // that a tile takes
	Offset int // what a weight's byte exceeds its level by

	Round  func(dst, x unsafe.Pointer, groups int, offset *float32)
	Unpack func(panel, w unsafe.Pointer, blocks int, ahead uintptr, pace int) // fetches as a tile does
	Dots   func(y, x, w unsafe.Pointer, blocks, bands int)                    // adds to y the products of one row and some whole bands
	Tiles  []IntegerTile                                                      // for one row, two, and so on

	// Dequantize writes the weights of some groups of a band in a panel as F32: a row of dst for each term.
	Dequantize func(dst, panel unsafe.Pointer, dstRow, groups int, offset *float32)
}

// An IntegerTile sets y to from plus the products of some rows and a panel whose bands are the given bytes apart. With
// every four terms it fetches the line at ahead, which it moves on by pace.
type IntegerTile func(y, from, x, panel unsafe.Pointer, yRow, fromRow, xRow, band, groups int, ahead uintptr, pace int)

// A FloatRow adds to y the products of one row of F32 and some blocks of [Set.FloatRowBands] bands, which are the given bytes apart.
// It gives the bits of a [Tile] on the dequantised weights.
type FloatRow func(y, x, w unsafe.Pointer, band, blocks int)

// ByteTiles are the routines of a [backend.IntegerMatMul], for one row, two, and so on. There are none without assembly.
type ByteTiles struct {
	Bands        int        // that a wide one takes
	Narrow, Wide []ByteTile // A narrow one takes one band.
}

// A ByteTile sets c to the products of some rows of a, of four bytes for each of quads, and the bands of b, which are the given
// bytes apart. It fetches as an [IntegerTile] does.
type ByteTile func(c, a, b unsafe.Pointer, cRow, aRow, band, quads int, ahead uintptr, pace int)

// RoundedBytes returns the size of a rounded group of a row.
func RoundedBytes(f backend.Format) int { return f.Group + 12 }

// PanelBytes returns the size of a group of one band in a panel.
func PanelBytes(f backend.Format) int { return (f.Group/4 + 2) * Line }

// IntegersOf returns the routines for a format. Those that are portable have no Dots, and a panel of their own kind.
func (s *Set) IntegersOf(f backend.Format) Integers {
	if routines, ok := s.Integers[f]; ok {
		return routines
	}
	p := portableIntegers{f}
	return Integers{Bands: 1, Round: p.round, Unpack: p.unpack, Tiles: []IntegerTile{p.tile}, Dequantize: p.dequantize}
}

// portableIntegers work on any format. Their panel has the bytes of a row together, and they count from the lowest level.
type portableIntegers struct{ backend.Format }

func (f portableIntegers) lowest() int {
	if f.Tabled() {
		return math.MinInt8
	}
	return -f.Zero
}

func (f portableIntegers) round(dst, x unsafe.Pointer, groups int, _ *float32) {
	for g := range groups {
		values, bytes := slice[float32](x, 4*g*f.Group, f.Group), unsafe.Add(dst, g*RoundedBytes(f.Format))
		most, sum := float32(127*0x1p-126), float32(0)
		for _, v := range values {
			most = max(most, v, -v)
		}
		step := most / 127
		for i, v := range values {
			whole := float32(math.RoundToEven(float64(v / step)))
			*At[int8](bytes, i), sum = int8(whole), sum-whole
		}
		*At[float32](bytes, f.Group), *At[float32](bytes, f.Group+8) = step+0*sum, step*sum
		*At[int32](bytes, f.Group+4) = int32(-float32(f.lowest()) * sum)
	}
}

func (f portableIntegers) unpack(panel, w unsafe.Pointer, blocks int, _ uintptr, _ int) {
	var room [128]uint32
	block, size, lowest := append(room[:0], make([]uint32, f.Words())...), PanelBytes(f.Format), f.lowest()
	var bytes [256]uint8 // of each code
	for code := range 1 << f.Bits {
		bytes[code] = uint8(f.Level(uint32(code)) - lowest)
	}
	for b := range blocks {
		for lane := range backend.Band {
			for i := range block {
				block[i] = *At[uint32](w, (b*len(block)+i)*Line+4*lane)
			}
			for g := range f.Groups() {
				group := unsafe.Add(panel, (b*f.Groups()+g)*size)
				*At[float32](group, size-2*Line+4*lane), *At[float32](group, size-Line+4*lane) = f.Scales(block, g)
				row := slice[uint8](group, lane*f.Group, f.Group)
				for i := 0; i < f.Group; i += 4 {
					var codes uint32
					for p := range f.Codes().Planes {
						word, shift := p.Locate(g*f.Group + i)
						codes |= block[word] >> shift & (p.Mask() * 0x01010101) << p.Low
					}
					row[i], row[i+1], row[i+2], row[i+3] = bytes[uint8(codes)], bytes[uint8(codes>>8)], bytes[uint8(codes>>16)], bytes[codes>>24]
				}
			}
		}
	}
}

func (f portableIntegers) tile(y, from, x, panel unsafe.Pointer, _, _, _, _, groups int, _ uintptr, _ int) {
	*At[[backend.Band]float32](y, 0) = *At[[backend.Band]float32](from, 0)
	size := PanelBytes(f.Format)
	for g := range groups {
		x, panel := unsafe.Add(x, g*RoundedBytes(f.Format)), unsafe.Add(panel, g*size)
		bytes := slice[int8](x, 0, f.Group)
		for lane := range backend.Band {
			dot := *At[int32](x, f.Group+4)
			for i, w := range slice[uint8](panel, lane*f.Group, f.Group) {
				dot += int32(w) * int32(bytes[i])
			}
			scale, minimum := *At[float32](panel, size-2*Line+4*lane), *At[float32](panel, size-Line+4*lane)
			*At[float32](y, 4*lane) += float32(dot)*scale**At[float32](x, f.Group) + minimum**At[float32](x, f.Group+8)
		}
	}
}

func (f portableIntegers) dequantize(dst, panel unsafe.Pointer, dstRow, groups int, _ *float32) {
	size, lowest := PanelBytes(f.Format), f.lowest()
	for g := range groups {
		for lane := range backend.Band {
			scale, minimum := *At[float32](panel, (g+1)*size-2*Line+4*lane), *At[float32](panel, (g+1)*size-Line+4*lane)
			for i, w := range slice[uint8](panel, g*size+lane*f.Group, f.Group) {
				*At[float32](dst, (g*f.Group+i)*dstRow+4*lane) = float32(scale*float32(int(w)+lowest)) - minimum
			}
		}
	}
}
