package gemm

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A staging is where a tile's sums leave the core: shared memory, as [slice][row][column]. Slices are
// added up there. It also lets every core share one short epilogue, in which a warp writes whole rows.
type staging struct {
	*tiled
	dtype backend.DType
}

// staging returns that for p. It holds F32, unless all that is left to do is to round the sums.
func (t *tiled) staging(p *problem) staging {
	d := staging{t, backend.F32}
	if _, single := t.core.(fma); !single && p.fused == nil && t.slices == 1 && t.parts == 1 {
		d.dtype = p.C.DType // the other cores give halves in pairs
	}
	return d
}

// pitch returns the bytes from one row to the next.
func (d staging) pitch() int { return (d.columns + d.core.padding()) * d.dtype.Size() }

func (d staging) bytes() int { return d.slices * d.rows * d.pitch() }

func (d staging) at(k *kernel, shared, row, column asm.Value) asm.Address {
	return asm.Shared.At(k.MulAdd(row, d.pitch(), k.MulAdd(column, d.dtype.Size(), shared)))
}

func (d staging) deposit(k *kernel, shared, slice asm.Value, pieces []piece) {
	k.Barrier() // the stages have been read
	for _, p := range pieces {
		at := d.at(k, shared, k.MulAdd(slice, d.rows, p.row), p.column)
		body.Store(k.Kernel, d.dtype, at.Plus(p.down*d.pitch()+p.right*d.dtype.Size()), p.sums...)
	}
	k.Barrier()
}

// collect writes the rows, given where each starts.
func (d staging) collect(k *kernel, shared asm.Value, r *result, start func(row asm.Value) strip) {
	// Strips fill a vector of the result, unless that would leave threads with nothing to do.
	stored := r.p.C.DType
	if r.tail != nil { // which mostly rounds to the type of the factors
		stored = r.p.A.DType
	}
	width := min(asm.ChunkBytes/stored.Size(), d.rows*d.columns/d.threads())
	if r.p.vector(width) == 1 {
		width = 1
	}
	perRow := d.columns / width
	perPass := d.threads() / perRow // rows
	batch := min(d.rows/perPass, 4)
	if r.tail != nil {
		batch = min(batch, 16/width) // a tail's code may be long
	}

	column := k.Mul(k.Rem(k.Thread(), perRow), width)
	k.For(k.Div(k.Thread(), perRow), d.rows, batch*perPass, func(row asm.Value) {
		strips := make([]strip, batch)
		for i := range strips {
			s := start(k.Add(row, i*perPass))
			s.column, s.sums = k.Add(s.column, column), d.gather(k, d.at(k, shared, row, column).Plus(i*perPass*d.pitch()), width)
			strips[i] = s
		}
		r.write(strips...)
	})
}

// gather adds a strip over the slices.
func (d staging) gather(k *kernel, first asm.Address, width int) (sums []asm.Value) {
	n := min(width, asm.ChunkBytes/d.dtype.Size())
	for slice := range d.slices {
		var values []asm.Value
		for j := 0; j < width; j += n {
			at := first.Plus(slice*d.rows*d.pitch() + j*d.dtype.Size())
			values = append(values, k.unpack(d.dtype, n, k.loadWords(d.dtype, n, at, asm.Value{}))...)
		}
		for j := range sums {
			values[j] = k.Add(sums[j], values[j])
		}
		sums = values
	}
	return sums
}
