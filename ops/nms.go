package ops

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// NMS is non-maximum suppression of the boxes t, [n, 4], each of which is (x1, y1, x2, y2). In descending order of
// scores, [n], it keeps each box whose intersection over union with every one kept before is at most iou. It returns
// their positions in that order, as I64; of equal scores the first goes first. It waits for the device.
func (t *Tensor) NMS(scores *Tensor, iou float64) (*Tensor, error) {
	return t.suppress("NMS", scores, nil, iou)
}

// BatchedNMS is [Tensor.NMS] in which a box suppresses only those of its own class. The classes are [n] integers.
func (t *Tensor) BatchedNMS(scores, classes *Tensor, iou float64) (*Tensor, error) {
	integers.check("BatchedNMS", required("BatchedNMS", classes))
	return t.suppress("BatchedNMS", scores, classes, iou)
}

// suppress leaves the greedy choice, which is sequential, to the host, and the overlaps, which are many, to the device.
func (t *Tensor) suppress(op string, scores, classes *Tensor, iou float64) (*Tensor, error) {
	floats.check(op, t)
	floats.check(op, required(op, scores))
	if len(t.shape) != 2 || t.shape[1] != 4 || !slices.Equal(scores.shape, t.shape[:1]) || classes != nil && !slices.Equal(classes.shape, scores.shape) {
		panic(mistake(op, t, scores, classes).because("the boxes must be [n, 4], and what goes with them [n]"))
	}
	if err := Eval(slices.DeleteFunc([]*Tensor{t, scores, classes}, func(t *Tensor) bool { return t == nil })...); err != nil {
		return nil, err
	}
	ranking, choose := descending[float32], survivors[float32]
	if scores.dtype == F64 {
		ranking = descending[float64]
	}
	if t.dtype == F64 {
		choose = survivors[float64]
	}
	order, err := ranking(scores)
	if err != nil {
		return nil, err
	}
	kept, err := choose(op, t, classes, order, iou)
	if err != nil {
		return nil, err
	}
	return FromSlice(t.dev, kept), nil
}

// descending returns the positions that sort a vector. The host pads it, so that many lengths share a plan.
func descending[T float32 | float64](scores *Tensor) ([]int, error) {
	data, err := ToSlice[T](scores)
	if err != nil {
		return nil, err
	}
	n := len(data)
	padded := FromSlice(scores.dev, append(data, slices.Repeat([]T{T(math.Inf(-1))}, capacity(n, 32, maxElements)-n)...))
	order, err := readOnce[int](padded.ArgSort(0, Descending), padded)
	if err != nil {
		return nil, err
	}
	return order[:n], nil
}

// readOnce reads t, and frees it and what it was computed from.
func readOnce[T Element](t, from *Tensor) ([]T, error) {
	defer from.Free()
	defer t.Free()
	return ToSlice[T](t)
}

// survivors returns those of the waiting boxes that no earlier survivor suppresses.
func survivors[T float32 | float64](op string, boxes, classes *Tensor, waiting []int, iou float64) (kept []int, err error) {
	corners, err := ToSlice[T](boxes)
	if err != nil {
		return nil, err
	}
	class, err := numbered(classes, len(waiting))
	if err != nil {
		return nil, err
	}
	for len(waiting) > 0 {
		const turn = 512 // boxes that are decided in one evaluation
		room := capacity(len(waiting), 32, maxElements)
		words, data := room/32, make([]T, 5*room)
		for i, box := range waiting {
			for field, x := range corners[4*box:][:4] {
				data[field*room+i] = x
			}
			data[4*room+i] = T(class[box])
		}
		columns := FromSlice(boxes.dev, data, 5, room)
		overlaps, err := readOnce[int32](columns.overlaps(op, min(turn, room), iou), columns)
		if err != nil {
			return nil, err
		}
		gone, rest := make([]int32, words), waiting[:0]
		for i, box := range waiting {
			switch {
			case gone[i%words]>>(i/words)&1 != 0:
			case i >= turn:
				rest = append(rest, box)
			default:
				kept = append(kept, box)
				for w, word := range overlaps[i*words:][:words] {
					gone[w] |= word
				}
			}
		}
		waiting = rest
	}
	return kept, nil
}

// numbered reads n classes, or nil for one, as numbers that are small enough for a float to tell them apart.
func numbered(classes *Tensor, n int) ([]int, error) {
	if classes == nil {
		return make([]int, n), nil
	}
	labels, err := ToSlice[int](classes)
	numbers := map[int]int{}
	for i, label := range labels {
		if numbers[label] == 0 {
			numbers[label] = len(numbers) + 1
		}
		labels[i] = numbers[label]
	}
	return labels, err
}

// overlaps returns which of the boxes t, [5, 32·words] with the class last, each of the first n would suppress, as I32 of
// shape [n, 1, words]. Box j is bit j / words of word j % words.
func (t *Tensor) overlaps(op string, n int, iou float64) *Tensor {
	return call(op, func(in []*Tensor, attr []int) *Tensor {
		n, words := attr[0], in[0].shape[1]/32
		a, b := in[0].Narrow(1, 0, n).Reshape(5, n, 1, 1).Unbind(0), in[0].Reshape(5, 1, 32, words).Unbind(0)
		area := func(box []*Tensor) *Tensor { return box[2].Sub(box[0]).Mul(box[3].Sub(box[1])) }
		side := func(i int) *Tensor { return a[i+2].Minimum(b[i+2]).Sub(a[i].Maximum(b[i])).ReLU() }
		shared := side(0).Mul(side(1))
		over := shared.Div(area(a).Add(area(b)).Sub(shared)).Gt(in[1]).And(a[4].Eq(b[4]))
		bit := over.dev.constant(I32, 1).Shl(over.dev.iota(I32, 32, 1))
		return bit.only(over).reduce(over.name(), backend.ReduceSum, []int{n, 1, words}, nil)
	}, I32, []int{n, 1, t.shape[1] / 32}, []int{n}, t, t.dev.operand(op, t.dtype, iou))
}
