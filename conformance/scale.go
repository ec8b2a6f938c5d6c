package conformance

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/ops"
)

// The properties here work at the sizes of real models, where the reference is too slow. The data of
// most is small whole numbers, so that every order of summing gives one result, which is cheap to check.
func scaleProperties() []property {
	var all []property
	for _, s := range []struct {
		name  string
		cases float64
		try   func(m maker) error
	}{
		{"MatMul", 12, largeProduct}, {"Conv2d", 6, largeConvolution}, {"Sum", 6, largeReduction},
		{"Transpose", 3, largeTranspose}, {"IndexAdd", 3, largeScatter}, {"accuracy", 3, longSum},
		{"Attention", 5, longAttention}, {"AttentionOptions", 6, attentionWithOption}, {"StalePages", 6, stalePages},
		{"FewRows", 6, fewRows}, {"OneQuery", 6, oneQuery},
	} {
		all = append(all, property{name: "scale/" + s.name, cases: s.cases, try: func(b *bench, c trial) error {
			b.probe.Guard = false
			t := [...]ops.DType{ops.F32, ops.BF16, ops.F32, ops.F16, ops.BF16, ops.F32}[c.index%6]
			return s.try(maker{rand.New(rand.NewPCG(c.seed, 0)), b.target.Device, b.judge.Reference.Device, t, c.index})
		}})
	}
	return all
}

// A maker draws the sizes and data of one case.
type maker struct {
	*rand.Rand
	dev, reference *ops.Device
	dtype          ops.DType
	index          int
}

func (m maker) among(sizes ...int) int { return sizes[m.IntN(len(sizes))] }

// signs returns -1s, 0s and 1s, sparse enough that BF16 holds a sum of the given number of products.
func (m maker) signs(terms int, shape ...int) ([]float32, *ops.Tensor) {
	data, share := make([]float32, graph.Size(shape)), min(math.Sqrt(600/float64(terms)), 0.8)
	for i := range data {
		if u := m.Float64(); u < share {
			data[i] = float32(math.Copysign(1, u-share/2))
		}
	}
	return data, ops.FromSlice(m.dev, data, shape...).Cast(m.dtype)
}

// matrix is signs for a matrix that is stored transposed half of the time.
func (m maker) matrix(terms, rows, columns int) ([]float32, *ops.Tensor, error) {
	data, x := m.signs(terms, rows, columns)
	if m.IntN(2) == 0 {
		return data, x, ops.Eval(x)
	}
	stored := x.Transpose(0, 1)
	return data, stored.Transpose(0, 1), ops.Eval(stored)
}

// weights returns random factors for a checksum.
func (m maker) weights(n int) []float64 {
	w := make([]float64, n)
	for i := range w {
		w[i] = float64(1 + m.IntN(1000))
	}
	return w
}

func dot[T float32 | float64](a []float32, b []T) (sum float64) {
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return sum
}

// expect compares each element of x with what want has for its position.
func expect(what string, x *ops.Tensor, want func(i int) float32) error {
	got, err := ops.ToSlice[float32](x)
	for i := 0; err == nil && i < len(got); i++ {
		if got[i] != want(i) {
			err = fmt.Errorf("%s: element %d of %v%v is %v, want %v", what, i, x.DType(), x.Shape(), got[i], want(i))
		}
	}
	return err
}

// expectNear compares x with a finer result. The terms of x may have been rounded to its type, and that
// error goes by the size of a whole row. If slack is not nil, it has a further error for each element.
func expectNear(what string, x, finer, slack *ops.Tensor) error {
	if slack == nil {
		slack = ops.ZerosLike(finer)
	}
	further, errSlack := ops.ToSlice[float32](slack.Cast(ops.F32))
	got, errGot := ops.ToSlice[float32](x)
	want, errWant := ops.ToSlice[float32](finer.Cast(ops.F32))
	if err := errors.Join(errGot, errWant, errSlack); err != nil {
		return err
	}
	typical := func(values []float32) float64 { return math.Sqrt(dot(values, values) / float64(len(values))) }
	relative := 2*scalar.Precision(x.DType()).Epsilon + 32*scalar.Precision(ops.F32).Epsilon
	overall, width := typical(want), graph.Size(x.Shape()[max(len(x.Shape())-1, 0):])
	for start := 0; start < len(want); start += width {
		size := typical(want[start:][:width]) + overall
		for i := start; i < start+width; i++ {
			if !(math.Abs(float64(got[i]-want[i])) <= relative*(math.Abs(float64(want[i]))+size)+float64(further[i])) {
				return fmt.Errorf("%s: element %d of %v%v is %v, want %v", what, i, x.DType(), x.Shape(), got[i], want[i])
			}
		}
	}
	return nil
}

