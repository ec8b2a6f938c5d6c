package nnue_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/nnue"
)

// The sum is of what the Rust crate sfbinpack 0.6.5 reads in the file: for each position the line below, where the
// board has a letter or a dot for each square as the side to move sees it, with its own pieces in capitals.
func TestBinpackEqualsTheOracle(t *testing.T) {
	path := testenv.Data(t, "chess/binpack/small.binpack")
	file, err := os.Open(path)
	testenv.Must(t, err)
	defer file.Close()
	sum, scored := sha256.New(), 0
	var quiet []nnue.Position
	for e, err := range nnue.ReadBinpack(file) {
		testenv.Must(t, err)
		board := bytes.Repeat([]byte("."), 64)
		for square, piece := range e.Pieces() {
			board[square] = "PNBRQK  pnbrqk"[piece]
		}
		fmt.Fprintf(sum, "%s %d %d %d %t %t\n", board, e.Score, int(e.Result)-1, e.Ply, e.InCheck, e.Capture)
		if e.Score != nnue.NoScore {
			scored++
		}
		if nnue.Quiet(e) {
			quiet = append(quiet, e.Position)
		}
	}
	if got, want := fmt.Sprintf("%x", sum.Sum(nil)), "d7db85edab2e3d7cfa06989bf42ce0ff514e4c332a0037d7a9c2a6e849f9f087"; got != want || len(quiet) != 242531 {
		t.Fatalf("the sum is %s, want %s; %d positions are quiet", got, want, len(quiet))
	}

	all, err := nnue.Open(path)
	testenv.Must(t, err)
	defer all.Close()
	if all.Len() != scored {
		t.Errorf("Open gives %d positions, want the %d that have a score", all.Len(), scored)
	}
	var streamed []nnue.Position
	for block, err := range nnue.Stream(path, 100000, nnue.Filter(nnue.Quiet)) {
		testenv.Must(t, err)
		if want := min(100000, len(quiet)-len(streamed)); block.Len() != want {
			t.Errorf("a block has %d positions, want %d", block.Len(), want)
		}
		for i := range block.Len() {
			p, err := block.At(i)
			testenv.Must(t, err)
			streamed = append(streamed, p)
		}
	}
	if !slices.Equal(streamed, quiet) {
		t.Error("Stream gives other positions")
	}
}

// game is a chunk that has the starting position, with 1. e4 and a score of 20, and then 1... Nf6 with -17. White won.
func game() []byte {
	chain := []byte{
		0xff, 0xff, 0, 0, 0, 0, 0xff, 0xff,
		0x2d, 0x84, 0x4a, 0xd2, 0, 0, 0, 0, 0x11, 0x11, 0x11, 0x11, 0x3e, 0x95, 0x5b, 0xe3,
		12, 28 << 2, 0, 40, 2 << 6, 0, 0, 0, 0, 1,
		0b1110_0_001, 0b10_000000, // piece 14, destination 0, a change of 3
	}
	return append(binary.LittleEndian.AppendUint32([]byte("BINP"), uint32(len(chain))), chain...)
}

func readAll(data []byte) (entries []nnue.Entry, _ error) {
	for e, err := range nnue.ReadBinpack(bytes.NewReader(data)) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func TestBinpackOfOneMove(t *testing.T) {
	var want []nnue.Entry
	for ply, line := range []string{
		"rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w | 20 | 1.0",
		"rnbqkbnr/pppppppp/8/8/4P3/8/PPPP1PPP/RNBQKBNR b | 17 | 1.0",
	} {
		p, err := nnue.ParsePosition(line)
		testenv.Must(t, err)
		want = append(want, nnue.Entry{Position: p, Ply: ply})
	}
	if got, err := readAll(game()); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v, want %v", got, err, want)
	}

	path := filepath.Join(t.TempDir(), "games")
	testenv.Must(t, os.WriteFile(path, append(bytes.Repeat(game(), 3), "junk, not a chunk"...), 0o666))
	for block, err := range nnue.Stream(path, 5) {
		if err != nil || block.Len() != 5 {
			t.Errorf("the first block is %v, %v", block, err)
		}
		break
	}
	if _, err := nnue.Open(path); err == nil || !strings.Contains(err.Error(), "games: corrupt at byte 132") {
		t.Errorf("Open: %v", err)
	}
}

func TestBadBinpacksNameTheOffset(t *testing.T) {
	size := len(game())
	for n := size + 1; n < 2*size; n++ {
		_, err := readAll(bytes.Repeat(game(), 2)[:n])
		if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), fmt.Sprintf("ends at byte %d, but the chunk at byte %d", n, size)) {
			t.Errorf("cut at %d: %v", n, err)
		}
	}
	for _, c := range []struct {
		at    int
		value byte
		says  string
	}{
		{0, 'X', "byte 44: a chunk starts with"},
		{7, 0x40, "byte 44: a chunk has 1073741860 bytes"},
		{10, 1, "byte 52: the board has 33 pieces"},
		{18, 0x44, "byte 52: each side must have one king"},
		{16, 0x20, "byte 52: a pawn is on the first"},
		{33, 36 << 2, "byte 52: a move cannot be played"},
		{36, 3 << 6, "byte 52: the result"},
		{41, 2, "byte 88, in the game that starts at byte 52: it runs past"},
		{42, 0b1111_0_001, "byte 87, in the game that starts at byte 52: no move has"},
	} {
		bad := game()
		bad[c.at] = c.value
		if _, err := readAll(append(game(), bad...)); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %q", err, c.says)
		}
	}
}

func FuzzReadBinpack(f *testing.F) {
	f.Add(game())
	long := append(game(), bytes.Repeat([]byte{0x10, 0x24, 0x01}, 20)...)
	long[4], long[41] = byte(len(long)-8), 40
	f.Add(long)
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := readAll(data)
		if err != nil && !strings.Contains(err.Error(), "at byte ") {
			t.Errorf("the error has no offset: %v", err)
		}
		for _, e := range entries {
			var p nnue.Position
			record, _ := e.AppendBinary(nil)
			if err := p.UnmarshalBinary(record); err != nil || p != e.Position {
				t.Errorf("%v comes back from bulletformat as %v, %v", e, p, err)
			}
		}
	})
}
