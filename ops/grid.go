package ops

import "slices"

// A GridPadding says what [Tensor.GridSample] finds outside a picture.
type GridPadding uint8

// The paddings, with the meaning of PyTorch's padding_mode.
const (
	ZerosPadding      GridPadding = iota
	BorderPadding                 // the nearest element of the edge
	ReflectionPadding             // the picture's mirror image
)

// GridSample reads t [batch, channels, height, width] at the points (x, y) of grid [batch, rows, columns, 2], and returns
// [batch, channels, rows, columns]. For volumes, both have one more axis, and a point is (x, y, z).
//
// The coordinates -1 and 1 are the outer edges of the picture or, with alignCorners, the centres of its first and last
// elements. The mode is [Nearest], [Bilinear] or [Bicubic]. The grid may be F32 if t is F16 or BF16, and should be:
// BF16 cannot tell the pixels of a large picture apart.
func (t *Tensor) GridSample(grid *Tensor, mode Interpolation, padding GridPadding, alignCorners bool) *Tensor {
	const op = "GridSample"
	floats.check(op, t)
	t.parameter(op, "grid", required(op, grid), grid.shape)
	rank := len(t.shape)
	switch {
	case rank != 4 && rank != 5 || len(grid.shape) != rank || grid.shape[0] != t.shape[0] || grid.shape[rank-1] != rank-2:
		panic(mistake(op, t, grid).because("the input must be [batch, channels, height, width] and the grid [batch, rows, columns, 2], " +
			"or for volumes [batch, layers, rows, columns, 3]"))
	case slices.Contains(t.shape[2:], 0):
		panic(mistake(op, t, grid).because("the pictures are empty"))
	case mode != Nearest && mode != Bilinear && mode != Bicubic:
		panic(mistake(op, t, grid).because("the mode must be Nearest, Bilinear or Bicubic"))
	case padding > ReflectionPadding:
		panic(mistake(op, t, grid).because("%d is not a GridPadding", padding))
	}
	attr := []int{int(mode), int(padding), 0}
	if alignCorners {
		attr[2] = 1
	}
	return call(op, gridSample, t.dtype, checkShape(op, slices.Concat(t.shape[:2], grid.shape[1:rank-1])), attr, t, grid)
}

// longPixel is the number of channels from which it pays to move them last, so that a tap reads whole cache lines.
const longPixel = 16

func gridSample(in []*Tensor, attr []int) *Tensor {
	const op = "GridSample"
	x, grid := in[0], in[1].wide().Flatten(1, -2)
	batch, spatial, points := x.shape[0], x.shape[2:], in[1].shape[1:len(x.shape)-1]
	s, n := sampler{Interpolation(attr[0]), GridPadding(attr[1]), attr[2] == 1}, len(spatial)
	// eachAxis returns the taps of each spatial axis, from coordinates and numbers of terms that lay has put in shape.
	eachAxis := func(lay func(axis int, coordinates, terms *Tensor) (_, _ *Tensor)) []taps {
		axes := make([]taps, n)
		for i, size := range spatial {
			coordinates, terms := lay(i, grid.Select(2, n-1-i).reshape([]int{1, batch, 1, grid.shape[1]}), x.dev.iota(I32, s.reach()))
			axes[i] = s.taps(coordinates, terms, size)
		}
		return axes
	}
	if x.shape[1] >= longPixel {
		axes := eachAxis(func(_ int, at, terms *Tensor) (_, _ *Tensor) { return at, terms.Reshape(-1, 1, 1, 1) })
		return x.sumPixels(op, x.dev.positions(1, batch, 1, 1), axes...).Cast(x.dtype).Select(1, 0).Transpose(1, 2).Unflatten(2, points...)
	}
	all := checkShape(op, append(slices.Repeat([]int{s.reach()}, n), batch, x.shape[1], grid.shape[1]))
	out := x.sumInPlanes(op, eachAxis(func(axis int, at, terms *Tensor) (_, _ *Tensor) {
		return at.raised(len(all)), terms.reshape(line(len(all), axis, s.reach()))
	})...)
	if s.mode != Bicubic {
		// Taps that are broadcast get stored, which suits the gradient. But these are cheaper to compute for each term than to read.
		out = x.sumInPlanes(op, eachAxis(func(axis int, at, terms *Tensor) (_, _ *Tensor) {
			return at.expand(all), terms.reshape(line(len(all), axis, s.reach())).expand(all)
		})...).standingFor(out)
	}
	return out.Cast(x.dtype).Unflatten(2, points...)
}

