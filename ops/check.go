package ops

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/weft-ml/weft/internal/kernel/scalar"
)

// Indices are checked where they are, on the device, and nobody waits for the verdict. A check
// computes a status word, the plan's writes to Vars depend on that word being zero, and its results
// carry it as a fault until somebody reads them. Most checks are never built, because the host knows
// the bounds of the indices.

// bounds encloses the elements of an integer tensor, if known is set.
type bounds struct {
	lo, hi int32
	known  bool
}

func between(lo, hi int64) bounds {
	return bounds{int32(lo), int32(hi), lo >= math.MinInt32 && hi <= math.MaxInt32}
}

// boundsOf scans host data that could serve as indices.
func boundsOf(dtype DType, data []byte) bounds {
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
		return bounds{}
	}
	return between(lo, hi)
}

// union returns bounds that enclose both b and c.
func (b bounds) union(c bounds) bounds {
	return bounds{min(b.lo, c.lo), max(b.hi, c.hi), b.known && c.known}
}

// within reports whether the elements are known to lie in [lo, hi).
func (b bounds) within(lo, hi int) bool { return b.known && int(b.lo) >= lo && int(b.hi) < hi }

// A status word is name·2⁵⁶ + size·2²⁸ + index + 2²⁷, with size and index clamped to fit.
const (
	nameShift = 56
	sizeShift = 28
	fieldMask = 1<<sizeShift - 1
	indexBias = 1 << (sizeShift - 1)
)

// checkNames numbers, from 1, the checks that a device has made.
type checkNames []checkName

// A checkName is an operation, and what is wrong with its distribution; or nothing, if it checks indices.
type checkName struct{ op, flaw string }

func (d *Device) checkNumber(c checkName) int {
	d.graph.Lock()
	defer d.graph.Unlock()
	if !slices.Contains(d.checks, c) {
		d.checks = append(d.checks, c)
	}
	return slices.Index(d.checks, c) + 1
}

// drawnUnless returns the sample t. Evaluating it is an [ErrDistribution] if any of flawed is true.
func (t *Tensor) drawnUnless(op, flaw string, flawed *Tensor) *Tensor {
	if flawed.Numel() == 0 {
		return t
	}
	word := t.dev.operand(op, I64, t.dev.checkNumber(checkName{op, flaw})<<nameShift)
	return t.as(op, roleChecked, nil, word.only(flawed.Any()))
}

// checked returns the indices t. Evaluating the result is an [ErrIndex] that names op unless each
// index is in [0, size) or is one of the exceptions.
func (t *Tensor) checked(op string, size int, except ...int) *Tensor {
	indices.check(op, t)
	lo := 0
	if slices.Contains(except, -1) {
		lo = -1
	}
	if t.Numel() == 0 || t.bounds.within(lo, size) {
		return t
	}
	name := t.dev.checkNumber(checkName{op: op})
	i := t.Cast(I64)
	bad := i.Lt(literal(0)).Or(i.Ge(size))
	for _, x := range except {
		bad = bad.And(i.Ne(x))
	}
	word := i.Maximum(literal(-indexBias)).Minimum(literal(indexBias - 1)).
		Add(name<<nameShift + min(size, fieldMask)<<sizeShift + indexBias)
	return t.as(op, roleChecked, nil, Where(bad, word, literal(0)).Max())
}

// A fault is the status word of one evaluation. A nil fault is no fault.
type fault struct {
	dev    *Device
	status *value

	mu   sync.Mutex
	seen bool
	err  error
}

// wait returns the error that the status word stands for. The caller holds dev.running.
func (f *fault) wait() error {
	if seen, err := f.peek(); seen {
		return err
	}
	var data [8]byte
	if err := f.status.read(data[:]); err != nil {
		return err
	}
	err := f.dev.explainStatus(int(scalar.Load(I64, data[:])))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen, f.err = true, err
	return err
}

// peek is wait, if that has been called before.
func (f *fault) peek() (seen bool, err error) {
	if f == nil {
		return true, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen, f.err
}

func (d *Device) explainStatus(word int) error {
	if word == 0 {
		return nil
	}
	if word <= maxVoteWord {
		return explainVote(word)
	}
	if word>>nameShift == 0 {
		return d.explainNaN(word)
	}
	d.graph.Lock()
	check := d.checks[word>>nameShift-1]
	d.graph.Unlock()
	op := check.op
	if check.flaw != "" {
		return fmt.Errorf("%s: %w: %s", op, ErrDistribution, check.flaw)
	}
	size, index := word>>sizeShift&fieldMask, word&fieldMask-indexBias
	if size == fieldMask || index == -indexBias || index == indexBias-1 {
		return fmt.Errorf("%s: %w", op, ErrIndex)
	}
	return fmt.Errorf("%s: %w: %d is not in [0, %d)", op, ErrIndex, index, size)
}
