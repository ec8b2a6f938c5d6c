package loop

import (
	"slices"

	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// Work prints what a thread does at its points.
type Work func(*asm.Kernel, *body.Batch)

// Map appends a launch that takes all axes of n as kept, and calls work for each batch of points.
// Vectors have at most widest elements. An operand that the body does not read counts as written.
func (s *Sequence) Map(l nest.Nest, name string, widest int, work Work) {
	l = l.KeptFirst()
	for a := range l.Axes {
		l.Axes[a].Reduced = false
	}
	n := normalised(l)
	n = n.withInnermost(n.fastest())
	if across := n.crossing(); across >= 0 {
		s.transpose(n, across, name, work)
		return
	}

	last := len(n.Axes) - 1
	full := min(n.fullWidth(last), widest)
	width, sizes := min(n.width(last, n.leaders(last)), full), n.Sizes(nest.Kept)
	flat, ragged := n.flattened()
	if ragged = ragged && width < full; ragged {
		width = full
	}
	vectors := n.Rows() / width
	threads, steps := s.mapShape(n, vectors, width)
	if ragged {
		s.Launch(s.raggedMap(flat, sizes, width, threads, steps, name, work))
		return
	}

	if depth := s.stackDepth(n, width); depth > 1 {
		s.Launch(s.stackedMap(n, width, depth, name, work))
		return
	}

	k, p := Start(n.Nest, s.Target, name)
	all := p.Box(sizes, width)
	first := p.Number(k.Block(0), threads*steps, k.Thread())
	work(k, p.Batch(all.Vectors(first, steps, threads)))
	s.Launch(k.Launch(threads, asm.CeilDiv(vectors, threads*steps)))
}

// mapShape returns the threads in a block and the vectors that each handles. A small map is spread
// thin, for the least latency; in a large one each thread keeps several loads in flight.
func (s *Sequence) mapShape(n shaped, vectors, width int) (threads, steps int) {
	const inFlight = 32 // bytes that a thread should ask for at once
	steps = min(asm.CeilDiv(inFlight, n.loadedBytes(width)), 2*maxWidth/width, maxWidth, s.shares(vectors, 1024))
	if len(n.Body) > 256 {
		steps = 1
	}
	if threads = s.blockSize(vectors); len(n.Body) > 24 {
		threads = 128 // a block that computes for long keeps the next from loading
	}
	return threads, asm.FloorPow2(steps)
}

// stackDepth returns how many neighbours on the first axis a thread should take, so as to read only
// once what they have in common. That pays where it is no less than they read by themselves, as
// with the four F32 for each channel that normalise 16-bit data.
func (s *Sequence) stackDepth(n shaped, width int) int {
	last, common := len(n.Axes)-1, 0
	for _, o := range n.Args {
		if o.Strides[0] == 0 && o.Strides[last] != 0 && o.Extent == 0 {
			common += width * o.DType.Size()
		}
	}
	inner := n.Rows() / n.Axes[0].Size / width
	if common < max(n.loadedBytes(width), 2*body.VectorBytes) || inner*body.VectorBytes < lineBytes {
		return 1
	}
	return min(max(n.loopSteps(width), 2), asm.FloorPow2(n.Axes[0].Size/8),
		asm.FloorPow2(s.shares(n.Rows()/width, 512)))
}

func (s *Sequence) stackedMap(n shaped, width, depth int, name string, work Work) asm.Launch {
	const threads = 256
	k, p := Start(n.Nest, s.Target, name)
	sizes, rows := n.Sizes(nest.Kept), p.Size(n.Axes[0].Size)
	sizes[0] = asm.CeilDiv(sizes[0], depth)
	vector := p.Box(sizes, width).Vector(p.Number(k.Block(0), threads, k.Thread()), 0)
	top := k.Mul(vector[0][0].Base, depth)
	var points []body.Point
	for down := range depth {
		for _, point := range vector {
			row := body.Coord{Base: top, Multiple: depth, Plus: down, Valid: k.Lt(k.Add(top, down), rows)}
			points = append(points, slices.Concat(body.Point{row}, point[1:]))
		}
	}
	work(k, p.Batch(points))
	return k.Launch(threads, asm.CeilDiv(nest.Volume(sizes)/width, threads))
}

// flattened returns n with a first axis that stands for all of the others, on which alone its
// row-major operands then have a stride. It fails unless all that is written is of that kind, and
// aligned.
func (n shaped) flattened() (flat shaped, ok bool) {
	dense, width := n.denseStrides(), n.fullWidth(len(n.Axes)-1)
	flat = n.withOuterAxis(1)
	for i, o := range n.Args {
		if slices.Equal(o.Strides, dense) && o.Extent == 0 {
			clear(flat.Args[i].Strides)
			flat.Args[i].Strides[0] = 1
		}
		if n.written(i) && (flat.Args[i].Strides[0] != 1 || o.Offset%width != 0) {
			return shaped{}, false
		}
	}
	return flat, true
}

// raggedMap lets vectors run over the ends of rows, and finds each element's coordinates by itself.
// The last few elements, short of a vector, go to the first threads.
func (s *Sequence) raggedMap(flat shaped, sizes []int, width, threads, steps int, name string, work Work) asm.Launch {
	k, p := Start(flat.Nest, s.Target, name)
	total := flat.Rows()
	vectors, elements := p.Box([]int{total}, width), p.Box(sizes, 1)
	complete := func(points []body.Point) []body.Point {
		for j, point := range points {
			at := point[0]
			rest := elements.Point(k.Add(at.Base, at.Plus))
			rest[0].Valid = at.Valid
			points[j] = slices.Concat(point, rest)
		}
		return points
	}
	first := p.Number(k.Block(0), threads*steps, k.Thread())
	var points []body.Point
	for step := range steps {
		points = append(points, complete(vectors.Vector(first, step*threads))...)
	}
	work(k, p.Batch(points))
	k.If(k.Lt(first, p.Size(total%width)), func() {
		work(k, p.Batch(complete([]body.Point{{{Base: k.MulAdd(vectors.Count, width, first)}}})))
	})
	return k.Launch(threads, max(asm.CeilDiv(total/width, threads*steps), 1))
}
