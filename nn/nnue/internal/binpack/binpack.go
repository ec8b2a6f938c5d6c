// Package binpack reads Stockfish's training data.
//
// A file is chunks: "BINP", a size in four little-endian bytes, and that many bytes of chains. A chain is a stretch of
// one game. It starts with a stem, whose numbers are big-endian:
//
//	8 bytes   the occupied squares
//	16        a nibble for each, low first: see [Board.setUp]
//	2         the move: its kind in 2 bits, from in 6, to in 6, and in 2 what it promotes to, from a knight
//	2         the score, zigzag-coded
//	2         the result, zigzag-coded in 2 bits, and the ply in 14
//	2         the plies since a capture or a pawn's move
//	2         how many positions follow
//
// Each that follows is the one before after its move, and has only its own move and score, in bits that run from the
// top of each byte: see [chunk.move] and [chunk.change]. The next chain starts at a whole byte.
package binpack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"

	"github.com/weft-ml/weft/internal/files/input"
)

const (
	magic      = "BINP"
	headerSize = 8
	stemSize   = 34
	maxChunk   = 100 << 20 // Stockfish's limit; it writes about 1 MiB
)

// An Entry is a position with what is known of it. The score and the result are for the side to move.
type Entry struct {
	Board
	Score  int16
	Result int // -1, 0 or 1
	Ply    int

	move move
}

// Captures reports whether the move that was chosen takes a piece.
func (e *Entry) Captures() bool { return e.captures(e.move) }

// HasMagic reports whether a file starts with the signature.
func HasMagic(head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) }

// HasStem reports whether a valid stem follows the first header.
func HasStem(head []byte) bool {
	return len(head) >= headerSize+stemSize && new(Entry).setUp(head[headerSize:]) == nil
}

// Read calls yield with each entry in r, which is valid until the next, for as long as that returns true.
// It holds one chunk at a time.
func Read(r io.Reader, yield func(*Entry) bool) error {
	var data bytes.Buffer
	for offset := int64(0); ; offset += headerSize + int64(data.Len()) {
		var header [headerSize]byte
		n, err := io.ReadFull(r, header[:])
		size := int64(binary.LittleEndian.Uint32(header[len(magic):]))
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return cutShort(err, offset, n, headerSize)
		case !HasMagic(header[:]):
			return fmt.Errorf("corrupt at byte %d: a chunk starts with %q, not %q", offset, header[:len(magic)], magic)
		case size > maxChunk:
			return fmt.Errorf("corrupt at byte %d: a chunk has %d bytes, and the limit is %d MiB", offset, size, maxChunk>>20)
		}
		data.Reset()
		if _, err := io.CopyN(&data, r, size); err != nil { // Memory grows only with what arrives.
			return cutShort(err, offset, headerSize+data.Len(), headerSize+size)
		}
		for c := (chunk{data: data.Bytes()}); c.bit < 8*len(c.data); c.bit = (c.bit + 7) &^ 7 {
			start := offset + headerSize + int64(c.bit/8)
			if more, err := c.chain(yield); err != nil {
				return fmt.Errorf("corrupt at byte %d, in the game that starts at byte %d: %w", offset+headerSize+int64(min(c.bit/8, len(c.data))), start, err)
			} else if !more {
				return nil
			}
		}
	}
}

func cutShort(err error, offset int64, have int, want int64) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return input.Truncated("it ends at byte %d, but the chunk at byte %d needs %d more", offset+int64(have), offset, want-int64(have))
	}
	return fmt.Errorf("at byte %d: %w", offset+int64(have), err)
}

// setUp reads a stem into a zero Entry.
func (e *Entry) setUp(stem []byte) error {
	word := func(at int) uint16 { return binary.BigEndian.Uint16(stem[at:]) }
	m := int(word(24))
	e.move = move{kind: m >> 14, from: m >> 8 & 63, to: m >> 2 & 63, promoted: knight + m&3}
	e.Score, e.Result, e.Ply = unzigzag(word(26)), int(unzigzag(word(28)>>14)), int(word(28)&(1<<14-1))
	if e.Result < -1 {
		return errors.New("the result is not a win, a draw or a loss")
	}
	return e.Board.setUp(binary.BigEndian.Uint64(stem), stem[8:24])
}

func unzigzag(x uint16) int16 { return int16(x>>1) ^ -int16(x&1) }

