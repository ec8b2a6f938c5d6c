package cuda

import (
	"math"
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/ptx"
)

// maxWorkspace is what cuBLAS's manual recommends for the newest cards.
const maxWorkspace = 32 << 20

// A vendorPlan is how a kernel can be put to cuBLASLt. Making one does not need the library.
type vendorPlan struct {
	forms     []vendorForm
	workspace int
	scratch   int // the workspace, or more if a tail needs it
}

// A vendorForm is a problem for the library, and a program for what the problem leaves undone.
type vendorForm struct {
	name    string
	problem cu.Problem
	places  places
	then    ptx.Program
	first   int // the first span of then
}

// A place is a byte offset in one of a kernel's spans.
type place struct{ span, offset int }

func (p place) in(args []cu.Address) cu.Address { return args[p.span] + cu.Address(p.offset) }

func placeOf(span int, o backend.Operand) place { return place{span, o.Offset * o.DType.Size()} }

// align returns the largest power of two that is known to divide the address.
func (p place) align() int { return 1 << bits.TrailingZeros(uint(p.offset|backend.Align)) }

// places locates the arrays of a problem. Those that it lacks repeat d.
type places struct {
	a, b, c, d, bias place
	scratch          int // the index of that span
}

var vendorTypes = map[backend.DType]cu.DataType{
	backend.F32: cu.F32, backend.F64: cu.F64, backend.F16: cu.F16, backend.BF16: cu.BF16,
}

// plan returns nil for a kernel that the library cannot help with.
func (v *vendor) plan(kernel backend.Kernel) *vendorPlan {
	fused, _ := kernel.(*backend.Fused)
	head := kernel
	if fused != nil {
		head = fused.Head
	}
	k, ok := head.(*backend.MatMul)
	if !ok || v.device.config.driverOnly {
		return nil
	}
	form, ok := plainForm(k)
	if !ok {
		return nil
	}
	form.problem.TF32, form.places.scratch = v.device.config.tf32, len(kernel.Operands())

	// A workspace serves for a few semaphores, and to split K if that is long.
	const semaphores = 64 << 10
	splits := min(k.K/256, 32)
	p := &vendorPlan{workspace: min(k.Batch*k.M*k.N*k.A.DType.Compute().Size()*splits+semaphores, maxWorkspace)}
	p.scratch = p.workspace
	if fused == nil {
		p.forms = []vendorForm{form}
		return p
	}
	if whole, ok := withEpilogue(form, fused); ok {
		p.forms = append(p.forms, whole)
	}
	tails, err := ptx.Generate(fused.Tail, v.device.target)
	if err != nil {
		return nil
	}
	form.then, form.first = tails[0], len(k.Operands())
	p.forms, p.scratch = append(p.forms, form), max(p.scratch, form.then.Scratch)
	return p
}

// plainForm states C = A·B. The library's matrices are column-major, so for a row-major C it is
// given the transpose of the equation.
func plainForm(k *backend.MatMul) (f vendorForm, ok bool) {
	if _, ok := vendorTypes[k.C.DType]; !ok || max(k.Batch, k.M, k.N, k.K) > math.MaxInt32 {
		return f, false
	}
	m, n, a, b, c, spanA, spanB := k.N, k.M, transpose(k.B), transpose(k.A), transpose(k.C), 1, 0
	if result, ok := matrix(c, m, n); !ok || result.Transposed {
		m, n, a, b, c, spanA, spanB = k.M, k.N, k.A, k.B, k.C, 0, 1
	}
	result := placeOf(2, c)
	f = vendorForm{name: "plain", places: places{a: placeOf(spanA, a), b: placeOf(spanB, b), c: result, d: result, bias: result}}
	ma, okA := matrix(a, m, k.K)
	mb, okB := matrix(b, k.K, n)
	mc, okC := matrix(c, m, n)
	f.problem = cu.Problem{Batch: k.Batch, M: m, N: n, K: k.K, A: ma, B: mb, C: mc, D: mc}
	forward := k.Batch == 1 || min(ma.BatchStride, mb.BatchStride, mc.BatchStride) >= 0
	return f, okA && okB && okC && !mc.Transposed && forward
}

