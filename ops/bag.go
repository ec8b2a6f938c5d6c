package ops

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
)

// A BagMode says how [Tensor.EmbeddingBag] makes one row of several.
type BagMode uint8

// The modes. An empty bag gives zeros in each.
const (
	BagSum BagMode = iota + 1
	BagMean
	BagMax // of each column; the first of equals takes the gradient
)

// A BagOption configures [Tensor.EmbeddingBag].
type BagOption func(*bagOptions)

type bagOptions struct {
	offsets, weights *Tensor
	padding          []int // none or one
}

// BagOffsets cuts a vector of indices into bags, of which each starts at one of the offsets and ends at the next.
// They are I32 or I64, start at 0 and never decrease; others are an [ErrIndex] of the evaluation.
func BagOffsets(offsets *Tensor) BagOption {
	return func(o *bagOptions) { o.offsets = required("BagOffsets", offsets) }
}

// BagWeights gives [BagSum] a factor for each index, as PyTorch's per_sample_weights does.
func BagWeights(weights *Tensor) BagOption {
	return func(o *bagOptions) { o.weights = required("BagWeights", weights) }
}

// BagPadding names a row that is left out of every bag, as PyTorch's padding_idx does.
func BagPadding(row int) BagOption { return func(o *bagOptions) { o.padding = []int{row} } }

var errOffsets = fmt.Errorf("EmbeddingBag: %w: the offsets must start at 0, never decrease, and not pass the end of the indices", ErrIndex)

// EmbeddingBag returns, as [bags, width], the sum, the mean or the maximum of the rows of weight [rows, width] that each bag of
// indices names. t is [bags, indices] or, with [BagOffsets], a vector. An index out of range is an [ErrIndex] of the evaluation.
//
// [BagMax] with offsets waits for them, to learn the size of the largest bag.
func (t *Tensor) EmbeddingBag(weight Value, mode BagMode, options ...BagOption) *Tensor {
	const op = "EmbeddingBag"
	var o bagOptions
	for _, set := range options {
		set(&o)
	}
	w := required(op, weight)
	index := o.check(op, t, w, mode)
	if mode == BagMax {
		if o.offsets != nil {
			index = index.asBags(op, o.offsets)
		}
		return maxOfRows(op, w, index)
	}

	in, attr := []*Tensor{w, index}, []int{int(mode), len(o.padding), -1}
	if o.weights != nil {
		in, attr[2] = append(in, o.weights), len(in)
	}
	if o.offsets != nil {
		in = append(in, o.offsets)
	}
	return call(op, sumOfBags, w.dtype, []int{cmp.Or(o.offsets, t).shape[0], w.shape[1]}, attr, in...)
}

// sumOfBags takes a table, the indices, any weights, and for a vector of indices the offsets. Its attributes are the mode,
// whether there is padding, and which input the weights are, or -1.
func sumOfBags(in []*Tensor, attr []int) *Tensor {
	const op = "EmbeddingBag"
	w, index, offsets := in[0], in[1], in[len(in)-1]
	bags, operands := index.shape[0], []*Tensor{nil, index.Flatten(0, -1), w}
	scale := index.Ge(literal(0)).Cast(w.dtype.Compute())
	if attr[2] >= 0 {
		scale, operands = in[attr[2]].wide().only(index.Ge(literal(0))), append(operands, in[attr[2]].wide().Flatten(0, -1))
	}
	gathered := func(t *Tensor) *Tensor { return t }
	if len(index.shape) == 1 {
		var bag *Tensor
		bags = offsets.shape[0]
		index, scale, bag = offsets.pieces(op, index, scale)
		gathered = func(sums *Tensor) *Tensor {
			return w.dev.constant(sums.dtype, 0, bags, sums.shape[1]).scatterAdd(op, 0, bag.along(op, 0, sums.shape), sums)
		}
	} else {
		offsets = w.dev.iota(I64, bags).Mul(sized(index.shape[1]))
	}
	total := gathered(sumOfRows(op, w, index, scale))
	if operands[0] = offsets; w.dtype == total.dtype && min(total.Numel(), w.Numel(), in[1].Numel()) > 0 {
		if k := kernel(op, spec.SparseAttr(), 0, w.dtype, total.shape, operands...); k != nil {
			total = k.field(0, w.dtype, total.shape).standingFor(total)
		}
	}
	if BagMode(attr[0]) == BagMean {
		counts := offsets.bagSizes(in[1].Numel()).Unsqueeze(1).Cast(total.dtype)
		if attr[1] > 0 {
			counts = gathered(scale.sum(resized(scale.shape, 1, 1)))
		}
		total = total.Div(counts.Maximum(literal(1)))
	}
	return total.Cast(w.dtype)
}

