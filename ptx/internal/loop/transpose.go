package loop

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// tileSide is the number of threads along each side of a transposed tile.
const tileSide = 16

// crossing returns an axis other than the last that some operand lies along, if both are long
// enough to fill tiles, and otherwise -1.
func (n shaped) crossing() int {
	last := len(n.Axes) - 1
	for a, axis := range n.Axes[:last] {
		if min(axis.Size, n.Axes[last].Size) >= tileSide && slices.ContainsFunc(n.streams(a), func(i int) bool {
			return max(n.Args[i].Strides[last], -n.Args[i].Strides[last]) > 1
		}) {
			return a
		}
	}
	return -1
}

// transpose gives each thread a small tile, which every operand reads or writes in vectors along
// its own axis. A warp is 8 threads along the last axis by 4 across, so both kinds of access fill
// whole sectors, and shared memory is not needed.
func (s *Sequence) transpose(n shaped, across int, name string, work Work) {
	last := len(n.Axes) - 1
	n = n.withInnermost(across).withInnermost(last - 1)
	widths := [2]int{n.width(last-1, n.streams(last-1)), min(n.width(last, n.streams(last)), 4)}
	if loads := n.crossingLoads(); loads != nil && min(widths[0], widths[1]) == 1 {
		s.Launch(s.transposeShared(n, loads, name, work))
		return
	}
	sizes := n.Sizes(nest.Kept)
	var steps [2]int
	for side, width := range widths {
		steps[side] = max((2+2*side)/width, 1)
		sizes[last-1+side] = asm.CeilDiv(sizes[last-1+side], tileSide*steps[side]*width)
	}

	k, p := Start(n.Nest, s.Target, name+"_transposed")
	tile := p.Box(sizes, 1).Point(k.Convert(p.Index, k.Block(0)))
	lane, warp := k.Lane(), k.Div(k.Thread(), 32)
	within := [2]asm.Value{k.MulAdd(k.Div(warp, 2), 4, k.Div(lane, 8)), k.MulAdd(k.Rem(warp, 2), 8, k.Rem(lane, 8))}
	points := []body.Point{tile[:last-1]}
	for side, width := range widths {
		edge := p.Box([]int{n.Axes[last-1+side].Size}, width)
		first := p.Number(tile[last-1+side].Base, tileSide*steps[side], within[side])
		along := edge.Vectors(first, steps[side], tileSide)
		var longer []body.Point
		for _, point := range points {
			longer = append(longer, body.Cross([]body.Point{point}, along)...)
		}
		points = longer
	}
	work(k, p.Batch(points))
	s.Launch(k.Launch(tileSide*tileSide, nest.Volume(sizes)))
}

// crossingLoads lists the loads of the operands that lie along the last axis but one, if there are
// few of those and all are loaded.
func (n shaped) crossingLoads() []int {
	operands := n.streams(len(n.Axes) - 2)
	loads := n.Find(func(in backend.Instr, _ backend.Stage) bool {
		return in.Op == backend.Load && slices.Contains(operands, in.Index)
	})
	if len(loads) < len(operands) || len(loads) > 2 {
		return nil
	}
	return loads
}

// transposeShared is for odd sizes, at which small tiles would write parts of sectors. A block loads
// a tile with its warps lying across, and reads it back from shared memory with them lying along.
func (s *Sequence) transposeShared(n shaped, loads []int, name string, work Work) asm.Launch {
	const threads, across, along = 256, 32, 64
	last, sizes, sides := len(n.Axes)-1, n.Sizes(nest.Kept), [2]int{across, along}
	k, p := Start(n.Nest, s.Target, name+"_transposed")
	var ends [2]asm.Value
	for side, length := range sides {
		ends[side] = p.Size(sizes[last-1+side])
		sizes[last-1+side] = asm.CeilDiv(sizes[last-1+side], length)
	}
	tile := p.Box(sizes, 1).Point(k.Convert(p.Index, k.Block(0)))

	// cover spreads threads over the tile with neighbours on the given side. Slots number the tile's
	// elements with an odd pitch, so that neighbours on either side are in different banks.
	cover := func(fast int) (b *body.Batch, slot asm.Value, slotStep int) {
		var within [2]asm.Value
		within[fast], within[1-fast] = k.Rem(k.Thread(), sides[fast]), k.Div(k.Thread(), sides[fast])
		var points []body.Point
		for down := 0; down < sides[1-fast]; down += threads / sides[fast] {
			point := slices.Clone(tile)
			for side, length := range sides {
				c := body.Coord{Base: p.Number(tile[last-1+side].Base, length, within[side])}
				if side != fast {
					c.Plus = down
				}
				c.Valid = k.Lt(k.Add(c.Base, c.Plus), ends[side])
				point[last-1+side] = c
			}
			points = append(points, point)
		}
		return p.Batch(points), k.MulAdd(within[0], along+1, within[1]), threads / sides[fast] * [2]int{1, along + 1}[fast]
	}
	first, writeSlot, writeStep := cover(0)
	second, readSlot, readStep := cover(1)
	first.Compute(loads...)
	copies := make([][]body.Place, len(loads))
	for j, i := range loads {
		size := max(n.Body[i].Type.Size(), 4)
		base := k.Shared(across*(along+1)*size, size)
		for point := range first.Points {
			to := asm.Shared.At(k.Index(base, writeSlot, size)).Plus(point * writeStep * size)
			first.Write(body.Vector{Place: body.Place{Address: to}, Points: []int{point}}, i)
			from := asm.Shared.At(k.Index(base, readSlot, size)).Plus(point * readStep * size)
			copies[j] = append(copies[j], body.Place{Address: from, Align: size})
		}
	}
	k.Barrier()
	for j, i := range loads {
		second.Load(i, copies[j])
	}
	work(k, second)
	return k.Launch(threads, nest.Volume(sizes))
}