// largeProduct checks a·b + bias by Freivalds' method: both sides times a random vector.
func largeProduct(m maker) error {
	rows, n, k := 0, 0, 0
	for work := 0; work < 1<<22 || work > 1<<29; work = rows * n * k {
		size := func() int { return m.among(1, 10, 64, 130, 256, 333, 384, 512, 784, 1000, 1024, 1536, 2056, 4096) }
		rows, n, k = size(), size(), size()
	}
	a, x, errA := m.matrix(k, rows, k)
	b, y, errB := m.matrix(k, k, n)
	bias, z := make([]float32, n), x.MatMul(y)
	if m.IntN(2) == 0 {
		var t *ops.Tensor
		bias, t = m.signs(1, n)
		z = z.Add(t)
	}
	c, err := ops.ToSlice[float32](z)
	if err := errors.Join(errA, errB, err); err != nil {
		return err
	}
	w, bw := m.weights(n), make([]float64, k)
	for j := range bw {
		bw[j] = dot(b[j*n:][:n], w)
	}
	for i := range rows {
		if got, want := dot(c[i*n:][:n], w), dot(a[i*k:][:k], bw)+dot(bias, w); got != want {
			return fmt.Errorf("%v[%d %d] times [%d %d]: row %d has the checksum %v, want %v", m.dtype, rows, k, k, n, i, got, want)
		}
	}
	return nil
}

// largeConvolution checks a convolution by a checksum over the channels of each pixel, and its
// gradients by Σ y·g = Σ x·dx = Σ w·dw.
func largeConvolution(m maker) error {
	in, out, window, stride := m.among(3, 16, 64, 128), m.among(16, 64, 128), m.among(3, 3, 1), m.among(1, 1, 2)
	size, pad := m.among(8, 14, 16, 32), window/2
	batch, side := min(max((1<<28)/(in*out*window*window*size*size), 1), 32), (size+2*pad-window)/stride+1
	what := fmt.Sprintf("Conv2d of %v[%d %d %d %[4]d] to %d channels, window %d, stride %d", m.dtype, batch, in, size, out, window, stride)
	terms := max(max(in, out)*window*window, batch*side*side)
	xs, x := m.signs(terms, batch, in, size, size)
	ws, w := m.signs(terms, out, in, window, window)
	gs, g := m.signs(terms, batch, out, side, side)
	y := x.Conv2d(w, nil, ops.Stride(stride), ops.Padding(pad))
	grads := ops.Pullback(y, g, x, w)
	errAll := ops.Eval(y, grads[0], grads[1])
	ys, errY := ops.ToSlice[float32](y)
	dx, errX := ops.ToSlice[float32](grads[0])
	dw, errW := ops.ToSlice[float32](grads[1])
	if err := errors.Join(errAll, errY, errX, errW); err != nil {
		return err
	}

	factors, filter := m.weights(out), make([]float64, in*window*window)
	for i, v := range ws {
		filter[i%len(filter)] += factors[i/len(filter)] * float64(v)
	}
	for pixel := range batch * side * side {
		image, p, q := pixel/(side*side), pixel/side%side, pixel%side
		got, want := 0.0, 0.0
		for o, f := range factors {
			got += f * float64(ys[((image*out+o)*side+p)*side+q])
		}
		for i, f := range filter {
			if r, s := p*stride+i/window%window-pad, q*stride+i%window-pad; min(r, s) >= 0 && max(r, s) < size {
				want += f * float64(xs[((image*in+i/(window*window))*size+r)*size+s])
			}
		}
		if got != want {
			return fmt.Errorf("%s: pixel (%d, %d) of image %d has the checksum %v, want %v", what, p, q, image, got, want)
		}
	}
	if byY, byX, byW := dot(ys, gs), dot(xs, dx), dot(ws, dw); byX != byY || byW != byY {
		return fmt.Errorf("%s: Σ x·dx is %v and Σ w·dw is %v, want %v", what, byX, byW, byY)
	}
	return nil
}

// oblong draws the sides of a matrix of one or two million elements.
func (m maker) oblong() (rows, columns int) {
	rows = m.among(1, 3, 40, 768, 1031, 8192, 70001, 1<<19+1)
	return rows, (1<<20+m.IntN(1<<20))/rows + m.IntN(2)
}

