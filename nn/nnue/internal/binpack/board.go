package binpack

import "math/bits"

// A Piece is twice its type, plus 1 if it is Black's.
type Piece uint8

// The types of piece.
const (
	pawn = iota
	knight
	bishop
	rook
	queen
	king
)

// Type returns 0 for a pawn, and so on through knight, bishop, rook and queen to 5 for a king.
func (p Piece) Type() int { return int(p >> 1) }

// Side returns 0 for White and 1 for Black.
func (p Piece) Side() int { return int(p & 1) }

// A Board is a position. Squares count from a1 = 0 to h8 = 63, and a set of them has a bit for each.
type Board struct {
	Pieces [64]Piece // of the occupied squares
	Side   int       // to move

	sides     [2]uint64
	kings     [2]int
	castlers  uint64 // the rooks that may still castle
	enPassant uint64 // the square on which a pawn may so capture
}

// Occupied returns the squares that have a piece.
func (b *Board) Occupied() uint64 { return b.sides[0] | b.sides[1] }

func (b *Board) put(square int, p Piece) {
	b.remove(square)
	b.Pieces[square] = p
	if b.sides[p.Side()] |= 1 << square; p.Type() == king {
		b.kings[p.Side()] = square
	}
}

func (b *Board) remove(square int) {
	b.sides[0] &^= 1 << square
	b.sides[1] &^= 1 << square
}

// has reports whether a square has the piece of the given type and side.
func (b *Board) has(square, kind, side int) bool {
	return b.sides[side]>>square&1 != 0 && b.Pieces[square].Type() == kind
}

func homeRank(side int) uint64 { return 0xff << (56 * side) }

// Steps are in files and ranks. Of directions, the first four are a rook's and the first of each pair goes up the squares.
var (
	directions = [8][2]int{{1, 0}, {-1, 0}, {0, 1}, {0, -1}, {1, 1}, {-1, -1}, {-1, 1}, {1, -1}}

	knightAttacks = reach(1, [][2]int{{1, 2}, {2, 1}, {2, -1}, {1, -2}, {-1, -2}, {-2, -1}, {-2, 1}, {-1, 2}}...)
	kingAttacks   = reach(1, directions[:]...)
	pawnAttacks   = [2][64]uint64{reach(1, [2]int{-1, 1}, [2]int{1, 1}), reach(1, [2]int{-1, -1}, [2]int{1, -1})}
	rays          = func() (all [8][64]uint64) {
		for i, step := range directions {
			all[i] = reach(7, step)
		}
		return all
	}()
)

// reach returns, for each square, those that up to count of one of the steps lead to.
func reach(count int, steps ...[2]int) (sets [64]uint64) {
	for square := range sets {
		for _, step := range steps {
			for n := 1; n <= count; n++ {
				if file, rank := square%8+n*step[0], square/8+n*step[1]; uint(file) < 8 && uint(rank) < 8 {
					sets[square] |= 1 << (8*rank + file)
				}
			}
		}
	}
	return sets
}

// attacks returns the squares that a piece of the given type and side attacks from a square.
func (b *Board) attacks(from, kind, side int) (set uint64) {
	first, end := 0, len(rays)
	switch kind {
	case pawn:
		return pawnAttacks[side][from]
	case knight:
		return knightAttacks[from]
	case king:
		return kingAttacks[from]
	case bishop:
		first = 4
	case rook:
		end = 4
	}
	for i := first; i < end; i++ {
		ray := rays[i][from]
		switch blockers := ray & b.Occupied(); {
		case blockers == 0:
		case i%2 == 0:
			ray &^= rays[i][bits.TrailingZeros64(blockers)]
		default:
			ray &^= rays[i][bits.Len64(blockers)-1]
		}
		set |= ray
	}
	return set
}

