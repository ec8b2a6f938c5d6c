package cuda

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// A fakeDescriptor is any object of cuBLASLt's: its attributes, by their numbers in the header.
type fakeDescriptor struct{ attributes [9]int }

const (
	attrTransA, attrTransB, attrEpilogue, attrBias       = 3, 4, 7, 8
	attrType, attrRows, attrColumns, attrLead, attrBatch = 0, 2, 3, 4, 5
	attrBatchStride                                      = 6
)

func setAttribute(f *fake, a []uintptr) uintptr {
	value := int(*at[uint32](a[2]))
	if a[3] == 8 {
		value = *at[int](a[2])
	}
	find[fakeDescriptor](f, a[0]).attributes[a[1]] = value
	return 0
}

// A fakeMatrix is a batch of column-major matrices.
type fakeMatrix struct {
	fakeDescriptor
	address    uintptr
	transposed bool
}

func (m fakeMatrix) element(batch, row, column int) (backend.DType, uintptr) {
	if m.transposed {
		row, column = column, row
	}
	for t, code := range vendorTypes {
		if a := m.attributes; int(code) == a[attrType] {
			return t, m.address + uintptr((batch*a[attrBatchStride]+column*a[attrLead]+row)*t.Size())
		}
	}
	panic("no such type")
}

func (f *fake) element(m fakeMatrix, batch, row, column int) float64 {
	t, address := m.element(batch, row, column)
	bytes := make([]byte, t.Size())
	f.access(f.memory.Read, address, bytes)
	return scalar.ToFloat(t, scalar.Load(t, bytes))
}

func fakeMatMul(f *fake, a []uintptr) uintptr {
	op := find[fakeDescriptor](f, a[1]).attributes
	matrix := func(i, transposed int) fakeMatrix {
		return fakeMatrix{*find[fakeDescriptor](f, a[i+1]), a[i], transposed == 1}
	}
	x, y, c, d := matrix(3, op[attrTransA]), matrix(5, op[attrTransB]), matrix(8, 0), matrix(10, 0)
	bias := fakeMatrix{d.fakeDescriptor, uintptr(op[attrBias]), false}
	rows, depth, add := d.attributes[attrRows], x.attributes[attrColumns-op[attrTransA]], *at[uint64](a[7]) != 0
	return f.enqueue(func() {
		for batch := range max(d.attributes[attrBatch], 1) {
			for i := range rows * d.attributes[attrColumns] {
				row, column, sum := i%rows, i/rows, 0.0
				for z := range depth {
					sum += f.element(x, batch, row, z) * f.element(y, batch, z, column)
				}
				if add {
					sum += f.element(c, batch, row, column)
				}
				if op[attrEpilogue] != 0 {
					sum += f.element(bias, 0, row, 0)
				}
				t, address := d.element(batch, row, column)
				bytes := make([]byte, t.Size())
				scalar.Store(t, bytes, scalar.FromFloat(t, sum))
				f.access(f.memory.Write, address, bytes)
			}
		}
	})
}

var fakeBLAS = map[string]fakeCall{
	"cublasLtCreate":                       construct[fakeDescriptor],
	"cublasLtMatmulDescCreate":             construct[fakeDescriptor],
	"cublasLtMatmulPreferenceCreate":       construct[fakeDescriptor],
	"cublasLtDestroy":                      destroy[fakeDescriptor],
	"cublasLtMatmulDescDestroy":            destroy[fakeDescriptor],
	"cublasLtMatrixLayoutDestroy":          destroy[fakeDescriptor],
	"cublasLtMatmulPreferenceDestroy":      destroy[fakeDescriptor],
	"cublasLtMatmulDescSetAttribute":       setAttribute,
	"cublasLtMatrixLayoutSetAttribute":     setAttribute,
	"cublasLtMatmulPreferenceSetAttribute": setAttribute,
	"cublasLtMatmul":                       fakeMatMul,
	"cublasLtMatrixLayoutCreate": func(f *fake, a []uintptr) uintptr {
		if a[4] < a[2] {
			f.t.Errorf("a leading dimension of %d for %d rows", a[4], a[2])
		}
		return f.create(a[0], &fakeDescriptor{[9]int{attrType: int(a[1]), attrRows: int(a[2]), attrColumns: int(a[3]), attrLead: int(a[4])}})
	},
	"cublasLtMatmulAlgoGetHeuristic": func(_ *fake, a []uintptr) uintptr {
		return give(a[8], cu.Algorithm{Workspace: 256}) + give[int32](a[9], 1)
	},
}