// A sampler reads between and around the elements of an axis.
type sampler struct {
	mode    Interpolation
	padding GridPadding
	aligned bool
}

// reach returns the number of terms on one axis.
func (s sampler) reach() int {
	return map[Interpolation]int{Nearest: 1, Bilinear: 2, Bicubic: 4}[s.mode]
}

// taps returns the terms with the given numbers, for coordinates on an axis of n elements.
func (s sampler) taps(coordinates, term *Tensor, n int) taps {
	at := coordinates.Add(literal(1)).Mul(sized(n) / 2).Sub(literal(0.5))
	if s.aligned {
		at = coordinates.Add(literal(1)).Mul(sized(n-1) / 2)
	}
	if s.padding != ReflectionPadding { // Further out nothing changes, and an infinity has no neighbours.
		at = at.Clamp(literal(-3), sized(n+2))
	}
	var near, weight *Tensor
	switch s.mode {
	case Nearest:
		near = s.padded(at, n).Round()
		weight = Where(at.IsNaN(), at.stopGradient(), literal(1))
	case Bilinear:
		at = s.padded(at, n)
		near = at.neighbour(term, 2)
		share := at.Sub(at.Floor())
		weight = Where(term.Cast(Bool), share, share.RSub(literal(1)))
	default: // It is each neighbour that is brought inside, and not the point.
		near = at.neighbour(term, 4)
		near, weight = s.padded(near, n).Round(), cubic(near.Sub(at), -0.75)
	}
	return taps{Where(near.Ge(literal(0)).And(near.Lt(sized(n))), near, literal(-1)).Cast(positionType(n)), weight}
}

// padded brings positions on an axis of n elements inside it, unless zeros surround it.
func (s sampler) padded(at *Tensor, n int) *Tensor {
	if s.padding == ZerosPadding {
		return at
	}
	mirror, span := literal(-0.5), sized(n)
	if s.aligned {
		mirror, span = 0, sized(n-1)
	}
	if s.padding == ReflectionPadding && span > 0 {
		at = at.Sub(mirror)
		at = at.Sub(at.Div(2 * span).Round().Mul(2 * span)).Abs().Add(mirror)
	}
	return Where(at.Ge(sized(n-1)), sized(n-1), at.ReLU())
}

// AffineGrid returns the grid, for [Tensor.GridSample] with the same alignCorners, of the affine maps t [batch, 2, 3] on
// pictures of the given height and width; or of t [batch, 3, 4] on volumes. For F16 and BF16 it is F32.
func (t *Tensor) AffineGrid(alignCorners bool, sizes ...int) *Tensor {
	const op = "AffineGrid"
	floats.check(op, t)
	n := len(sizes)
	if n != 2 && n != 3 || slices.Min(sizes) < 1 || len(t.shape) != 3 || t.shape[1] != n || t.shape[2] != n+1 {
		panic(mistake(op, t).because("the maps must be [batch, 2, 3] for two positive sizes, or [batch, 3, 4] for three; the sizes are %v", slices.Clone(sizes)))
	}
	checkShape(op, slices.Concat(t.shape[:2], sizes))
	columns := t.wide().reshape(slices.Concat(t.shape[:2], ones(n), t.shape[2:])).Unbind(-1)
	grid := columns[n]
	for i, size := range sizes {
		span := size
		if alignCorners {
			span = max(size-1, 1)
		}
		at := t.dev.iota(I64, line(n, i, size)...).Cast(grid.dtype).Mul(literal(2)).Sub(sized(size - 1)).Div(sized(span))
		grid = grid.Add(at.Mul(columns[n-1-i]))
	}
	return grid.moveAxis(1, n+1)
}
