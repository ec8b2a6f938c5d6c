package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func oracle(t testing.TB) *File {
	f, err := Open("testdata/oracle.gguf")
	testenv.Must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func stored(t testing.TB, f *File, name string) []byte {
	r, err := f.Data(name)
	testenv.Must(t, err)
	data, err := io.ReadAll(r)
	testenv.Must(t, err)
	return data
}

func entry(name string, t Type, data []byte, shape ...int) Entry {
	return Entry{Tensor{name, t, shape}, func() ([]byte, error) { return data, nil }}
}

func written(t testing.TB, metadata Metadata, entries ...Entry) []byte {
	var b bytes.Buffer
	testenv.Must(t, Write(&b, entries, metadata))
	return b.Bytes()
}

func opened(data []byte) (*File, error) {
	return OpenFS(fstest.MapFS{"m.gguf": {Data: data}}, "m.gguf")
}

func TestReadsPythonsFile(t *testing.T) {
	f := oracle(t)
	want := Metadata{
		"general.architecture": "test", "general.alignment": uint32(64), "bool": true, "string": "wéft\n",
		"uint8": uint8(7), "int8": int8(-7), "uint16": uint16(7), "int16": int16(-7), "uint32": uint32(7), "int32": int32(-7),
		"uint64": uint64(7), "int64": int64(-7), "float32": float32(-7), "float64": -7.0,
		"strings": []string{"a", "", "▁b"}, "floats": []float32{0.5, -2}, "nested": []any{[]int32{1, 2}, []int32{3}},
	}
	if !reflect.DeepEqual(f.Metadata(), want) {
		t.Errorf("the metadata is %#v", f.Metadata())
	}
	if got := f.Tensors()[1]; !reflect.DeepEqual(got, Tensor{"f16", F16, []int{2, 3, 64}}) {
		t.Errorf("the second tensor is %v", got)
	}
	for _, kind := range []Type{Q8_0, Q4_0, Q4_1, Q5_0, Q5_1} {
		got, err := f.Array(kind.String())
		testenv.Must(t, err)
		if got.String() != "f32[6 64]" || !bytes.Equal(got.Data, stored(t, f, kind.String()+".values")) {
			t.Errorf("%v dequantises to another %v", kind, got)
		}
	}
	if _, err := f.Array("none"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing tensor gives %v", err)
	}
	f.Close()
	if _, err := f.Array("f32"); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a closed file gives %v", err)
	}
}

func TestWriteReadsBack(t *testing.T) {
	f := oracle(t)
	var entries []Entry
	for _, tensor := range f.Tensors() {
		entries = append(entries, entry(tensor.Name, tensor.Type, stored(t, f, tensor.Name), tensor.Shape...))
	}
	data := written(t, f.Metadata(), entries...)
	again, err := opened(data)
	testenv.Must(t, err)
	if !reflect.DeepEqual(again.Metadata(), f.Metadata()) || !reflect.DeepEqual(again.Tensors(), f.Tensors()) {
		t.Error("the header differs")
	}
	theirs, err := os.ReadFile("testdata/oracle.gguf")
	testenv.Must(t, err)
	if start := f.items[0].offset; len(data) != len(theirs) || !bytes.Equal(data[start:], theirs[start:]) {
		t.Error("the data is not laid out as Python's")
	}
}

func TestWriteRefuses(t *testing.T) {
	one := entry("a", I8, []byte{1}, 1)
	for want, entries := range map[string][]Entry{
		"two tensors": {one, one}, "takes 2 bytes, not 1": {entry("a", I8, []byte{1}, 2)}, "blocks of 32": {entry("a", Q4_0, nil, 32, 1)},
		"5 axes": {entry("a", I8, nil, 1, 1, 1, 1, 1)}, "over 63 bytes": {entry(string(make([]byte, 64)), I8, nil, 0)},
	} {
		testenv.WantError(t, Write(io.Discard, entries, nil), want)
	}
	for _, value := range []any{1, nil, []int{1}, []any{"a"}, [][]string{}} {
		testenv.WantError(t, Write(io.Discard, nil, Metadata{"k": value}), `key "k"`)
	}
}

func TestLayoutsAreThoseOfQuant(t *testing.T) {
	for kind, l := range layouts {
		if s := kind.Storage(); s != 0 {
			back, _ := TypeOf(s)
			if elements, bytes := s.Block(); elements != l.elements || bytes != l.bytes || back != kind {
				t.Errorf("%v has blocks of %d in %d bytes, and is %v", s, elements, bytes, back)
			}
		}
	}
}

