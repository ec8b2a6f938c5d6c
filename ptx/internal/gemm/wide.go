package gemm

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A wide is the core that puts F32 through the tensor cores, 16×8×8 at a time. A warp has rows ×
// columns sums. With sums of F32 it rounds the factors to TF32. With sums of F64 it is exact where
// the FMA core rounds.
//
// Lane 4g+t supplies line g of eight, at two positions in depth. Which lines and positions those are
// is our choice, made so that reads are vectors and meet no bank twice.
type wide struct {
	sum           asm.Type
	rows, columns int
}

const octet = 8

func (c wide) String() string                { return fmt.Sprintf("mma_%s_%dx%d", c.sum, c.rows, c.columns) }
func (c wide) threads(rows, columns int) int { return 32 * rows * columns / (c.rows * c.columns) }
func (wide) padding() int                    { return 4 }
func (wide) lag() int                        { return 0 }

func (wide) layout(v *igemm.View, lines, step int) layout {
	return newLayout(backend.F32, lines, step, deep(v) && v.Run(depth) >= quad, false)
}

type wideSums struct {
	wide
	k         *kernel
	top, left asm.Value
	first     asm.Value // the lane's first position in a step
	depth     int
	sums      []asm.Value
}

func (c wide) start(k *kernel, t *tiled, thread, slice asm.Value) sums {
	warp, across := k.Div(thread, 32), t.columns/c.columns
	return &wideSums{
		wide: c, k: k, top: k.Mul(k.Div(warp, across), c.rows), left: k.Mul(k.Rem(warp, across), c.columns),
		first: k.MulAdd(slice, t.step/t.slices, k.Mul(k.Rem(thread, 4), 2)), depth: t.step / t.slices,
		sums: k.Zeros(c.sum, c.rows*c.columns/32),
	}
}

// line returns line g of the warp's octet i, as a part that is the same for all i and a fixed part.
func (s *wideSums) line(l layout, first, g asm.Value, i int) (asm.Value, int) {
	k := s.k
	if l.deep {
		return k.Add(first, k.MulAdd(k.Rem(g, 4), 2, k.Div(g, 4))), i * octet
	}
	return k.MulAdd(g, quad, first), i/quad*quad*octet + i%quad
}

// read returns the lane's two values of each octet of some lines, at position first+z.
func (s *wideSums) read(l layout, first asm.Value, lines, z int) [][2]asm.Value {
	k := s.k
	values := make([][2]asm.Value, lines/octet)
	for i := range values {
		line, plus := s.line(l, first, k.Div(k.Lane(), 4), i)
		if l.deep {
			values[i] = [2]asm.Value(k.LoadVector(asm.F32, 2, l.at(k, line, s.first, plus, z)))
			continue
		}
		for j := 0; j < 2 && i%quad == 0; j++ {
			for n, v := range k.LoadVector(asm.F32, quad, l.at(k, s.first, line, z+j, plus)) {
				values[i+n][j] = v
			}
		}
	}
	return values
}

func (s *wideSums) factors(values ...asm.Value) []asm.Value {
	for i, v := range values {
		if s.sum == asm.F64 {
			values[i] = s.k.Convert(asm.F64, v)
		} else {
			values[i] = s.k.Op(asm.U32, "cvt.rna.tf32.f32", v)
		}
	}
	return values
}

func (s *wideSums) multiply(a, b layout, meanwhile func()) {
	op := "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
	if s.sum == asm.F64 {
		op = "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
	}
	for z := 0; z < s.depth; z += octet {
		x, y := s.read(a, s.top, s.rows, z), s.read(b, s.left, s.columns, z)
		if z == 0 {
			meanwhile()
		}
		for i := 0; i < len(x); i += 2 {
			for j := range y {
				c := s.sums[(i/2*len(y)+j)*4:][:4]
				s.k.Emit(op, c, s.factors(x[i][0], x[i+1][0], x[i][1], x[i+1][1]), s.factors(y[j][0], y[j][1]), c)
			}
		}
	}
}

func (s *wideSums) finish(a, b layout) (pieces []piece) {
	k, across := s.k, s.columns/octet
	for n, sum := range s.sums {
		p := piece{sums: []asm.Value{k.Convert(asm.F32, sum)}}
		p.row, p.down = s.line(a, s.top, k.Div(k.Lane(), 4), n/4/across*2+n/2%2)
		p.column, p.right = s.line(b, s.left, k.MulAdd(k.Rem(k.Lane(), 4), 2, asm.Int(asm.U32, n%2)), n/4%across)
		pieces = append(pieces, p)
	}
	return pieces
}
