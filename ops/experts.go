package ops

// expertTiles turn a grouped GEMM into a batched one whose sizes do not depend on data. The rows are sorted by their expert, and
// each expert's are filled up to whole tiles. A tile has as many rows as an expert gets on average, so there are at most twice as
// many tiles as experts, and never more than rows.
type expertTiles struct {
	height int
	expert *Tensor // [tiles], out of range for one that is not used
	slot   *Tensor // [rows], the place of each among the rows of all tiles; nil if each row is a tile
}

// tileByExpert arranges the rows that have the given experts, of count. A row whose expert is out of range is in no tile.
func tileByExpert(experts *Tensor, count int) expertTiles {
	const op = "ExpertLinear"
	d, rows := experts.dev, experts.shape[0]
	if rows <= count || count == 0 {
		return expertTiles{height: 1, expert: experts}
	}
	height := ceilDiv(rows, count)
	before := func(sizes *Tensor) *Tensor { return sizes.scan().Sub(sizes) }
	sizes := d.constant(I32, 0, count).scatterAdd(op, 0, experts, d.constant(I32, 1, rows))
	firstRow, firstTile := before(sizes), before(sizes.Add(sized(height-1)).TruncDiv(sized(height)))

	valid := experts.Ge(literal(0)).And(experts.Lt(sized(count)))
	order := Where(valid, experts, sized(count)).argSort(op, 0, Ascending)
	place := d.constant(I32, 0, rows).scatter(op, 0, order, d.iota(I32, rows))
	slot := Where(valid, place.Add(firstTile.Mul(sized(height)).Sub(firstRow).gather(op, 0, experts)), sized(-height))

	tiles := (rows + count*(height-1)) / height
	return expertTiles{height, d.constant(I32, -1, tiles).scatter(op, 0, slot.TruncDiv(sized(height)), experts), slot}
}

// gather returns x [rows, n] as [tiles, height, n], with zeros where there is no row.
func (t expertTiles) gather(x *Tensor) *Tensor {
	const op = "ExpertLinear"
	shape := []int{t.expert.shape[0], t.height, x.shape[1]}
	if t.slot != nil {
		x = x.take(op, 0, x.dev.constant(I32, -1, shape[0]*t.height).scatter(op, 0, t.slot, x.dev.iota(I32, x.shape[0])))
	}
	return x.reshape(shape)
}

// scatter undoes gather.
func (t expertTiles) scatter(y *Tensor) *Tensor {
	if y = asMatrix(y); t.slot == nil {
		return y
	}
	return y.take("ExpertLinear", 0, t.slot)
}

// sumByExpert returns [count, m, n]: for each expert, aᵀ·b over those rows of a [rows, m] and b [rows, n] that have it.
func sumByExpert(a, b, experts *Tensor, count int) *Tensor {
	tiles, dtype := tileByExpert(experts, count), a.dtype.Compute()
	terms := productIn(dtype, tiles.gather(a).Transpose(1, 2), tiles.gather(b))
	return a.dev.constant(dtype, 0, count, a.shape[1], b.shape[1]).scatterAdd("ExpertLinear", 0, tiles.expert.along("ExpertLinear", 0, terms.shape), terms)
}