// check checks the arguments of a bag, and returns the indices with -1 for the padding.
func (o *bagOptions) check(op string, t, w *Tensor, mode BagMode) *Tensor {
	floats.check(op, w)
	t.beside(op, w)
	switch {
	case mode < BagSum || mode > BagMax:
		panic(mistake(op, t, w).because("%d is not a BagMode", mode))
	case len(w.shape) != 2:
		panic(mistake(op, t, w).because("the weight must be a matrix"))
	case o.offsets == nil && len(t.shape) != 2, o.offsets != nil && (len(t.shape) != 1 || len(o.offsets.shape) != 1):
		panic(mistake(op, t, o.offsets).because("the indices must be [bags, indices], or else they and the offsets must be vectors"))
	case o.weights != nil && mode != BagSum:
		panic(mistake(op, t, w).because("only BagSum takes BagWeights"))
	}
	w.parameter(op, "weights", o.weights, t.shape)
	checkShape(op, append(t.Shape(), w.shape[1]))
	index, rows := t.checked(op, w.shape[0]), w.shape[0]
	for _, row := range o.padding {
		if row < -rows || row >= rows {
			panic(mistake(op, t, w).because("the padding row %d is out of range", row))
		}
		index = Where(index.Cast(I64).Eq((row+rows)%rows), literal(-1), index)
	}
	if o.offsets != nil {
		indices.check(op, o.offsets)
		t.beside(op, o.offsets)
		start := o.offsets.Cast(I64)
		o.offsets = start.provided(start.bagSizes(t.shape[0]).Ge(literal(0)).And(start.Slice(0, 0, 1, 1).Eq(literal(0))), errOffsets)
	}
	return index
}

// bagSizes returns the sizes of the bags into which the offsets t cut n indices.
func (t *Tensor) bagSizes(n int) *Tensor {
	return Concat(0, t, t.dev.sized(t.dtype, float64(n)).raised(1)).Narrow(0, 1, t.shape[0]).Sub(t)
}

// pieces cuts the vectors index and scale at the offsets t, and also at every multiple of a length near that of the mean bag.
// That bounds the number and the length of the pieces whatever the offsets are. It returns them as rows, and the bag of each.
func (t *Tensor) pieces(op string, index, scale *Tensor) (indexRows, scaleRows, bag *Tensor) {
	d, n, bags := t.dev, index.shape[0], t.shape[0]
	shift := bits.Len(uint(n / (2 * max(bags, 1))))
	length := 1 << shift
	blocks := ceilDiv(n, length)
	count := blocks + bags

	// Piece p + b is what bag b has of block p. So each bag's first piece is one after its predecessor's last.
	piece := d.iota(I64, count)
	first := t.Shr(literal(shift)).Add(d.iota(I64, bags))
	bag = d.constant(I64, 0, count).scatterAdd(op, 0, first, d.constant(I64, 1, bags)).CumSum(0).Sub(literal(1))
	block, of := piece.Sub(bag), func(bounds *Tensor) *Tensor { return bounds.take(op, 0, bag).Unsqueeze(1) }
	at := block.Unsqueeze(1).Shl(literal(shift)).Add(d.iota(I64, length))
	inside := at.Ge(of(t)).And(at.Lt(of(t.Add(t.bagSizes(n)))))
	rows := func(t *Tensor) *Tensor {
		return t.padWith(0, 0, 0, blocks*length-n).reshape([]int{blocks, length}).take(op, 0, block)
	}
	return Where(inside, rows(index), literal(-1)), rows(scale).only(inside), bag
}

// asBags returns the vector t as a row for each offset, filled up with -1.
func (t *Tensor) asBags(op string, offsets *Tensor) *Tensor {
	n := t.shape[0]
	sizes, width := offsets.bagSizes(n), n
	// If the sizes cannot be read, whatever evaluates the result meets that error again.
	if largest, err := sizes.padWith(0, 0, 0, 1).Max().Item(); err == nil {
		width = min(1<<bits.Len(uint(max(largest, 1)-1)), n) // A few widths serve all batches.
	}
	checkShape(op, []int{offsets.shape[0], width})
	at := t.dev.iota(I64, width)
	return Where(at.Lt(sizes.Unsqueeze(1)), t.take(op, 0, offsets.Unsqueeze(1).Add(at)), literal(-1))
}

// maxOfRows returns the greatest of each column of the rows of w that each row of index names, where -1 names none.
func maxOfRows(op string, w, index *Tensor) *Tensor {
	bags, size, width := index.shape[0], index.shape[1], w.shape[1]
	if size == 0 {
		index, size = index.padWith(-1, 1, 0, 1), 1
	}
	kept, present := checkShape(op, []int{bags, 1, width}), index.Ge(literal(0)).Unsqueeze(2)
	rows := func(w *Tensor) *Tensor {
		return Where(present, w.Unsqueeze(0).gather(op, 1, index.Unsqueeze(2).expand([]int{bags, size, width})), literal(math.Inf(-1)))
	}
	greatest := rows(w).reduce(op, backend.ReduceMax, kept, nil).only(present.Any(1, Keep))
	return greatest.reshape([]int{bags, width}).withRule(op, func(c chain) *Tensor {
		first, _ := rows(c.x()).attains(op, backend.ReduceMax, kept).And(present).firstTrue(op, kept)
		winners := c.in[1].gather(op, 1, first.reshape(c.g.shape))
		return ZerosLike(c.x()).wide().scatterAdd(op, 0, winners, c.g.wide())
	}, w, index)
}