func largeReduction(m maker) error {
	rows, columns := m.oblong()
	data, x, err := m.matrix(1, rows, columns)
	byRow, byColumn, total := make([]float32, rows), make([]float32, columns), float32(0)
	for i, v := range data {
		byRow[i/columns], byColumn[i%columns], total = byRow[i/columns]+v, byColumn[i%columns]+v, total+v
	}
	x = x.Cast(ops.F32)
	what := fmt.Sprintf("%v[%d %d]", m.dtype, rows, columns)
	return errors.Join(err,
		expect("Sum(1) of "+what, x.Sum(1), func(i int) float32 { return byRow[i] }),
		expect("Sum(0) of "+what, x.Sum(0), func(i int) float32 { return byColumn[i] }),
		expect("Sum() of "+what, x.Sum(), func(int) float32 { return total }),
		expect("x - x.Sum(1) of "+what, x.Sub(x.Sum(1, ops.Keep)), func(i int) float32 { return data[i] - byRow[i/columns] }),
		expect("x - x.Sum(0) of "+what, x.Sub(x.Sum(0)), func(i int) float32 { return data[i] - byColumn[i%columns] }),
	)
}

func largeTranspose(m maker) error {
	rows, columns := m.oblong()
	a, x := m.signs(1, rows, columns)
	b, y := m.signs(1, columns, rows)
	return expect("3x + yᵀ", x.Mul(3).Add(y.Transpose(0, 1)), func(i int) float32 { return 3*a[i] + b[i%columns*rows+i/columns] })
}

// largeScatter adds many rows into a table, where they meet, and reads them back.
func largeScatter(m maker) error {
	entries, width := m.among(2, 257, 5000), m.among(1, 33, 384)
	index := make([]int, min(1<<20/width, 1<<16))
	meeting := len(index)/entries + 1
	data, src := m.signs(meeting*meeting/600+1, len(index), width)
	sums := make([]float32, entries*width)
	for i := range index {
		index[i] = m.IntN(entries)
		for j, v := range data[i*width:][:width] {
			sums[index[i]*width+j] += v
		}
	}
	at := ops.FromSlice(m.dev, index)
	table := ops.Zeros(m.dev, m.dtype, entries, width).IndexAdd(0, at, src)
	return errors.Join(
		expect("IndexAdd", table, func(i int) float32 { return sums[i] }),
		expect("IndexSelect", table.IndexSelect(0, at), func(i int) float32 { return sums[index[i/width]*width+i%width] }),
	)
}

// longSum adds up a million tenths, of which one running F32 total would lose a hundredth.
func longSum(m maker) error {
	const n, tenth = 1 << 20, float32(0.1)
	shape, axis := [...][]int{{n}, {2, n}, {n, 3}}[m.index%3], m.index%3%2
	x := ops.Full(m.dev, ops.F32, tenth, shape...)
	if err := ops.Eval(x); err != nil {
		return err
	}
	sums, err := ops.ToSlice[float32](x.Sum(axis))
	for _, got := range sums {
		if want := n * float64(tenth); !(math.Abs(float64(got)-want) <= 1e-4*want) {
			return fmt.Errorf("Sum(%d) of f32%v tenths is %v, want %v", axis, shape, got, want)
		}
	}
	return err
}

// longAttention runs many heads over many tiles, and checks one of them against the reference.
func longAttention(m maker) error {
	batch, heads, dim, keys := m.among(1, 2), m.among(2, 3), m.among(64, 64, 32, 128), m.among(384, 512, 641)
	queries, image, head := m.among(keys, keys, 1, 130), m.IntN(batch), m.IntN(heads)
	var options []ops.AttentionOption
	if square := m.index < 2; square || m.IntN(4) > 0 {
		if square { // as in training, in F32 and in a half type
			queries = keys
		}
		options = append(options, ops.Causal())
	}
	var all, one []*ops.Tensor // q, k, v and the gradient of the result
	for _, length := range []int{queries, keys, keys, queries} {
		data, x := m.signs(1, batch, heads, length, dim)
		data = data[(image*heads+head)*length*dim:][:length*dim]
		all, one = append(all, x), append(one, ops.FromSlice(m.reference, data, 1, 1, length, dim))
	}
	attend := func(x []*ops.Tensor) ([]*ops.Tensor, error) {
		y := x[0].Attention(x[1], x[2], options...)
		results := append(ops.Pullback(y, x[3], x[0], x[1], x[2]), y)
		return results, ops.Eval(results...)
	}
	results, err := attend(all)
	wanted, errWanted := attend(one)
	if err := errors.Join(err, errWanted); err != nil {
		return err
	}
	var slack [4]*ops.Tensor
	if options != nil {
		slack[0], slack[1] = cancellation(m.dtype, one[0], one[1], one[2], one[3])
	}
	for i, name := range []string{"dq", "dk", "dv", "the result"} {
		if err := expectNear(name, results[i].Select(0, image).Select(0, head), wanted[i], slack[i]); err != nil {
			return fmt.Errorf("attention of %v%v to %d keys, causal %t, image %d, head %d: %w", m.dtype, all[0].Shape(), keys, options != nil, image, head, err)
		}
	}
	return nil
}
