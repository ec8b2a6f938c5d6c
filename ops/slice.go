package ops

import (
	"slices"

	"github.com/weft-ml/weft/internal/graph"
)

// Narrow returns length elements of an axis from start, which may be counted from the end. For a start
// that is a tensor, there is [Tensor.NarrowAt].
func (t *Tensor) Narrow(axis, start, length int) *Tensor {
	axis = t.axis("Narrow", axis)
	size, from := t.shape[axis], start
	if from < 0 {
		from += size
	}
	if from < 0 || length < 0 || length > size-from {
		panic(mistake("Narrow", t).because("%d elements from %d are not within axis %d", length, start, axis))
	}
	return t.strided("Narrow", axis, from, 1, length)
}

// strided returns length elements of an axis, step apart. The step is positive.
func (t *Tensor) strided(name string, axis, start, step, length int) *Tensor {
	if length == t.shape[axis] && !t.dev.general() {
		return t
	}
	if length <= 1 {
		step = 1
	}
	return t.view(name, graph.Slice, resized(t.shape, axis, length), func(c chain) *Tensor {
		axis, start, step, g := c.y.attr()[0], c.y.attr()[1], c.y.attr()[2], c.g
		if n := g.shape[axis]; step > 1 {
			g = g.Unsqueeze(axis+1).padWith(literal(0), axis+1, 0, step-1).Flatten(axis, axis+1).Narrow(axis, 0, (n-1)*step+1)
		}
		return g.padZeros(axis, start, c.x().shape[axis]-start-g.shape[axis])
	}, axis, start, step)
}

// Slice returns Python's [start:end:step] of an axis: start and end may be counted from the end,
// and are clipped to the axis. The step is positive; [Tensor.Flip] reverses.
func (t *Tensor) Slice(axis, start, end, step int) *Tensor {
	axis = t.axis("Slice", axis)
	if step < 1 {
		panic(mistake("Slice", t).because("the step %d is not positive", step))
	}
	clip := func(i int) int {
		if i < 0 {
			i += t.shape[axis]
		}
		return min(max(i, 0), t.shape[axis])
	}
	return t.strided("Slice", axis, clip(start), step, countSteps(clip(start), clip(end), step))
}

// Select returns one entry of an axis, which may be counted from the end, and drops that axis.
func (t *Tensor) Select(axis, index int) *Tensor {
	axis = t.axis("Select", axis)
	if size := t.shape[axis]; index < -size || index >= size {
		panic(mistake("Select", t).because("index %d is not within axis %d", index, axis))
	}
	return t.Narrow(axis, index, 1).reshape(replaced(t.shape, axis))
}

// Flip reverses the given axes.
func (t *Tensor) Flip(axes ...int) *Tensor {
	named := t.axisSet("Flip", axes)
	for axis, size := range t.shape {
		if named[axis] && size > 1 {
			t = t.view("Flip", graph.Slice, t.shape, func(c chain) *Tensor { return c.g.Flip(c.y.attr()[0]) }, axis, size-1, -1)
		}
	}
	return t
}

// Roll moves the entries of an axis forward by shift. Those that leave at one end enter at the other.
func (t *Tensor) Roll(axis, shift int) *Tensor {
	axis = t.axis("Roll", axis)
	size := t.shape[axis]
	if size == 0 || shift%size == 0 && !t.dev.general() {
		return t
	}
	shift = (shift%size + size) % size
	return Concat(axis, t.Narrow(axis, size-shift, shift), t.Narrow(axis, 0, size-shift))
}

// Diagonal drops axes a and b, and adds a last one of the elements whose positions on them are equal.
func (t *Tensor) Diagonal(a, b int) *Tensor {
	if a, b = t.axis("Diagonal", a), t.axis("Diagonal", b); a == b {
		panic(mistake("Diagonal", t).because("axis %d is given twice", a))
	}
	last, n := len(t.shape)-1, min(t.shape[a], t.shape[b])
	matrices := t.moveAxis(max(a, b), last).moveAxis(min(a, b), last-1)
	return matrices.Flatten(-2, -1).strided("Diagonal", last-1, 0, matrices.shape[last]+1, n)
}