func transpose(o backend.Operand) backend.Operand {
	o.Strides = []int{o.Strides[0], o.Strides[2], o.Strides[1]}
	return o
}

// matrix describes an operand [batch, rows, columns] if its rows or its columns are contiguous.
func matrix(o backend.Operand, rows, columns int) (m cu.Matrix, ok bool) {
	m = cu.Matrix{Type: vendorTypes[o.DType], BatchStride: o.Strides[0], Align: placeOf(0, o).align()}
	down, across := o.Strides[1], o.Strides[2]
	for _, m.Transposed = range []bool{false, true} {
		if m.Lead = across; columns == 1 {
			m.Lead = rows
		}
		if (down == 1 || rows == 1) && m.Lead >= rows && m.Lead <= math.MaxInt32 {
			return m, true
		}
		rows, columns, down, across = columns, rows, across, down
	}
	return m, false
}

// withEpilogue folds a tail into the problem if it does no more than add a bias and a matrix, and
// convert. The library's ReLU is of no use, since some of its kernels turn NaN into zero. Nor does it
// promise to round only once, so sums that a tail takes in F32 must stay in F32.
func withEpilogue(f vendorForm, k *backend.Fused) (vendorForm, bool) {
	head, tail := k.Head.(*backend.MatMul), k.Tail
	sum, ok := matchSum(tail)
	if !ok || k.Keep || f.places.a.span == 0 {
		return f, false
	}
	first := len(head.Operands())
	// describe states a tail's operand as the transpose that the library sees.
	describe := func(i int) (place, cu.Matrix, bool) {
		o := tail.Args[i]
		o.Strides = []int{0, o.Strides[1], o.Strides[0]}
		m, ok := matrix(o, head.N, head.M)
		return placeOf(first+i, o), m, ok && !m.Transposed
	}
	stored := tail.Args[sum.store].DType
	if stored != head.C.DType && stored != head.C.DType.Compute() {
		return f, false
	}
	f.name = "whole"
	if f.places.d, f.problem.D, ok = describe(sum.store); !ok {
		return f, false
	}
	f.places.c, f.places.bias, f.problem.C = f.places.d, f.places.d, f.problem.D
	for _, i := range sum.terms {
		o := tail.Args[i]
		at := placeOf(first+i, o)
		isRow := (o.Strides[0] == 0 || head.M == 1) && o.Strides[1] == 1
		switch {
		case o.DType != stored:
			return f, false
		case isRow && !f.problem.Bias && at.align() >= 16:
			f.places.bias, f.problem.Bias = at, true
		case !f.problem.Add:
			if f.places.c, f.problem.C, f.problem.Add = describe(i); !f.problem.Add {
				return f, false
			}
		default:
			return f, false
		}
	}
	return f, true
}

// A tailSum is a tail that stores its first operand plus some of its others.
type tailSum struct {
	terms []int // the operands added, but for the first
	store int
}

func matchSum(tail *backend.Loop) (sum tailSum, ok bool) {
	value, stores := 0, 0
	for _, in := range tail.Body {
		if in.Op == backend.Store {
			value, sum.store, stores = in.Args[0], in.Index, stores+1
		}
	}
	if stores != 1 {
		return sum, false
	}
	if in := tail.Body[value]; in.Op == backend.Cast {
		value = in.Args[0] // the library too rounds as it stores
	}
	compute, products := tail.Args[0].DType.Compute(), 0
	var walk func(value, depth int) bool
	walk = func(value, depth int) bool {
		switch in := tail.Body[value]; {
		case in.Op == backend.Load && in.Index == 0:
			products++
			return true
		case in.Op == backend.Load:
			sum.terms = append(sum.terms, in.Index)
			return true
		case in.Type != compute || depth == 0:
			return false
		case in.Op == backend.Add:
			return walk(in.Args[0], depth-1) && walk(in.Args[1], depth-1)
		default:
			return in.Op == backend.Cast && walk(in.Args[0], depth-1)
		}
	}
	ok = walk(value, 3) && products == 1
	return sum, ok
}