// setUp fills an empty board. A nibble is a [Piece], or one of four that say more.
func (b *Board) setUp(occupied uint64, nibbles []byte) error {
	const passedPawn, whiteCastler, blackCastler, blackKingToMove = 12, 13, 14, 15
	if n := bits.OnesCount64(occupied); n > 2*len(nibbles) {
		return fmt.Errorf("the board has %d pieces", n)
	}
	var kings [2]int
	for i := 0; occupied != 0; i, occupied = i+1, occupied&(occupied-1) {
		square, piece := bits.TrailingZeros64(occupied), Piece(nibbles[i/2]>>(i%2*4)&15)
		switch piece {
		case passedPawn:
			if square/8 != 3 && square/8 != 4 {
				return errors.New("a pawn that has just gone two forward is on neither middle rank")
			}
			piece, b.enPassant = Piece(square/32), 1<<(square^8)
		case whiteCastler, blackCastler:
			piece, b.castlers = 2*rook+piece-whiteCastler, b.castlers|1<<square
		case blackKingToMove:
			piece, b.Side = 2*king+1, 1
		}
		switch b.put(square, piece); {
		case piece.Type() == king:
			kings[piece.Side()]++
		case piece.Type() == pawn && (square < 8 || square >= 56):
			return errors.New("a pawn is on the first or last rank")
		}
	}
	if kings != [2]int{1, 1} {
		return errors.New("each side must have one king")
	}
	return nil
}

// A chunk is read bit by bit. Past its end there are zeros.
type chunk struct {
	data []byte
	bit  int
}

var errOverrun = errors.New("it runs past the end of its chunk")

// chain yields the entries of the next chain, and reports whether yield wants more.
func (c *chunk) chain(yield func(*Entry) bool) (more bool, err error) {
	var e Entry
	stem := c.data[c.bit/8:]
	if len(stem) < stemSize {
		return false, errOverrun
	}
	if err := e.setUp(stem); err != nil {
		return false, err
	}
	c.bit += 8 * stemSize
	for range binary.BigEndian.Uint16(stem[stemSize-2:]) {
		if !e.playable(e.move) {
			return false, errors.New("a move cannot be played")
		}
		if !yield(&e) {
			return false, nil
		}
		e.play(e.move)
		m, known := c.move(&e.Board)
		change, fits := c.change()
		switch {
		case c.bit > 8*len(c.data):
			return false, errOverrun
		case !known:
			return false, errors.New("no move has the number given")
		case !fits:
			return false, errors.New("a score has more than 16 bits")
		}
		e.move, e.Score, e.Result, e.Ply = m, change-e.Score, -e.Result, e.Ply+1
	}
	return yield(&e), nil
}

// take returns the next n <= 8 bits.
func (c *chunk) take(n int) int {
	window := 0
	for at := c.bit / 8; at < c.bit/8+2; at++ {
		if window <<= 8; at < len(c.data) {
			window |= int(c.data[at])
		}
	}
	shift := 16 - c.bit%8 - n
	c.bit += n
	return window >> shift & (1<<n - 1)
}

// choice reads a number below count, in as few bits as those need.
func (c *chunk) choice(count int) (n int, ok bool) {
	n = c.take(bits.Len(uint(max(count, 1) - 1)))
	return n, n < count
}

func nthSquare(set uint64, n int) int {
	for range n {
		set &= set - 1
	}
	return bits.TrailingZeros64(set)
}

// move reads which of the side's pieces moves, and to which of its destinations, both by ascending square.
// A pawn that promotes has four choices for each, and a king's end with the rooks that it may castle with.
func (c *chunk) move(b *Board) (m move, ok bool) {
	n, ok := c.choice(bits.OnesCount64(b.sides[b.Side]))
	if !ok {
		return m, false
	}
	m.from = nthSquare(b.sides[b.Side], n)
	set := b.destinations(m.from)
	switch count, kind := bits.OnesCount64(set), b.Pieces[m.from].Type(); {
	case kind == pawn && m.from/8 == 6-5*b.Side:
		n, ok = c.choice(4 * count)
		m.kind, m.promoted, n = promotion, knight+n%4, n/4
	case kind == king:
		rooks := b.castlers & homeRank(b.Side)
		if n, ok = c.choice(count + bits.OnesCount64(rooks)); n >= count {
			m.kind, set, n = castling, rooks, n-count
		}
	default:
		if n, ok = c.choice(count); kind == pawn && b.enPassant>>nthSquare(set, n)&1 != 0 {
			m.kind = enPassant
		}
	}
	m.to = nthSquare(set, n)
	return m, ok
}

// change reads the sum of a score and the one before, which was the other side's. It is zigzag-coded in
// groups of 4 bits, low first, each after a bit that says whether another follows.
func (c *chunk) change() (sum int16, ok bool) {
	var x uint16
	for shift := 0; shift < 16; shift += 4 {
		group := c.take(5)
		if x |= uint16(group&15) << shift; group < 16 {
			return unzigzag(x), true
		}
	}
	return 0, false
}
