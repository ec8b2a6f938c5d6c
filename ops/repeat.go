package ops

import (
	"fmt"

	"github.com/weft-ml/weft/internal/graph"
)

// RepeatInterleaveBy repeats entry i of an axis counts[i] times, where it stands. The counts are a vector of I32 or
// I64, or a single one for all entries, and a negative one is an error. It waits for the device, as
// [Tensor.Nonzero] does.
func (t *Tensor) RepeatInterleaveBy(axis int, counts *Tensor) (*Tensor, error) {
	const op = "RepeatInterleaveBy"
	axis = t.axis(op, axis)
	indices.check(op, required(op, counts))
	n, width := t.shape[axis], graph.Size(resized(t.shape, axis, 1))
	if t.beside(op, counts); !covers([]int{n}, counts.shape) {
		panic(mistake(op, t, counts).because("there must be one count, or one for each entry of axis %d", axis))
	}
	if n == 0 {
		return t, nil
	}
	counts = counts.Cast(I64).expand([]int{n})
	ends := counts.scan()
	// The greatest of the running sums and the counts shows an overflow, even if the total has wrapped around.
	found, err := measure(Stack(0, counts.Min(), ends.Maximum(counts).Max()), ends, t)
	if err != nil {
		return nil, err
	}
	least, total := found[0], found[1]
	if least < 0 {
		return nil, fmt.Errorf("%s: the count %d is negative", op, least)
	}
	if total > maxElements/2/max(width, 1) {
		return nil, fmt.Errorf("%s: %w: the counts come to %d or more", op, ErrOutOfMemory, total)
	}
	// An entry of the result comes from the one whose number is that of the runs that have ended.
	ended := t.dev.constant(positionType(n), 0, capacity(total, width, maxElements))
	ended = ended.scatterAdd(op, 0, ends, t.dev.constant(ended.dtype, 1, n))
	return t.takeCounted(op, axis, ended.scan(), total).trimmed(op, resized(t.shape, axis, total)...)
}
