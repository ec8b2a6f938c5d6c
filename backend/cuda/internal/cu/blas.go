package cu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"
)

var (
	blasProcs procList

	blasCreate        = blasProcs.need("cublasLtCreate", 1)
	blasDestroy       = blasProcs.need("cublasLtDestroy", 1)
	descCreate        = blasProcs.need("cublasLtMatmulDescCreate", 3)
	descSet           = blasProcs.need("cublasLtMatmulDescSetAttribute", 4)
	descDestroy       = blasProcs.need("cublasLtMatmulDescDestroy", 1)
	layoutCreate      = blasProcs.need("cublasLtMatrixLayoutCreate", 5)
	layoutSet         = blasProcs.need("cublasLtMatrixLayoutSetAttribute", 4)
	layoutDestroy     = blasProcs.need("cublasLtMatrixLayoutDestroy", 1)
	preferenceCreate  = blasProcs.need("cublasLtMatmulPreferenceCreate", 1)
	preferenceSet     = blasProcs.need("cublasLtMatmulPreferenceSetAttribute", 4)
	preferenceDestroy = blasProcs.need("cublasLtMatmulPreferenceDestroy", 1)
	heuristic         = blasProcs.need("cublasLtMatmulAlgoGetHeuristic", 10)
	matmul            = blasProcs.need("cublasLtMatmul", 16)
)

// BLAS is cuBLASLt, for the context that was current when it was made.
type BLAS struct {
	table  table
	handle uintptr
}

// NewBLAS initialises the cuBLASLt in lib.
func NewBLAS(lib Library) (*BLAS, error) {
	t, err := blasProcs.resolve(lib)
	if err != nil {
		return nil, fmt.Errorf("cuBLASLt is of no use, since %w", err)
	}
	b := &BLAS{table: t}
	if err := b.call(blasCreate, uintptr(unsafe.Pointer(&b.handle))); err != nil {
		return nil, err
	}
	return b, nil
}

// Close releases b.
func (b *BLAS) Close() error { return b.call(blasDestroy, b.handle) }

//go:uintptrescapes
func (b *BLAS) call(p *proc, args ...uintptr) error {
	if status := uint32(b.table.invoke(p, args)); status != 0 {
		return fmt.Errorf("%s: cuBLAS status %d", p.symbol, status)
	}
	return nil
}

