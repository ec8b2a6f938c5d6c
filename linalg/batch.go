package linalg

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas/blas64"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/ops"
)

// A matrix is row-major, with no gap between its rows.
type matrix = blas64.General

func newMatrix(rows, columns int) matrix {
	return matrix{Rows: rows, Cols: columns, Stride: max(columns, 1), Data: make([]float64, rows*columns)}
}

func row(m matrix, i int) []float64 { return m.Data[i*m.Cols:][:m.Cols] }

func setIdentity(m matrix) {
	for i := range min(m.Rows, m.Cols) {
		row(m, i)[i] = 1
	}
}

func checkFinite(m matrix) error {
	if slices.ContainsFunc(m.Data, func(x float64) bool { return math.IsNaN(x - x) }) {
		return ErrNotFinite
	}
	return nil
}

// withWork calls a routine of LAPACK twice: to ask how much memory it would like, and then with that.
func withWork(f func(work []float64, size int)) {
	work := []float64{0}
	f(work, -1)
	work = make([]float64, max(int(work[0]), 1))
	f(work, len(work))
}

// A routine is an operation on each matrix of a batch.
type routine struct {
	name    string
	results [][]int // the shape of each for one matrix

	// run may overwrite in. It fills out, which is zeros, and where a vector or a number is one row.
	run      func(in, out []matrix) error
	gradient func(result int, g *ops.Tensor, in, out []*ops.Tensor) []*ops.Tensor
}

// apply returns the results for inputs that have one type and one batch.
func (r routine) apply(inputs ...ops.Value) []*ops.Tensor {
	first := inputs[0].Tensor()
	batch := batchOf(first)
	return ops.Host(ops.HostOp{
		Name: r.name, Gradient: r.gradient,
		Results: func([]*ops.Tensor) (like []*ops.Tensor) {
			for _, shape := range r.results {
				like = append(like, ops.Zeros(first.Device(), first.DType(), slices.Concat(batch, shape)...))
			}
			return like
		},
		Run: func(in []array.Array) ([]array.Array, error) { return r.runBatch(batch, in) },
	}, inputs...)
}

func (r routine) runBatch(batch []int, arrays []array.Array) (results []array.Array, err error) {
	count := graph.Size(batch)
	data, shapes := make([][]float64, len(arrays)), make([][]int, len(arrays))
	for i, a := range arrays {
		if data[i], err = array.ToSlice[float64](a); err != nil {
			return nil, err
		}
		shapes[i] = a.Shape[len(batch):]
	}
	for _, shape := range r.results {
		data, shapes = append(data, make([]float64, count*graph.Size(shape))), append(shapes, shape)
	}
	all := make([]matrix, len(data))
	for k := range count {
		for i, shape := range shapes {
			rows, columns := 1, graph.Size(shape)
			if len(shape) == 2 {
				rows, columns = shape[0], shape[1]
			}
			all[i] = matrix{Rows: rows, Cols: columns, Stride: max(columns, 1), Data: data[i][k*rows*columns:][:rows*columns]}
		}
		if err = r.run(all[:len(arrays)], all[len(arrays):]); err != nil && len(batch) > 0 {
			err = fmt.Errorf("matrix %d of the batch: %w", k, err)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, shape := range r.results {
		a := array.FromSlice(data[len(arrays)+i])
		a.Shape = slices.Concat(batch, shape)
		results = append(results, a)
	}
	return results, nil
}

// system checks A·X = B, or with right X·A = B, and returns X. It has solve find X for A·X = B with matrices of one batch.
// If vectors is set, B may be a vector or have one for each of A.
func system(op string, a *ops.Tensor, rhs ops.Value, vectors, right bool, solve func(a, b *ops.Tensor) *ops.Tensor) *ops.Tensor {
	b := operand(op, rhs)
	refuse := func(reason string) { panic(mistake(op, reason, a, b)) }
	x, y := a, b
	vector := vectors && !right && (b.Dim() == 1 || slices.Equal(b.Shape(), a.Shape()[:a.Dim()-1]))
	switch {
	case a.DType() != b.DType():
		refuse("the types differ")
	case vector:
		y = b.Unsqueeze(-1)
	case b.Dim() < 2:
		refuse("matrices need two axes")
	case right:
		x, y = mT(a), mT(b)
	}
	if x.Size(-2) != y.Size(-2) {
		refuse(fmt.Sprintf("the sizes %d and %d differ", x.Size(-2), y.Size(-2)))
	}
	var batch []int
	if ops.Try(func() {
		batch = ops.Zeros(a.Device(), ops.F32, batchOf(x)...).Add(ops.Zeros(a.Device(), ops.F32, batchOf(y)...)).Shape()
	}) != nil {
		refuse("the batches do not broadcast")
	}
	m, n, k := x.Size(-2), x.Size(-1), y.Size(-1)
	if count := graph.Size(batch); x.Dim() == 2 && count > 1 { // One factorisation serves all.
		y = solve(x, y.Reshape(count, m, k).Transpose(0, 1).Reshape(m, count*k))
		y = y.Reshape(n, count, k).Transpose(0, 1).Reshape(append(batch, n, k)...)
	} else {
		y = solve(x.Expand(slices.Concat(batch, []int{m, n})...), y.Expand(append(batch, m, k)...))
	}
	switch {
	case vector:
		return y.Squeeze(-1)
	case right:
		return mT(y)
	}
	return y
}
