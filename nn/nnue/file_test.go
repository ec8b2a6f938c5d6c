package nnue

import (
	"bytes"
	"compress/gzip"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/mmap"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// Black to move, with the king on g8 and a rook on a7. White has the king on b1 and a pawn on e4.
const (
	fen  = "6k1/r7/8/8/4P3/8/8/1K6 b - - 0 1"
	line = fen + " | -400 | 0.0"
)

func position(t testing.TB, line string) Position {
	t.Helper()
	p, err := ParsePosition(line)
	testenv.Must(t, err)
	return p
}

func record(t testing.TB) []byte {
	b, err := position(t, line).AppendBinary(nil)
	testenv.Must(t, err)
	return b
}

func TestRecord(t *testing.T) {
	want := make([]byte, 32)
	copy(want, []byte{0x40, 0x01, 0, 0, 0x10, 0, 0, 0x02, 0x35, 0xd8}) // K g1, R a2, p e5, k b8
	copy(want[24:], []byte{0x90, 0x01, 2, 6, 1})
	if got := record(t); !bytes.Equal(got, want) {
		t.Errorf("got  % x\nwant % x", got, want)
	}
}

func TestFeatures(t *testing.T) {
	squares := make([]int, 64)
	for i := range squares {
		squares[i] = i
	}
	for _, c := range []struct {
		buckets    []int
		us, them   [4]int32
		ours, thrs int32 // buckets
	}{
		{nil, [4]int32{320 + 6, 192 + 8, 384 + 36, 704 + 57}, [4]int32{704 + 62, 576 + 48, 28, 320 + 1}, 0, 0},
		{squares, [4]int32{320 + 6, 192 + 8, 384 + 36, 704 + 57}, [4]int32{704 + 62, 576 + 48, 28, 320 + 1}, 6, 1},
		{squares[:32], [4]int32{320 + 1, 192 + 15, 384 + 35, 704 + 62}, [4]int32{704 + 62, 576 + 48, 28, 320 + 1}, 1, 1},
	} {
		got := Config{KingBuckets: c.buckets}.features(position(t, line))
		for i := range 4 {
			if got[0][i] != c.us[i]+768*c.ours || got[1][i] != c.them[i]+768*c.thrs || slices.Max(got[i%2][4:]) != -1 {
				t.Fatalf("%d king squares: got %v", len(c.buckets), got)
			}
		}
	}
}

func TestTarget(t *testing.T) {
	f, err := Open(testenv.File(t, "one.bf", record(t)))
	testenv.Must(t, err)
	defer f.Close()
	d, err := Dataset(f, Config{}, 0.75)
	testenv.Must(t, err)
	e, err := d.Example(0)
	testenv.Must(t, err)
	x, err := array.ToSlice[int](e.X)
	testenv.Must(t, err)
	if x[0] != 326 || x[32] != 766 || x[63] != -1 || math.Abs(e.Y.Float(0)-(0.75+0.25*0.7310586)) > 1e-7 {
		t.Errorf("got %v and %v", x, e.Y.Float(0))
	}
}

func TestFileForms(t *testing.T) {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, err := z.Write(record(t))
	testenv.Must(t, err)
	testenv.Must(t, z.Close())
	for _, contents := range []string{
		line,
		packed.String(),
		"\ufeff" + line + "\r\n\r\n",
		"Games of 1/2/2024\n\nfen | score | result\n" + fen + "|-400|[0.0]\n# done\n",
		fen + ";-400,0;0,0;\n;;\n",
		fen + "\t-400\t0-1\n",
		fen + ",-4.000e+02,0E-01",
		`"` + fen + `","-400","0"`,
	} {
		f, err := Open(testenv.File(t, "positions", contents))
		testenv.Must(t, err)
		if got, err := f.At(0); f.Len() != 1 || got != position(t, line) {
			t.Errorf("%q: got %d positions, the first %+v, %v", contents, f.Len(), got, err)
		}
	}
}

func TestEncodings(t *testing.T) {
	path := testenv.File(t, "positions", line+"\n"+fen+" | 0 | \xbd-\xbd\n")
	_, err := Open(path)
	testenv.WantError(t, err, "line 2", "nnue.Encoding")
	f, err := Open(path, Encoding("windows-1252"))
	testenv.Must(t, err)
	if p, err := f.At(1); p.Result != Drawn || err != nil {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestBadFiles(t *testing.T) {
	for contents, want := range map[string]string{
		"": "empty",
		"version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
		"junk | 1 | 0.5\n" + line:                      "line 1, column 1",
		"just words\n":                                 "no line is FEN",
		string(record(t)) + "abc":                      "truncated",
		strings.Repeat("\x00", 64):                     "corrupt",
		line + "\n" + fen + " | 12":                    "line 2, column 3: missing",
		line + "\n" + fen:                              "line 2, column 2: missing",
		line + "\nTotal":                               "line 2, column 1",
		fen + " |  | 1.0":                              "line 1, column 2",
		fen + " | 0.35 | 1.0":                          "centipawns",
		fen + " | 1.000 | 1.0":                         "centipawns",
		fen + " | 40000 | 1.0":                         "±32767",
		fen + " | 1 | 10":                              "column 3",
		strings.Replace(line, "6k1", "8", 1):           "one king",
		strings.Replace(line, "6k1", "7k1", 1):         "9 squares",
		strings.Replace(line, "r7", "x7", 1):           "not a piece",
		strings.Replace(line, "/8/8/4", "/8/4", 1):     "7 ranks",
	} {
		_, err := Open(testenv.File(t, "bad.txt", contents))
		testenv.WantError(t, err, "bad.txt", want)
	}

	f, err := Open(testenv.File(t, "bad.bf", append(record(t), bytes.Repeat([]byte{0xff}, 32)...)))
	testenv.Must(t, err)
	_, err = f.At(1)
	testenv.WantError(t, err, "bad.bf", "corrupt record at byte 32")
	testenv.Must(t, f.Close())
	_, err = f.At(0)
	testenv.WantError(t, err, "closed")
}

func TestAFileThatIsShortenedWhileOpen(t *testing.T) {
	const n = 1 << 13
	path := testenv.File(t, "long.bf", bytes.Repeat(record(t), n))
	f, err := Open(path)
	testenv.Must(t, err)
	defer f.Close()
	testenv.Must(t, os.Truncate(path, recordSize+24)) // before the second score
	for _, i := range []int{0, 1, 2, n - 1} {
		if p, err := f.At(i); err == nil && p != position(t, line) || err != nil && i == 0 {
			t.Errorf("position %d is %+v, %v", i, p, err)
		}
	}
}

func TestRealFile(t *testing.T) {
	path := testenv.Data(t, "chess/positions.bf")
	f, err := Open(path)
	testenv.Must(t, err)
	defer f.Close()
	raw, err := os.ReadFile(path)
	testenv.Must(t, err)
	var counts [3]int
	for i := range f.Len() {
		p, err := f.At(i)
		testenv.Must(t, err)
		counts[p.Result]++
		if again, _ := p.AppendBinary(nil); !bytes.Equal(again[:29], raw[32*i:][:29]) {
			t.Fatalf("record %d is written back as % x", i, again)
		}
	}
	if counts != [3]int{5188, 6005, 5080} {
		t.Errorf("results occur %v times", counts)
	}
}

func FuzzPositions(f *testing.F) {
	f.Add([]byte(line + "\n" + line))
	f.Add(record(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		records, err := decode(bytes.NewReader(data), new(openSettings))
		if err != nil {
			return
		}
		file := File{records: mmap.Of(records)}
		for i := range file.Len() {
			p, err := file.At(i)
			if err != nil && !startsWithRecord(data) && data[0] != 0x1f {
				t.Errorf("text gave a bad record: %v", err)
			}
			if views := (Config{}).features(p); slices.Max(views[0][:]) >= BoardFeatures || slices.Max(views[1][:]) >= BoardFeatures {
				t.Errorf("features out of range: %v", views)
			}
		}
	})
}
