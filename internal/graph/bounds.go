package graph

import (
	"math"

	"github.com/weft-ml/weft/backend"
)

// Bounds encloses the elements of an integer array, if it is known. Indices within known bounds need no check.
type Bounds struct {
	Lo, Hi int32
	Known  bool
}

// Between returns the bounds from lo to hi, both included. They are unknown unless they fit an I32.
func Between(lo, hi int64) Bounds {
	return Bounds{int32(lo), int32(hi), lo >= math.MinInt32 && hi <= math.MaxInt32}
}

// Union returns bounds that enclose both b and c.
func (b Bounds) Union(c Bounds) Bounds {
	return Bounds{min(b.Lo, c.Lo), max(b.Hi, c.Hi), b.Known && c.Known}
}

// Within reports whether the elements are known to lie in [lo, hi).
func (b Bounds) Within(lo, hi int) bool { return b.Known && int(b.Lo) >= lo && int(b.Hi) < hi }

// In returns b, or the bounds that the array's type implies.
func (b Bounds) In(dtype backend.DType) Bounds {
	switch {
	case dtype == backend.Bool:
		return Between(0, 1)
	case dtype == backend.U8 && !b.Known:
		return Between(0, math.MaxUint8)
	default:
		return b
	}
}

// Combine returns the bounds of op's result in I32 or I64. Known bounds fit an I32, so whenever
// those of the result are known, nothing has wrapped.
func Combine(op backend.Op, a, b Bounds) Bounds {
	alo, ahi, blo, bhi := int64(a.Lo), int64(a.Hi), int64(b.Lo), int64(b.Hi)
	if op == backend.And && b.Known && blo >= 0 {
		return Between(0, bhi)
	}
	if !a.Known || !b.Known {
		return Bounds{}
	}
	switch {
	case op == backend.Add:
		return Between(alo+blo, ahi+bhi)
	case op == backend.Sub:
		return Between(alo-bhi, ahi-blo)
	case op == backend.Mul:
		return Between(min(alo*blo, alo*bhi, ahi*blo, ahi*bhi), max(alo*blo, alo*bhi, ahi*blo, ahi*bhi))
	case op == backend.Min:
		return Between(min(alo, blo), min(ahi, bhi))
	case op == backend.Max:
		return Between(max(alo, blo), max(ahi, bhi))
	case op == backend.Div && alo >= 0 && blo > 0:
		return Between(alo/bhi, ahi/blo)
	case op == backend.Rem && alo >= 0 && blo > 0:
		return Between(0, min(ahi, bhi-1))
	default:
		return Bounds{}
	}
}