// InCheck reports whether the king of the side to move is attacked.
func (b *Board) InCheck() bool {
	for kind := pawn; kind <= king; kind++ {
		for set := b.attacks(b.kings[b.Side], kind, b.Side) & b.sides[1-b.Side]; set != 0; set &= set - 1 {
			if b.Pieces[bits.TrailingZeros64(set)].Type() == kind {
				return true
			}
		}
	}
	return false
}

// destinations returns where the piece on a square may go, castling aside, whether or not that leaves its king in check.
func (b *Board) destinations(from int) uint64 {
	kind := b.Pieces[from].Type()
	set := b.attacks(from, kind, b.Side)
	if kind != pawn {
		return set &^ b.sides[b.Side]
	}
	forward := func(set uint64) uint64 { return bits.RotateLeft64(set, 8-16*b.Side) &^ b.Occupied() }
	pushes := forward(1 << from)
	if from/8 == 1+5*b.Side {
		pushes |= forward(pushes)
	}
	return pushes | set&(b.sides[1-b.Side]|b.enPassant)
}

// The kinds of move, as a stem numbers them.
const (
	normal = iota
	promotion
	castling // from the king's square to the rook's
	enPassant
)

type move struct {
	kind, from, to int
	promoted       int // a type of piece
}

func (b *Board) captures(m move) bool {
	return m.from != m.to && (m.kind == enPassant || b.sides[1-b.Side]>>m.to&1 != 0)
}

// playable reports whether m leaves a board that can be played on: with both kings, and no pawn on a last rank.
func (b *Board) playable(m move) bool {
	us, to := b.Side, uint64(1)<<m.to
	switch kind := b.Pieces[m.from].Type(); {
	case b.sides[us]>>m.from&1 == 0 || m.to == b.kings[1-us]:
		return false
	case m.kind == castling:
		kingTo, rookTo := m.castled()
		return kind == king && m.from/8 == m.to/8 && b.has(m.to, rook, us) && b.Occupied()&^(to|1<<m.from)&(1<<kingTo|1<<rookTo) == 0
	case m.kind == enPassant:
		return kind == pawn && m.to/8 == 5-3*us && b.Occupied()&to == 0 && b.has(m.to^8, pawn, 1-us)
	default:
		return b.destinations(m.from)&to != 0 && (m.kind == promotion) == (kind == pawn && to&homeRank(1-us) != 0)
	}
}

// castled returns where castling puts the king and the rook.
func (m move) castled() (kingTo, rookTo int) {
	if m.to > m.from {
		return m.from&^7 + 6, m.from&^7 + 5
	}
	return m.from&^7 + 2, m.from&^7 + 3
}

// play makes a playable move.
func (b *Board) play(m move) {
	us, piece := b.Side, b.Pieces[m.from]
	b.Side, b.enPassant = 1-us, 0
	if b.castlers &^= 1<<m.from | 1<<m.to; piece.Type() == king {
		b.castlers &^= homeRank(us)
	}
	switch b.remove(m.from); m.kind {
	case castling:
		kingTo, rookTo := m.castled()
		b.remove(m.to)
		b.put(rookTo, Piece(2*rook+us))
		m.to = kingTo
	case promotion:
		piece = Piece(2*m.promoted + us)
	case enPassant:
		b.remove(m.to ^ 8)
	}
	if b.put(m.to, piece); piece.Type() == pawn && m.from^m.to == 16 {
		b.offerEnPassant(m.to)
	}
}

// offerEnPassant notes the square behind a pawn that has gone two forward, if it can legally be captured there.
// Whether it can decides how the next move is numbered.
func (b *Board) offerEnPassant(square int) {
	behind := square ^ 8
	for set := pawnAttacks[1-b.Side][behind]; set != 0; set &= set - 1 {
		if from := bits.TrailingZeros64(set); b.has(from, pawn, b.Side) {
			after := *b
			after.remove(from)
			after.remove(square)
			if after.put(behind, b.Pieces[from]); !after.InCheck() {
				b.enPassant = 1 << behind
			}
		}
	}
}