// set gives an attribute a value, whose type must have the size that the header states.
func set[T uint32 | uint64](b *BLAS, setter *proc, object, attribute uintptr, value T) error {
	return b.call(setter, object, attribute, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

// A DataType is the type of a Matrix's elements.
type DataType uint32

// A Matrix describes a batch of column-major matrices.
type Matrix struct {
	Type        DataType
	Transposed  bool // whether memory holds the transpose, which is allowed for A and B
	Lead        int  // elements from one stored column to the next
	BatchStride int  // elements
	Align       int  // a power of two that divides its address, in bytes
}

// A Problem is D = A·B + C + bias, with the parts that it asks for. A is M×K, B is K×N and
// the bias is a column of D's type.
type Problem struct {
	Batch, M, N, K int
	A, B, C, D     Matrix // C describes D again unless Add is set

	Add, Bias bool
	TF32      bool
}

// A MatMul is a Problem as cuBLASLt holds it. It is not safe for concurrent use.
type MatMul struct {
	blas    *BLAS
	problem Problem
	desc    uintptr
	layouts [4]uintptr

	one, beta [8]byte // in the type of the sums
}

// NewMatMul describes a problem to the library.
func (b *BLAS) NewMatMul(problem Problem) (*MatMul, error) {
	p := &MatMul{blas: b, problem: problem}
	if err := p.describe(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *MatMul) describe() error {
	b, q := p.blas, &p.problem
	compute, scale := uintptr(compute32), F32
	binary.LittleEndian.PutUint32(p.one[:], math.Float32bits(1))
	if q.A.Type == F64 {
		compute, scale = compute64, F64
		binary.LittleEndian.PutUint64(p.one[:], math.Float64bits(1))
	} else if q.A.Type == F32 && q.TF32 {
		compute = computeTF32
	}
	if q.Add {
		p.beta = p.one
	}
	if err := b.call(descCreate, uintptr(unsafe.Pointer(&p.desc)), compute, uintptr(scale)); err != nil {
		return err
	}
	var errs []error
	if q.Bias {
		errs = append(errs, set(b, descSet, p.desc, descEpilogue, uint32(epilogueBias)))
	}
	operation := map[bool]uint32{true: transposed}
	errs = append(errs,
		set(b, descSet, p.desc, descTransA, operation[q.A.Transposed]),
		set(b, descSet, p.desc, descTransB, operation[q.B.Transposed]),
		p.layout(0, q.A, q.M, q.K), p.layout(1, q.B, q.K, q.N), p.layout(2, q.C, q.M, q.N), p.layout(3, q.D, q.M, q.N))
	return errors.Join(errs...)
}

func (p *MatMul) layout(i int, m Matrix, rows, columns int) error {
	if m.Transposed {
		rows, columns = columns, rows
	}
	err := p.blas.call(layoutCreate, uintptr(unsafe.Pointer(&p.layouts[i])),
		uintptr(m.Type), uintptr(rows), uintptr(columns), uintptr(m.Lead))
	if err != nil || p.problem.Batch == 1 {
		return err
	}
	return errors.Join(set(p.blas, layoutSet, p.layouts[i], layoutBatch, uint32(p.problem.Batch)),
		set(p.blas, layoutSet, p.layouts[i], layoutBatchStride, uint64(m.BatchStride)))
}

// Algorithms returns up to n algorithms that need at most workspace bytes, the likeliest to be
// fast first. All keep their partial sums in the type of the sums.
func (p *MatMul) Algorithms(n, workspace int) (_ []Algorithm, err error) {
	b, q := p.blas, &p.problem
	reduction := uint32(reduceAnyhow) // the other schemes keep them in D's type
	if q.D.Type == F16 || q.D.Type == BF16 {
		reduction = reduceInComputeType
	}
	var preference uintptr
	if err := b.call(preferenceCreate, uintptr(unsafe.Pointer(&preference))); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, b.call(preferenceDestroy, preference)) }()
	err = errors.Join(
		set(b, preferenceSet, preference, preferWorkspace, uint64(workspace)),
		set(b, preferenceSet, preference, preferReduction, reduction),
		set(b, preferenceSet, preference, preferAlignA, uint32(q.A.Align)),
		set(b, preferenceSet, preference, preferAlignB, uint32(q.B.Align)),
		set(b, preferenceSet, preference, preferAlignC, uint32(q.C.Align)),
		set(b, preferenceSet, preference, preferAlignD, uint32(q.D.Align)))
	if err != nil {
		return nil, err
	}
	found, count := make([]Algorithm, n), int32(0)
	err = b.call(heuristic, b.handle, p.desc, p.layouts[0], p.layouts[1], p.layouts[2], p.layouts[3], preference,
		uintptr(n), uintptr(unsafe.Pointer(&found[0])), uintptr(unsafe.Pointer(&count)))
	return slices.DeleteFunc(found[:count], func(a Algorithm) bool { return a.state != 0 }), err
}

// Addresses says where the arrays of a Problem are. C is D again unless the problem adds it.
type Addresses struct{ A, B, C, D, Bias, Workspace Address }

// Run queues the matmul.
func (p *MatMul) Run(s Stream, algorithm *Algorithm, at Addresses) error {
	b := p.blas
	if p.problem.Bias {
		if err := set(b, descSet, p.desc, descBias, uint64(at.Bias)); err != nil {
			return err
		}
	}
	return b.call(matmul, b.handle, p.desc, uintptr(unsafe.Pointer(&p.one)), uintptr(at.A), p.layouts[0],
		uintptr(at.B), p.layouts[1], uintptr(unsafe.Pointer(&p.beta)), uintptr(at.C), p.layouts[2],
		uintptr(at.D), p.layouts[3], uintptr(unsafe.Pointer(&algorithm.algo)), uintptr(at.Workspace),
		algorithm.Workspace, uintptr(s))
}

// Close releases p. Work that it queued does not need it.
func (p *MatMul) Close() error {
	var errs []error
	for _, layout := range p.layouts {
		if layout != 0 {
			errs = append(errs, p.blas.call(layoutDestroy, layout))
		}
	}
	if p.desc != 0 {
		errs = append(errs, p.blas.call(descDestroy, p.desc))
	}
	p.desc, p.layouts = 0, [4]uintptr{}
	return errors.Join(errs...)
}
