package ops

import (
	"cmp"
	"slices"

	"github.com/weft-ml/weft/backend"
)

// NMS is non-maximum suppression of the boxes t, [n, 4], each of which is (x1, y1, x2, y2). In descending order of
// scores, [n], it keeps each box whose intersection over union with every one kept before is at most iou. It returns
// their positions in that order, as I64; of equal scores the first goes first. It waits for the device, and
// compiles once for all n up to a power of two.
func (t *Tensor) NMS(scores *Tensor, iou float64) (*Tensor, error) {
	return t.suppress("NMS", scores, nil, iou)
}

// BatchedNMS is [Tensor.NMS] in which a box suppresses only those of its own class. The classes are [n] integers.
func (t *Tensor) BatchedNMS(scores, classes *Tensor, iou float64) (*Tensor, error) {
	integers.check("BatchedNMS", required("BatchedNMS", classes))
	return t.suppress("BatchedNMS", scores, classes, iou)
}

// A detection is a box, then the number of its class.
type detection [5]float64

// suppress leaves the greedy choice, which is sequential, to the host, and the overlaps, which are many, to the device.
func (t *Tensor) suppress(op string, scores, classes *Tensor, iou float64) (*Tensor, error) {
	floats.check(op, t)
	floats.check(op, required(op, scores))
	if len(t.shape) != 2 || t.shape[1] != 4 || !slices.Equal(scores.shape, t.shape[:1]) || classes != nil && !slices.Equal(classes.shape, scores.shape) {
		panic(mistake(op, t, scores, classes).because("the boxes must be [n, 4], and what goes with them [n]"))
	}
	boxes, waiting, err := t.detections(scores, classes)
	if err != nil {
		return nil, err
	}
	var kept []int
	for len(waiting) > 0 {
		const turn = 512 // boxes that are decided in one evaluation
		room := capacity(len(waiting), 32, maxElements)
		words := room / 32
		overlaps, err := ToSlice[int32](t.dev.columns(t.dtype, boxes, waiting, room).overlaps(op, min(turn, room), iou))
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
	return FromSlice(t.dev, kept), nil
}

// detections reads the boxes t, and returns them with their positions in descending order of scores.
func (t *Tensor) detections(scores, classes *Tensor) (boxes []detection, order []int, err error) {
	labels := make([]int, scores.Numel())
	if classes == nil {
		err = Eval(t, scores)
	} else {
		labels, err = measure(classes, t, scores)
	}
	if err != nil {
		return nil, nil, err
	}
	corners, cornersErr := ToSlice[float64](t)
	ranks, err := ToSlice[float64](scores)
	if err = cmp.Or(cornersErr, err); err != nil {
		return nil, nil, err
	}
	boxes, numbers := make([]detection, len(labels)), map[int]int{}
	for i, label := range labels {
		if numbers[label] == 0 {
			numbers[label] = len(numbers) + 1
		}
		copy(boxes[i][:4], corners[4*i:])
		boxes[i][4] = float64(numbers[label])
	}
	order = inOrder(len(boxes))
	slices.SortFunc(order, func(i, j int) int { return cmp.Or(cmp.Compare(-ranks[i], -ranks[j]), i-j) }) // NaN first
	return boxes, order, nil
}

// columns returns the chosen boxes as the first columns of a [5, room] tensor of dtype's compute type.
func (d *Device) columns(dtype DType, boxes []detection, chosen []int, room int) *Tensor {
	if dtype == F64 {
		return FromSlice(d, transposed[float64](boxes, chosen, room), 5, room)
	}
	return FromSlice(d, transposed[float32](boxes, chosen, room), 5, room)
}

func transposed[T float32 | float64](boxes []detection, chosen []int, room int) []T {
	data := make([]T, 5*room)
	for i, box := range chosen {
		for field, x := range boxes[box] {
			data[field*room+i] = T(x)
		}
	}
	return data
}

// overlaps returns which of the boxes t, [5, 32·words], each of the first n would suppress, as I32 of shape [n, 1, words].
// Box j is bit j / words of word j % words.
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
