package gemm

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// A resident is the kernel for halves whose B is small, as in a narrow 1×1 convolution, a first layer or a
// grouped convolution. Those are bound by memory, and a tile's barriers and staging take longer than its sums.
//
// A block keeps B in shared memory, as fragments for mma.sync. Its warps then go their own ways. Each takes
// some rows at a time from global memory straight into fragments, and writes their sums straight back. The order of
// the depth and of the columns within the fragments is free, and is chosen so that lane 4g+t has whole vectors of row g:
//
//	depth    │ t = 0 │ t = 1 │ t = 2 │ t = 3 │ t = 0 │ …       columns  │ t = 0 │ t = 1 │ t = 2 │ t = 3 │
//	         └─piece─┘                                                  └────────────── band ───────────┘
type resident struct {
	squares int // of 16 rows, that a warp takes at once
	blocks  int // on a multiprocessor
}

const residentWarps = 8

func (r resident) String() string { return fmt.Sprintf("resident-%d-b%d", r.squares*square, r.blocks) }

// bandWidth returns the columns that a warp sums at once.
func bandWidth(p *problem) int { return min(max(asm.CeilPow2(p.N()), 8), 32) }

// pieceLength returns how much of A's depth one load takes.
func pieceLength(p *problem) int {
	if n := p.A.Run(depth); n < 8 || p.K() > square {
		return n
	}
	return 4
}

// squaresDeep returns the MMAs along the depth.
func squaresDeep(p *problem) int {
	turn := max(4*pieceLength(p), square)
	return asm.CeilDiv(p.K(), turn) * turn / square
}

func residentBytes(p *problem) int {
	return 2 * squaresDeep(p) * square * asm.CeilDiv(p.N(), bandWidth(p)) * bandWidth(p)
}

// newResident fits the kernel to a problem, and reports whether it is worth timing.
func newResident(p *problem, target asm.Target) (resident, bool) {
	const (
		narrow   = 48       // the depth or the columns
		maxBytes = 48 << 10 // of B
		maxLoads = 40       // of a row, by one lane
		maxHeld  = 12       // squares of A that are kept for further bands
	)
	deep, piece := squaresDeep(p), pieceLength(p)
	loads := 4 * deep / piece
	ok := asm.HasMMA(target, body.Halves[p.A.DType]) && p.K() > 0 && min(p.K(), p.N()) <= narrow &&
		p.M() >= 16*max(p.N(), square, 2*target.Multiprocessors/p.Batch) &&
		residentBytes(p) <= maxBytes && loads <= maxLoads && (p.N() <= bandWidth(p) || deep <= maxHeld)
	registers := deep * 4 * max(2/piece, 1) // for one square
	if len(p.A.Bounds) > 0 {
		registers += 3 * loads
	}
	switch {
	case registers <= 8:
		return resident{squares: 2, blocks: 3}, ok
	case registers <= 32:
		return resident{squares: 1, blocks: 3}, ok
	case deep <= 2:
		return resident{squares: 2, blocks: 2}, ok
	}
	return resident{squares: 1, blocks: 2}, ok
}

func (r resident) cycles(p *problem, target asm.Target) float64 {
	const memoryRate = 7 // elements in a cycle of a multiprocessor
	return launchCycles + float64(p.Batch*p.M())*float64(p.K()+p.N())/memoryRate/float64(target.Multiprocessors)
}

// A residence is a resident kernel under construction.
type residence struct {
	resident
	k           *kernel
	p           *problem
	matrix      asm.Value
	shared      asm.Value // B, as [band, square of the depth, 8 columns, lane] of two words
	row, member asm.Value // of the lane: g and t
	piece, band int
}

func (r resident) program(p *problem, target asm.Target, _ place) asm.Program {
	const threads = 32 * residentWarps
	k := newKernel(target, "gemm_resident")
	k.MinBlocks = r.blocks
	w := &residence{resident: r, k: k, p: p, row: k.Div(k.Lane(), 4), member: k.Rem(k.Lane(), 4), piece: pieceLength(p), band: bandWidth(p)}
	w.shared = k.Shared(residentBytes(p), body.VectorBytes)

	// The matrices of a batch are groups of channels, whose blocks should read the same pixels at the same time.
	rows := r.squares * square
	turns := asm.CeilDiv(p.M(), rows*residentWarps)
	parts := asm.CeilDiv(turns, asm.CeilDiv(turns, max(r.blocks*target.Multiprocessors/p.Batch, 1)))
	var part asm.Value
	part, w.matrix = k.DivMod(k.Block(0), k.Divisor(asm.U32, p.Batch))
	a, out := k.array(&p.A, p.Batch), newResult(k, p)
	k.AwaitInputs()
	w.settle()
	pieces := w.pieces(a)
	first := k.MulAdd(k.MulAdd(part, residentWarps, k.Div(k.Thread(), 32)), rows, 0)
	k.For(first, out.m, k.Size(parts*residentWarps*rows), func(top asm.Value) { w.multiply(a, pieces, out, k.Add(top, w.row)) })
	return asm.Program{Launches: []asm.Launch{k.Launch(threads, parts*p.Batch)}}
}

// position returns the place in depth of element i of those that this lane has of a row or a column.
func (w *residence) position(i asm.Value) asm.Value {
	return w.k.MulAdd(w.k.MulAdd(w.k.Div(i, w.piece), 4, w.member), w.piece, w.k.Rem(i, w.piece))
}

