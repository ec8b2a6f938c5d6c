package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A stream is a run of memory that the next tile will use, placed from an operand at this one.
type stream struct {
	place
	bytes int
}

// prefetch has the calls of a section fetch the operands of the next tile, a share each.
// Otherwise memory would be idle during all but the few calls that touch it. The section runs for
// each step, or for each group.
func (l *lowering) prefetch(calls []call, eachStep bool) {
	var carriers []int
	for i, n := range l.section {
		if rows, cols := l.extent(n.shape); n.prefetches && rows*cols == l.rows*l.cols {
			carriers = append(carriers, i)
		}
	}
	streams := l.streams(eachStep)
	if l.anywhere || len(streams) == 0 || len(carriers) < len(streams) {
		return
	}
	// Streams that are longer get more of the carriers.
	shares := slices.Repeat([]int{1}, len(streams))
	for range len(carriers) - len(streams) {
		busiest := 0
		for i, s := range streams {
			if s.bytes*shares[busiest] > streams[busiest].bytes*shares[i] {
				busiest = i
			}
		}
		shares[busiest]++
	}
	for i, s := range streams {
		for share := range shares[i] {
			c, lane := carriers[0], 4
			for _, v := range l.section[c].values {
				lane = max(lane, v.Type.Size())
			}
			calls[c].ahead = place{s.pointer, s.offset + s.bytes*share/shares[i]}
			calls[c].Strides.Pace = min(pool.Blocks(s.bytes/shares[i], pool.Blocks(l.rows*l.cols*lane, l.VectorBytes)), simd.Line)
			carriers = carriers[1:]
		}
	}
}

// nextAxis returns the axis along which one tile follows another, or -1.
func (l *lowering) nextAxis(eachStep bool) int {
	next := -1
	for axis, a := range l.Axes {
		if a.Reduced == eachStep && a.Size > l.side(axis) {
			next = axis
		}
	}
	return next
}

// streams returns those of the current section. Operands that come from one by unrolling and that
// interleave make one stream between them, and a few rows that lie apart make one each.
func (l *lowering) streams(eachStep bool) []stream {
	next := l.nextAxis(eachStep)
	used := make([]bool, len(l.Args))
	for _, n := range l.section {
		for _, v := range n.values {
			if i := v.operand(); i >= 0 {
				used[i] = next >= 0 && v.Col == 1 && l.distant[i] && l.Args[i].Extent == 0
			}
		}
	}
	var streams []stream
	for i, o := range l.Args {
		if !used[i] {
			continue
		}
		size, distance := o.DType.Size(), o.Strides[next]*l.side(next)
		rows, cols := l.extent(l.shape(l.along(i)))
		covered := 0
		for j := i; j < len(l.Args); j++ {
			if gap := l.Args[j].Offset - o.Offset; l.Spans[j] == l.Spans[i] && 0 <= gap && gap < distance && used[j] {
				covered, used[j] = covered+rows*cols, false
			}
		}
		const mostRows = 4
		if covered == distance {
			streams = append(streams, stream{place{operands + i, distance * size}, distance * size})
		} else if distance != 0 && rows <= mostRows {
			for row := range rows {
				streams = append(streams, stream{place{operands + i, (distance + row*o.Strides[l.row]) * size}, cols * size})
			}
		}
	}
	return streams
}
