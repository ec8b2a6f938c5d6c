package quant

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"sync"

	"github.com/weft-ml/weft/backend"
)

// A Packer converts rows between the blocks of a file and the bands of a [backend.Linear]. Both hold the same bits, so it
// loses nothing. It is for one goroutine.
type Packer struct {
	t       Type
	columns int
	moves   []move
	row     []byte   // in a file's blocks, filled up to whole blocks of the format and with room to read a word at its end
	words   []uint32 // the same row in the format's blocks
}

// NewPacker returns a packer for rows of the given length, which is a whole number of blocks.
func (t Type) NewPacker(columns int) *Packer {
	p := &Packer{t: t, columns: columns}
	if f := t.Format(); f.Quantized() {
		blocks := (columns + f.Block - 1) / f.Block
		p.moves, p.row, p.words = allMoves()[t], make([]byte, t.Bytes(blocks*f.Block)+4), make([]uint32, blocks*f.Words())
	}
	return p
}

// Lines returns the type of a band, and the length of its first axis: it is [lines, backend.Band].
func (p *Packer) Lines() (dtype backend.DType, lines int) {
	switch p.t {
	case F16:
		return backend.F16, p.columns
	case BF16:
		return backend.BF16, p.columns
	}
	return backend.U32, len(p.words)
}

// Pack sets a band to the given rows, of which there are [backend.Band] or fewer.
func (p *Packer) Pack(band, rows []byte) {
	size := p.t.Bytes(p.columns)
	if len(rows) < backend.Band*size {
		clear(band)
	}
	if p.moves == nil {
		p.packHalves(band, rows)
		return
	}
	for lane := range len(rows) / size {
		row := rows[lane*size:][:size]
		for i, word := range p.packRow(row) {
			binary.LittleEndian.PutUint32(band[4*(i*backend.Band+lane):], word)
		}
	}
}

// packHalves transposes four rows by four columns at a time, and what is left one by one.
func (p *Packer) packHalves(band, rows []byte) {
	const line, even, low = 2 * backend.Band, 0x0000ffff0000ffff, 0xffffffff
	size, le := 2*p.columns, binary.LittleEndian
	lanes := len(rows) / size
	for i := 0; i+4 <= p.columns; i += 4 {
		for lane := 0; lane+4 <= lanes; lane += 4 {
			from, to := rows[lane*size+2*i:], band[i*line+2*lane:]
			a, b, c, d := le.Uint64(from), le.Uint64(from[size:]), le.Uint64(from[2*size:]), le.Uint64(from[3*size:])
			a, b, c, d = a&even|b&even<<16, a>>16&even|b&^even, c&even|d&even<<16, c>>16&even|d&^even
			le.PutUint64(to[3*line:], b>>32|d&^low)
			le.PutUint64(to[2*line:], a>>32|c&^low)
			le.PutUint64(to[line:], b&low|d<<32)
			le.PutUint64(to, a&low|c<<32)
		}
	}
	for lane := range lanes {
		first := p.columns &^ 3
		if lane >= lanes&^3 {
			first = 0
		}
		for i := first; i < p.columns; i++ {
			le.PutUint16(band[i*line+2*lane:], le.Uint16(rows[lane*size+2*i:]))
		}
	}
}

// Unpack sets rows to the first of those in a band.
func (p *Packer) Unpack(rows, band []byte) {
	size := p.t.Bytes(p.columns)
	for lane := range len(rows) / size {
		row := rows[lane*size:][:size]
		if p.moves == nil {
			for i := range p.columns {
				binary.LittleEndian.PutUint16(row[2*i:], binary.LittleEndian.Uint16(band[2*(i*backend.Band+lane):]))
			}
			continue
		}
		for i := range p.words {
			p.words[i] = binary.LittleEndian.Uint32(band[4*(i*backend.Band+lane):])
		}
		copy(row, p.unpackRow())
	}
}

func (p *Packer) steps() (bytes, words int) {
	f := p.t.Format()
	return p.t.Bytes(f.Block), f.Words()
}

func (p *Packer) packRow(row []byte) []uint32 {
	clear(p.row[copy(p.row, row):])
	clear(p.words)
	bytes, words := p.steps()
	src, dst := p.row, p.words
	for _, m := range p.moves {
		for from, to := m.from, m.to; to < len(dst); from, to = from+bytes, to+words {
			dst[to] |= bits.RotateLeft32(binary.LittleEndian.Uint32(src[from:from+4]), m.rotation)&m.mask ^ m.flip
		}
	}
	return dst
}

func (p *Packer) unpackRow() []byte {
	clear(p.row)
	bytes, words := p.steps()
	for _, m := range p.moves {
		for from, to := m.from, m.to; to < len(p.words); from, to = from+bytes, to+words {
			at := p.row[from : from+4]
			binary.LittleEndian.PutUint32(at, binary.LittleEndian.Uint32(at)|bits.RotateLeft32(p.words[to]&m.mask^m.flip, -m.rotation))
		}
	}
	return p.row
}

// A move takes bits from the word at byte from of a file's blocks to word to of the format's block.
type move struct {
	from, to, rotation int
	mask, flip         uint32 // after the rotation
}

var allMoves = sync.OnceValue(func() (all [len(table)][]move) {
	for t, e := range table {
		if e.format.Quantized() {
			all[t] = e.moves()
		}
	}
	return all
})

// moves follows each bit of a block from the file to the format, and joins those that go the same way.
func (e entry) moves() (moves []move) {
	f, blocks := e.format, e.format.Block/e.weights
	floats := f.Floats().Count
	if f.Min {
		floats /= 2
	}
	for _, part := range []struct {
		pieces       []piece
		field        backend.Field
		first, count int
	}{{e.scale, f.Floats(), 0, floats}, {e.minimum, f.Floats(), floats, floats}, {e.subs, f.Subs(), 0, f.Subs().Count}, {e.codes, f.Codes(), 0, f.Block}} {
		each := part.count / blocks
		for _, p := range part.pieces {
			for block := range blocks {
				for i := range cmp.Or(p.count, each) {
					for b := range p.width {
						to := locate(part.field, part.first+block*each+p.first+i, p.low+b)
						moves = addBit(moves, 8*block*e.bytes+p.bit(i)+b, to, p.flip && b == p.width-1)
					}
				}
			}
		}
	}
	return moves
}

// locate returns where in a block a bit of number i of a field is.
func locate(f backend.Field, i, bit int) (at int) {
	for p := range f.Planes {
		if word, shift := p.Locate(i); bit >= p.Low {
			at = 32*word + shift + bit - p.Low
		}
	}
	return at
}

// addBit has one of the moves, or a new one, take a bit from one place to another.
func addBit(moves []move, from, to int, flip bool) []move {
	i := len(moves) - 1
	for ; i >= 0; i-- {
		if m, bit := moves[i], from-8*moves[i].from; m.to == to/32 && 0 <= bit && bit < 32 && (bit+m.rotation)%32 == to%32 {
			break
		}
	}
	if i < 0 {
		i, moves = len(moves), append(moves, move{from: from / 8, to: to / 32, rotation: (to - from%8 + 32) % 32})
	}
	if moves[i].mask |= 1 << (to % 32); flip {
		moves[i].flip |= 1 << (to % 32)
	}
	return moves
}
