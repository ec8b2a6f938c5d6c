package nnue

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math/bits"

	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/internal/files/mmap"
	"github.com/weft-ml/weft/nn/nnue/internal/binpack"
)

// NoScore is the score by which a binpack marks a position that is there only to link its neighbours.
const NoScore = 32002

// An Entry is a position of a binpack, with what filters go by.
type Entry struct {
	Position
	Ply     int  // half-moves since the start of the game
	InCheck bool // whether the side to move is
	Capture bool // whether the move that the engine chose takes a piece
}

// Quiet is the usual filter. It keeps a position from ply 16 on that is not in check, whose move is no capture,
// and whose score is within ±10000.
func Quiet(e Entry) bool {
	return e.Ply >= 16 && !e.InCheck && !e.Capture && -10000 <= e.Score && e.Score <= 10000
}

// Filter keeps only the positions of a binpack for which keep, such as [Quiet], is true. Other formats have no
// moves to go by, and are filtered when they are written, so it does nothing to them.
func Filter(keep func(Entry) bool) OpenOption { return func(s *openSettings) { s.keep = keep } }

// ReadBinpack yields every position of a binpack, Stockfish's format, even those with [NoScore]. It holds about 1 MiB
// at a time. An error ends it, and names the byte offset.
func ReadBinpack(r io.Reader) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if err := binpack.Read(r, func(e *binpack.Entry) bool { return yield(newEntry(e), nil) }); err != nil {
			yield(Entry{}, err)
		}
	}
}

func newEntry(e *binpack.Entry) Entry {
	p, flip := Position{Score: e.Score, Result: Result(e.Result + 1), occupied: e.Occupied()}, flipRanks*e.Side
	if flip != 0 {
		p.occupied = bits.ReverseBytes64(p.occupied)
	}
	for i, rest := 0, p.occupied; rest != 0; i, rest = i+1, rest&(rest-1) {
		square := bits.TrailingZeros64(rest)
		piece := e.Pieces[square^flip]
		kind, theirs := Piece(piece.Type()), piece.Side()^e.Side
		if p.pieces[i/2] |= byte(kind+Piece(theirs)*Opponent) << (i % 2 * 4); kind == King {
			p.kings[theirs] = uint8(square ^ (flipRanks * theirs))
		}
	}
	return Entry{p, e.Ply, e.InCheck(), e.Captures()}
}

// isBinpack tells a binpack from the rare bulletformat that spells its signature.
func isBinpack(head []byte) bool {
	return binpack.HasMagic(head) && (!startsWithRecord(head) || binpack.HasStem(head))
}

// blocks yields the positions of a binpack that are to be kept, as bulletformat records, at most size at a time.
func (s openSettings) blocks(r io.Reader, size int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var records []byte
		for e, err := range ReadBinpack(r) {
			if err != nil {
				yield(nil, err)
				return
			}
			if e.Score == NoScore || s.keep != nil && !s.keep(e) {
				continue
			}
			if records, _ = e.AppendBinary(records); int64(len(records)/recordSize) == size {
				if !yield(records, nil) {
					return
				}
				records = nil
			}
		}
		if records != nil {
			yield(records, nil)
		}
	}
}

// readBinpack returns all the positions that are to be kept.
func (s openSettings) readBinpack(r io.Reader) ([]byte, error) {
	for records, err := range s.blocks(r, input.MaxStreamed/recordSize+1) {
		if int64(len(records)) > input.MaxStreamed {
			return nil, fmt.Errorf("the positions take more than the limit of %d GiB; read them with nnue.Stream", input.MaxStreamed>>30)
		}
		return records, err
	}
	return nil, errors.New("it has no position that has a score and passes the filter")
}

// Stream reads a binpack of any size, and yields its positions in blocks of size, each of which takes 32 bytes, and
// then the rest. It leaves out those with [NoScore], and takes [Filter]. Neighbours come from one game, so
// make blocks of millions, and shuffle each. A block needs no Close.
func Stream(path string, size int, options ...OpenOption) iter.Seq2[*File, error] {
	var s openSettings
	for _, set := range options {
		set(&s)
	}
	return func(yield func(*File, error) bool) {
		if err := s.stream(path, size, yield); err != nil {
			yield(nil, input.Named(path, err))
		}
	}
}

func (s openSettings) stream(path string, size int, yield func(*File, error) bool) error {
	if size < 1 {
		return fmt.Errorf("a block cannot have %d positions", size)
	}
	_, err := input.ReadFile(path, func(r *input.Stream, head []byte) (struct{}, error) {
		if !binpack.HasMagic(head) {
			return struct{}{}, input.Mistaken(head, "a binpack")
		}
		for records, err := range s.blocks(r, int64(size)) {
			if err != nil {
				return struct{}{}, err
			}
			if !yield(&File{path, mmap.Of(records)}, nil) {
				return struct{}{}, errStopped
			}
		}
		return struct{}{}, nil
	})
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// errStopped keeps the rest of a file from being checked once a loop over it has ended.
var errStopped = errors.New("the loop has ended")