// settle copies B to shared memory.
func (w *residence) settle() {
	const inFlight = 4
	k, p := w.k, w.p
	b, eights, deep := k.array(&p.B, p.Batch), w.band/8, squaresDeep(p)
	run, count := min(p.B.Run(depth), w.piece, 4), k.Size(residentBytes(p)/256)
	n, end := k.Size(p.N()), k.Size(p.K())
	k.For(k.Div(k.Thread(), 32), count, inFlight*residentWarps, func(first asm.Value) {
		var loaded [inFlight][]asm.Value
		for i := range loaded {
			fragment := k.Add(first, i*residentWarps)
			step, band := k.Rem(k.Div(fragment, eights), deep), k.Div(fragment, eights*deep)
			// Column 2t+j of each 8 gives its sums to lane t.
			column := k.MulAdd(k.MulAdd(k.Div(w.row, 2), eights, k.Rem(fragment, eights)), 2, k.MulAdd(band, w.band, k.Rem(w.row, 2)))
			line := b.line(w.matrix, column)
			for j := 0; j < 4; j += run {
				position := w.position(k.MulAdd(step, 4, j))
				at, exists := b.element(line, position, 0)
				loaded[i] = append(loaded[i], k.loadWords(b.DType, run, at, k.Both(exists, k.And(k.Lt(column, n), k.Lt(position, end))))...)
			}
		}
		for i, words := range loaded {
			fragment := k.Add(first, i*residentWarps)
			to := asm.Shared.At(k.MulAdd(k.MulAdd(fragment, 32, k.Lane()), 8, w.shared))
			k.When(k.Lt(fragment, count), func() { k.Store(to, k.pairs(words)...) })
		}
	})
	k.Barrier()
}

// pairs returns halves from [kernel.loadWords] two to a word.
func (k *kernel) pairs(words []asm.Value) (pairs []asm.Value) {
	if words[0].Type != asm.U16 {
		return words
	}
	for pair := range slices.Chunk(words, 2) {
		pairs = append(pairs, k.Join(pair[0], pair[1]))
	}
	return pairs
}

// pieces returns for each of the lane's pieces the function that loads it from a line.
func (w *residence) pieces(a *array) (loads []func(line) []asm.Value) {
	k, first, end := w.k, w.k.Mul(w.member, w.piece), w.k.Size(w.p.K())
	for plus := 0; plus < squaresDeep(w.p)*square; plus += 4 * w.piece {
		var within asm.Value
		if plus+4*w.piece > w.p.K() {
			within = k.Lt(k.Add(first, plus), end)
		}
		a.element(a.line(w.matrix, asm.Int(asm.U32, 0)), first, plus) // so that the depth's part of it is computed before the loop
		loads = append(loads, func(l line) []asm.Value {
			at, exists := a.element(l, first, plus)
			return k.loadWords(a.DType, w.piece, at, k.Both(exists, within))
		})
	}
	return loads
}

// multiply computes the lane's row and every eighth after it, of the warp's squares.
func (w *residence) multiply(a *array, pieces []func(line) []asm.Value, out *result, row asm.Value) {
	const ahead = 48 // words on their way
	k, p, eights, deep := w.k, w.p, w.band/8, squaresDeep(w.p)
	lines, words := make([]line, 2*w.squares), make([][]asm.Value, 2*w.squares)
	for i := range lines {
		lines[i] = a.line(w.matrix, k.Min(k.Add(row, 8*i), k.Sub(out.m, 1))) // Those beyond the last repeat it.
	}
	perSquare, asked := 2*max(2/w.piece, 1), 0 // words of a row
	fetch := func(squares int) {
		for ; asked < len(pieces) && len(words[0]) < squares*perSquare; asked++ {
			for i, l := range lines {
				words[i] = append(words[i], pieces[asked](l)...)
			}
		}
	}
	sumBand := func(band asm.Value) {
		sums := k.Zeros(asm.F32, w.squares*eights*4)
		from := asm.Shared.At(k.MulAdd(band, deep*eights*256, k.MulAdd(k.Lane(), 8, w.shared)))
		for step := range deep {
			fetch(step + 1 + ahead/(len(lines)*perSquare))
			for j := range eights {
				b := k.LoadVector(asm.U32, 2, from.Plus((step*eights+j)*256))
				for i := range w.squares {
					upper, lower := k.pairs(words[2*i][step*perSquare:][:perSquare]), k.pairs(words[2*i+1][step*perSquare:][:perSquare])
					k.MMA(body.Halves[a.DType], sums[(i*eights+j)*4:][:4], []asm.Value{upper[0], lower[0], upper[1], lower[1]}, b)
				}
			}
		}
		strips := make([]strip, len(lines))
		for i := range strips {
			strips[i] = strip{matrix: w.matrix, row: k.Add(row, 8*i), column: k.MulAdd(band, w.band, k.Mul(w.member, 2*eights))}
			for j := range eights {
				strips[i].sums = append(strips[i].sums, sums[(i/2*eights+j)*4+i%2*2:][:2]...)
			}
		}
		out.write(strips...)
	}
	if bands := asm.CeilDiv(p.N(), w.band); bands > 1 {
		fetch(deep)
		k.For(asm.Int(asm.U32, 0), k.Size(bands), 1, sumBand)
		return
	}
	sumBand(asm.Int(asm.U32, 0))
}