func TestDamagedFiles(t *testing.T) {
	good := written(t, Metadata{"k": []string{"ab"}}, entry("a", F32, make([]byte, 32), 8), entry("b", Q8_0, make([]byte, 34), 1, 32))
	const keyAt, tensorAt, secondAt, huge = 24, 59, 92, "\x00\x00\x00\x00\x00\x01\x00\x00"
	for _, c := range []struct {
		at         int
		with, want string
	}{
		{0, "<html", "web page"}, {4, "\x01", "version 1"}, {4, "\x00\x00\x00\x03", "big-endian"},
		{8, huge, "1099511627776 tensors"}, {16, huge, "1099511627776 keys"}, {keyAt, huge, "1099511627776 bytes"},
		{keyAt + 9, "\x0d", "no type of value 13"}, {keyAt + 17, huge, "1099511627776 strings"}, {keyAt + 13, "\x06\x00\x00\x00" + huge, "numbers"},
		{tensorAt + 9, "\x05", "5 axes"}, {tensorAt + 13, huge, "truncated"}, {tensorAt + 20, "\x7f", "too large"}, {tensorAt + 20, "\xff", "a length"},
		{tensorAt + 25, "\x20", "overlaps"}, {tensorAt + 25, "\x04", "no multiple of 32"}, {tensorAt + 25, huge, "truncated"},
		{secondAt + 8, "a", "two tensors"}, {secondAt + 13, "\x10", "blocks of 32"},
	} {
		data := slices.Clone(good)
		copy(data[c.at:], c.with)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := opened(data)
		runtime.ReadMemStats(&after)
		if testenv.WantError(t, err, "m.gguf", c.want); after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("%s: it took %d bytes to say so", c.want, after.TotalAlloc-before.TotalAlloc)
		}
	}
	for n := len(magic); n < len(good)-30; n++ {
		if _, err := opened(good[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("the first %d bytes give %v", n, err)
		}
	}
}

func TestUnknownTypesAreNamed(t *testing.T) {
	data := written(t, nil, entry("a", 16, make([]byte, 66), 256))
	for number, name := range map[byte]string{16: "iq2_xxs", 200: "type 200"} {
		data[24+21] = number
		f, err := opened(data)
		testenv.Must(t, err)
		_, err = f.Array("a")
		if testenv.WantError(t, err, name); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%v is not ErrUnsupported", err)
		}
	}
}

func TestSplitFile(t *testing.T) {
	name := func(i int) string { return fmt.Sprintf("d/m-%05d-of-00003.gguf", i+1) }
	fsys := fstest.MapFS{}
	part := func(i int, entries ...Entry) *fstest.MapFile {
		return &fstest.MapFile{Data: written(t, Metadata{partKey: uint16(i), partsKey: uint16(3), tensorsKey: int32(2)}, entries...)}
	}
	fsys[name(0)], fsys[name(1)], fsys[name(2)] = part(0), part(1, entry("a", I8, []byte{1}, 1)), part(2, entry("b", I8, []byte{2}, 1))
	for i := range 3 {
		f, err := OpenFS(fsys, name(i))
		testenv.Must(t, err)
		b, err := f.Array("b")
		if err != nil || !reflect.DeepEqual(b, array.FromSlice([]int8{2})) || f.Tensors()[0].Name != "a" || f.Metadata()[partKey] != uint16(0) {
			t.Errorf("from part %d: %v, %v, %v", i, f.Tensors(), b, err)
		}
	}
	fsys["renamed.gguf"] = fsys[name(0)]
	_, err := OpenFS(fsys, "renamed.gguf")
	testenv.WantError(t, err, "must end in -00001-of-00003.gguf")
	for want, last := range map[string]*fstest.MapFile{"not of one model": part(2), "it is part 2 of 3": part(1), "part 3 of 3: open " + name(2): nil} {
		if fsys[name(2)] = last; last == nil {
			delete(fsys, name(2))
		}
		_, err := OpenFS(fsys, name(0))
		testenv.WantError(t, err, want)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(written(f, oracle(f).Metadata()))
	f.Add(written(f, Metadata{"k": true}, entry("a", F16, make([]byte, 8), 2, 2), entry("b", Q4K, make([]byte, 144), 256)))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := opened(data)
		if err != nil {
			return
		}
		for _, tensor := range file.Tensors() {
			a, err := file.Array(tensor.Name)
			if !errors.Is(err, errors.ErrUnsupported) && (err != nil || a.Check() != nil || !slices.Equal(a.Shape, tensor.Shape)) {
				t.Errorf("%v gives %v, %v", tensor, a, err)
			}
		}
		delete(file.Metadata(), alignmentKey)
		again, err := opened(written(t, file.Metadata()))
		if err != nil || fmt.Sprint(again.Metadata()) != fmt.Sprint(file.Metadata()) {
			t.Errorf("the metadata %v is not read back: %v", file.Metadata(), err)
		}
	})
}
