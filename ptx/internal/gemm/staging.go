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
	dtype          backend.DType
	layers, height int // the slices, and the rows of each
}

// staging returns that for p. It holds F32, unless all that is left to do is to round the sums.
func (t *tiled) staging(p *problem) staging {
	d := staging{t, backend.F32, t.slices, t.rows}
	if _, single := t.core.(fma); !single && p.fused == nil && t.slices == 1 && t.parts == 1 {
		d.dtype = p.C.DType // the other cores give halves in pairs
	}
	return d
}

// pitch returns the bytes from one row to the next.
func (d staging) pitch() int { return (d.columns + d.core.padding()) * d.dtype.Size() }

func (d staging) bytes() int { return d.layers * d.height * d.pitch() }

func (d staging) at(k *kernel, shared, row, column asm.Value) asm.Address {
	return asm.Shared.At(k.MulAdd(row, d.pitch(), k.MulAdd(column, d.dtype.Size(), shared)))
}

func (d staging) deposit(k *kernel, shared, slice asm.Value, pieces []piece) {
	k.Barrier() // the stages have been read
	for _, p := range pieces {
		at := d.at(k, shared, k.MulAdd(slice, d.height, p.row), p.column)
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
	width := min(asm.ChunkBytes/stored.Size(), asm.CeilPow2(asm.CeilDiv(d.height*d.columns, d.threads())))
	if r.p.vector(width) == 1 {
		width = 1
	}
	batch := 4
	if r.tail != nil {
		batch = min(batch, 16/width) // a tail's code may be long
	}
	d.each(k, shared, width, batch, func(strips []strip) {
		for i, s := range strips {
			first := start(s.row)
			strips[i].matrix, strips[i].row, strips[i].column = first.matrix, first.row, k.Add(first.column, s.column)
		}
		r.write(strips...)
	})
}

// each shares out strips of the given width among the threads, and has each use up to batch of them at a time.
func (d staging) each(k *kernel, shared asm.Value, width, batch int, use func([]strip)) {
	perRow := d.columns / width
	perPass := d.threads() / perRow // rows
	batch = min(batch, asm.CeilDiv(d.height, perPass))
	column := k.Mul(k.Rem(k.Thread(), perRow), width)
	k.For(k.Div(k.Thread(), perRow), d.height, batch*perPass, func(row asm.Value) {
		strips := make([]strip, batch)
		for i := range strips {
			s := strip{row: k.Add(row, i*perPass), column: column}
			if i > 0 && d.height%(batch*perPass) != 0 {
				s.valid = k.Lt(s.row, d.height)
			}
			s.sums = d.gather(k, d.at(k, shared, row, column).Plus(i*perPass*d.pitch()), width, s.valid)
			strips[i] = s
		}
		use(strips)
	})
}

// gather adds a strip over the slices.
func (d staging) gather(k *kernel, first asm.Address, width int, valid asm.Value) (sums []asm.Value) {
	n := min(width, asm.ChunkBytes/d.dtype.Size())
	for slice := range d.layers {
		var values []asm.Value
		for j := 0; j < width; j += n {
			at := first.Plus(slice*d.height*d.pitch() + j*d.dtype.Size())
			values = append(values, k.unpack(d.dtype, n, k.loadWords(d.dtype, n, at, valid))...)
		}
		for j := range sums {
			values[j] = k.Add(sums[j], values[j])
		}
		sums = values
	}
	return sums
}
