package sorting

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/scan"
)

// wholeRows sorts a row in each block, from the least digit to the greatest.
func (st sorter) wholeRows(from, to state) asm.Launch {
	t := st.newTile("sort_rows", asm.CeilPow2(asm.CeilDiv(st.n, threads)))
	k := t.k
	keys, origins := t.load(from)
	for i := range keys {
		keys[i], origins[i] = k.Var(keys[i]), k.Var(origins[i])
	}
	reorder := t.reorderer()
	k.For(asm.Int(asm.U32, 0), 8*st.key.Size(), digitBits, func(shift asm.Value) {
		sortedKeys, sortedOrigins, _ := reorder(keys, origins, shift)
		for i := range keys {
			k.Set(keys[i], sortedKeys[i])
			k.Set(origins[i], sortedOrigins[i])
		}
	})
	write := to.writer(k)
	for i := range keys {
		k.When(t.valid(i), func() { write(t.row, t.position(i), keys[i], origins[i]) })
	}
	return t.launch()
}

// longRows takes three launches for each digit. The first counts each tile's keys by that digit, the second sums
// the counts over the tiles, and the third moves the keys to where those sums say.
func (st sorter) longRows(from, to state) {
	items := maxItems // for the longest runs in memory, unless that leaves multiprocessors short of blocks
	if st.rows*st.n < 4*threads*items*st.Target.Multiprocessors {
		items /= 2
	}
	tiles, storage := asm.CeilDiv(st.n, threads*items), backend.U32
	if st.key == asm.U64 {
		storage = backend.I64
	}
	counts, sums := st.Temporary(backend.U32, st.rows*digits, tiles), st.Temporary(backend.U32, st.rows*digits, tiles)
	var spare [2]state
	for i := range spare {
		spare[i] = state{st.Temporary(storage, st.rows, st.n), st.Temporary(backend.U32, st.rows, st.n)}
	}
	for pass := range st.key.Size() {
		next := spare[pass%2]
		if pass == st.key.Size()-1 {
			next = to
		}
		st.Launch(st.newTile("sort_count", items).count(from, pass, counts))
		scan.Add(st.Sequence, backend.Add, st.rows*digits, tiles, counts, sums)
		st.Launch(st.newTile("sort_move", items).move(from, pass, sums, next))
		from = next
	}
}

// ofDigit returns the row, among those of the counts, of the digit that has the thread's number.
func (t *tile) ofDigit() asm.Value {
	return t.k.MulAdd(t.row, digits, t.k.Convert(asm.U64, t.k.Thread()))
}

func (t *tile) count(from state, pass int, counts nest.Array) asm.Launch {
	k := t.k
	shift, tally, read := k.Size(pass*digitBits), k.Shared(4*digits, 4), t.reader(k, from)
	k.Store(word(k, tally, k.Thread()), asm.Int(asm.U32, 0))
	keys := make([]asm.Value, t.items)
	for i := range keys {
		keys[i] = read(t.row, t.position(i), t.valid(i))
	}
	k.Barrier()
	for _, key := range keys { // The padding counts for the last digit, after which nothing has to find its place.
		k.Write("red.shared.add", asm.U32, word(k, tally, digitOf(k, key, shift)), asm.Int(asm.U32, 1))
	}
	k.Barrier()
	k.Store(matrix(k, counts)(t.ofDigit(), t.number), k.Load(asm.U32, word(k, tally, k.Thread())))
	return t.launch()
}

// move orders a tile in shared memory first, so that neighbouring threads write neighbouring places.
func (t *tile) move(from state, pass int, sums nest.Array, to state) asm.Launch {
	k := t.k
	shift, sum, moves := k.Size(pass*digitBits), matrix(k, sums), k.Shared(4*digits, 4)
	keys, origins := t.load(from)

	// The tile's keys with a digit go after the row's with a lesser digit, and the earlier tiles' with the same.
	var earlier asm.Value
	k.When(k.Gt(t.number, 0), func() { earlier = k.Load(asm.U32, sum(t.ofDigit(), k.Sub(t.number, 1))) })
	lesser, _ := scan.NewPrefixes(k, backend.Add, backend.U32, threads, threads).Of(k.Load(asm.U32, sum(t.ofDigit(), k.Sub(t.tiles.Value, 1))))

	keys, origins, start := t.reorderer()(keys, origins, shift)
	k.Store(word(k, moves, k.Thread()), k.Sub(k.Add(lesser, earlier), start))
	k.Barrier()
	write := to.writer(k)
	for i, key := range keys {
		place := k.Add(k.Load(asm.U32, word(k, moves, digitOf(k, key, shift))), t.slot(i))
		k.When(t.valid(i), func() { write(t.row, place, key, origins[i]) })
	}
	return t.launch()
}