// DiagonalOffset is [Tensor.Diagonal] for the elements whose position on b is offset more than that on a.
func (t *Tensor) DiagonalOffset(a, b, offset int) *Tensor {
	const op = "DiagonalOffset"
	if a, b = t.axis(op, a), t.axis(op, b); a == b {
		panic(mistake(op, t).because("axis %d is given twice", a))
	}
	offset = min(max(offset, -t.shape[a]), t.shape[b])
	row, column := max(-offset, 0), max(offset, 0)
	n := min(t.shape[a]-row, t.shape[b]-column)
	square := t.Narrow(a, row, n).Narrow(b, column, n)
	elements := square.gather(op, b, t.dev.positions(line(len(t.shape), a, n)...).expand(resized(square.shape, b, 1)))
	return elements.moveAxis(a, len(t.shape)-1).reshape(append(replaced(replaced(t.shape, max(a, b)), min(a, b)), n)).withRule(op, func(c chain) *Tensor {
		g := c.g.Unsqueeze(min(a, b)).Unsqueeze(max(a, b)).Transpose(a, -1).Flatten(-2, -1)
		at := func(axis, from int) *Tensor {
			return g.dev.positions(line(len(g.shape), axis, c.x().shape[axis])...).Sub(sized(from))
		}
		return g.padWith(0, a, row, c.x().shape[a]-row-n).only(at(a, row).Eq(at(b, column)))
	}, t)
}

// SplitSizes cuts an axis into parts of the given sizes, which add up to it.
func (t *Tensor) SplitSizes(axis int, sizes ...int) []*Tensor {
	axis = t.axis("SplitSizes", axis)
	var parts []*Tensor
	start := 0
	for _, size := range sizes {
		if size < 0 || size > t.shape[axis]-start {
			break
		}
		parts, start = append(parts, t.Narrow(axis, start, size)), start+size
	}
	if len(parts) != len(sizes) || start != t.shape[axis] {
		panic(mistake("SplitSizes", t).because("sizes %v do not make up axis %d", slices.Clone(sizes), axis))
	}
	return parts
}

// Split cuts an axis into parts of one size. The last is smaller if need be.
func (t *Tensor) Split(axis, size int) []*Tensor {
	axis = t.axis("Split", axis)
	if size < 1 {
		panic(mistake("Split", t).because("the size %d is not positive", size))
	}
	parts := make([]*Tensor, max(countSteps(0, t.shape[axis], size), 1))
	for i := range parts {
		parts[i] = t.Narrow(axis, i*size, min(size, t.shape[axis]-i*size))
	}
	return parts
}

// Chunk is [Tensor.Split] by the least size that gives no more than the given number of parts.
func (t *Tensor) Chunk(axis, chunks int) []*Tensor {
	axis = t.axis("Chunk", axis)
	if checkCount("Chunk", "the number of chunks", chunks, 1); t.shape[axis] == 0 {
		return slices.Repeat([]*Tensor{t}, chunks)
	}
	return t.Split(axis, ceilDiv(t.shape[axis], chunks))
}

// Unbind returns each entry of an axis, as [Tensor.Select] does.
func (t *Tensor) Unbind(axis int) []*Tensor {
	entries := make([]*Tensor, t.shape[t.axis("Unbind", axis)])
	for i := range entries {
		entries[i] = t.Select(axis, i)
	}
	return entries
}

// Unfold returns the windows of the given size that start step apart on an axis. That axis counts
// them, and a new last axis runs within each.
func (t *Tensor) Unfold(axis, size, step int) *Tensor {
	axis = t.axis("Unfold", axis)
	checkCount("Unfold", "the step", step, 1)
	if size < 0 || size > t.shape[axis] {
		panic(mistake("Unfold", t).because("a window of %d does not fit axis %d", size, axis))
	}
	return t.unfold("Unfold", axis, size, step, 1)
}

// unfold is Unfold for windows whose elements are dilation apart. At least one fits.
func (t *Tensor) unfold(name string, axis, size, step, dilation int) *Tensor {
	extent := (size-1)*dilation + 1
	count := (t.shape[axis]-extent)/step + 1
	shape := checkShape(name, append(resized(t.shape, axis, count), size))
	return t.view(name, graph.Unfold, shape, func(c chain) *Tensor {
		// Each element collects from the windows that reach it, which takes no atomic additions.
		d, n := c.g.dev, c.x().shape[axis]
		at := d.iota(I64, n, 1)
		window := at.TruncDiv(literal(step)).Sub(d.iota(I64, min(ceilDiv(extent, step), n)))
		offset := at.Sub(window.Mul(literal(step)))
		reached := offset.Lt(literal(extent)).And(offset.Fmod(literal(dilation)).Eq(literal(0)))
		index := Where(reached, window.Mul(literal(size)).Add(offset.TruncDiv(literal(dilation))), literal(-1))
		terms := c.g.moveAxis(len(shape)-1, axis+1).Flatten(axis, axis+1).take(name, axis, index)
		return terms.sum(resized(terms.shape, axis+1, 1)).reshape(c.x().shape)
	}, axis, step, dilation)
}
