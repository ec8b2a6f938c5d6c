package ops

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// Indices are checked where they are, on the device: a check computes a status word, which is zero unless it
// fails. Most checks are never built, because the host knows the bounds of the indices.

// boundsOf scans host data that could serve as indices.
func boundsOf(dtype DType, data []byte) graph.Bounds {
	var lo, hi int64
	switch dtype {
	case U8:
		if hi = math.MaxUint8; 0 < len(data) && len(data) <= 1<<16 { // More is likely to be pictures.
			hi = int64(slices.Max(data))
		}
	case I32:
		for ; len(data) > 0; data = data[4:] {
			x := int64(int32(binary.LittleEndian.Uint32(data)))
			lo, hi = min(lo, x), max(hi, x)
		}
	case I64:
		for ; len(data) > 0; data = data[8:] {
			x := int64(binary.LittleEndian.Uint64(data))
			lo, hi = min(lo, x), max(hi, x)
		}
	default:
		return graph.Bounds{}
	}
	return graph.Between(lo, hi)
}

// The status word of an index is origin·2⁵⁰ + size·2²⁵ + index + 2²⁴, with size and index clamped to fit.
const (
	originBits  = 13
	originMask  = 1<<originBits - 1
	originShift = 2 * sizeShift
	sizeShift   = 25
	fieldMask   = 1<<sizeShift - 1
	indexBias   = 1 << (sizeShift - 1)
)

// provided returns t, such that evaluating it fails with err unless all of condition is true.
func (t *Tensor) provided(condition *Tensor, err error) *Tensor {
	if condition.Numel() == 0 {
		return t
	}
	word := t.dev.operand(t.name(), I64, t.dev.blame(t.name(), err))
	return t.as(t.name(), lazy.Checked, nil, word.only(condition.Not().Any()))
}

// An origin is a line of the program that a status word may blame. On one device, equal lines have one site.
type origin struct {
	site   *callsite.Site
	err    error // of a check that is not on indices
	number int   // from 1
}

// unlisted stands for all origins past the last that a status word has room for.
var unlisted = origin{callsite.At(callsite.Line{Op: "an operation"}), errors.New("a check on data failed"), originMask}

type origins struct {
	mu     sync.Mutex
	list   []origin
	byLine map[callsite.Line]int
}

// at returns the origin at a line, which it gives err if it is new.
func (o *origins) at(line callsite.Line, err error) origin {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byLine[line] == 0 {
		if len(o.list)+1 == originMask {
			return unlisted
		}
		o.list = append(o.list, origin{callsite.At(line), err, len(o.list) + 1})
		o.byLine[line] = len(o.list)
	}
	return o.list[o.byLine[line]-1]
}

func (o *origins) numbered(number int) origin {
	if number == originMask {
		return unlisted
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.list[number-1]
}

// blame returns the part of a status word that names op, the line that called it, and err if that is not nil.
func (d *Device) blame(op string, err error) int {
	line := callsite.Here().Line()
	if line.Op = op; err != nil {
		line.Op = err.Error()
	}
	return d.origins.at(line, err).number << originShift
}

// checked returns the indices t. Evaluating the result is an [ErrIndex] that names op unless each
// index is in [0, size) or is one of the exceptions.
func (t *Tensor) checked(op string, size int, except ...int) *Tensor {
	indices.check(op, t)
	lo := 0
	if slices.Contains(except, -1) {
		lo = -1
	}
	if t.Numel() == 0 || t.bounds().Within(lo, size) {
		return t
	}
	i := t.Cast(I64)
	bad := i.Lt(literal(0)).Or(i.Ge(size))
	for _, x := range except {
		bad = bad.And(i.Ne(x))
	}
	word := i.Maximum(literal(-indexBias)).Minimum(literal(indexBias - 1)).
		Add(t.dev.blame(op, nil) + min(size, fieldMask)<<sizeShift + indexBias)
	return t.as(op, lazy.Checked, nil, Where(bad, word, literal(0)).Max())
}

// Explain returns the error that a status word stands for.
func (f frontend) Explain(word int) error {
	if word <= maxVoteWord {
		return explainVote(word)
	}
	if word>>hostShift == 1 {
		return f.hosts.explain(word)
	}
	if word>>originShift == 0 {
		return f.explainNaN(word)
	}
	o := f.origins.numbered(word >> originShift)
	line := o.site.Line()
	if o.err != nil {
		return fmt.Errorf("%v%w", line, o.err)
	}
	op := line.String() + line.Op
	size, index := word>>sizeShift&fieldMask, word&fieldMask-indexBias
	if size == fieldMask || index == -indexBias || index == indexBias-1 {
		return fmt.Errorf("%s: %w", op, ErrIndex)
	}
	return fmt.Errorf("%s: %w: %d is not in [0, %d)", op, ErrIndex, index, size)
}
