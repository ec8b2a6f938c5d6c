package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func Example() {
	var file bytes.Buffer
	weights := map[string]array.Array{"bias": array.FromSlice([]float32{1, 2})}
	if err := Write(&file, Entries(weights), map[string]string{"format": "pt"}); err != nil {
		panic(err)
	}
	f, _ := Parse(file.Bytes())
	bias, _ := f.Array("bias")
	fmt.Println(f.Names(), f.Metadata(), bias, bias.At(1))
	// Output: [bias] map[format:pt] f32[2] 2
}

var (
	arrays = map[string]array.Array{
		"a\"é\n": array.FromSlice([]bool{true, false, true}),
		"matrix": array.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 3),
		"none":   array.FromSlice([]int16{}, 0, 2),
		"scalar": array.FromSlice([]int64{-7}, []int{}...),
	}
	metadata = map[string]string{"note": "<\"ü\">"}
)

func raw(header, body string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + body
}

func encoded(t testing.TB) []byte {
	var b bytes.Buffer
	testenv.Must(t, Write(&b, Entries(arrays), metadata))
	return b.Bytes()
}

func checkReadsBack(t *testing.T, path string) {
	t.Helper()
	got, gotMetadata, err := ReadFile(path)
	testenv.Must(t, err)
	if !reflect.DeepEqual(got, arrays) || !reflect.DeepEqual(gotMetadata, metadata) {
		t.Errorf("got %#v and %v", got, gotMetadata)
	}
}

func TestRoundTrip(t *testing.T) {
	path := testenv.File(t, "any.safetensors", encoded(t))
	checkReadsBack(t, path)
	checkReadsBack(t, filepath.Dir(path))

	f, err := Open(path)
	testenv.Must(t, err)
	if _, err := f.Array("absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent array gave %v", err)
	}
	testenv.Must(t, f.Close())
	if _, err := f.Array("matrix"); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a closed file gave %v", err)
	}
}

func TestArraysOutliveTheirFile(t *testing.T) {
	want := array.FromSlice(slices.Repeat([]float32{1, 2, 3}, 1<<14))
	for cause, change := range map[string]func(string, *File) error{
		"closed":    func(_ string, f *File) error { return f.Close() },
		"shortened": func(path string, _ *File) error { return os.Truncate(path, 100) },
		"written to": func(path string, _ *File) error {
			return errors.Join(os.WriteFile(path, make([]byte, 1<<18), 0o666), os.Chtimes(path, time.Time{}, time.Now().Add(time.Minute)))
		},
	} {
		path := filepath.Join(t.TempDir(), "model.safetensors")
		testenv.Must(t, WriteFile(path, Entries(map[string]array.Array{"w": want}), nil))
		f, err := Open(path)
		testenv.Must(t, err)
		got, err := f.Array("w")
		testenv.Must(t, err)
		testenv.Must(t, change(path, f))
		_, err = f.Array("w")
		testenv.WantError(t, err, cause)
		if testenv.Must(t, f.Close()); !reflect.DeepEqual(got, want) {
			t.Errorf("an array changed when its file was %s", cause)
		}
	}
}

func TestData(t *testing.T) {
	file := encoded(t)
	parsed, err := Parse(file)
	testenv.Must(t, err)
	opened, err := Open(testenv.File(t, "model.safetensors", file))
	testenv.Must(t, err)
	defer opened.Close()
	for _, f := range []*File{parsed, opened} {
		r, err := f.Data("matrix")
		testenv.Must(t, err)
		testenv.Must(t, iotest.TestReader(r, arrays["matrix"].Data))
	}
}

func TestShards(t *testing.T) {
	dir := t.TempDir()
	testenv.Must(t, WriteShards(filepath.Join(dir, "model.safetensors"), 10, Entries(arrays), metadata))
	checkReadsBack(t, dir)

	second := filepath.Join(dir, "model-00002-of-00003.safetensors")
	testenv.Must(t, WriteFile(second, nil, nil))
	_, err := Open(dir)
	testenv.WantError(t, err, `"matrix" is not in the shard`)
	testenv.Must(t, os.Remove(second))
	_, err = Open(dir)
	testenv.WantError(t, err, "a shard of", second)
	testenv.Must(t, os.Remove(filepath.Join(dir, "model.safetensors.index.json")))
	_, err = Open(dir)
	testenv.WantError(t, err, "no single index")

	_, err = Open(testenv.File(t, "m.index.json", `{"weight_map": {"a": "../a.safetensors"}}`))
	testenv.WantError(t, err, "outside")
}

func TestShardsAreReplacedTogether(t *testing.T) {
	dir := filepath.Dir(testenv.File(t, "model-00001-of-00009.safetensors", "not in the index"))
	path := filepath.Join(dir, "model.safetensors")
	testenv.Must(t, WriteShards(path, 10, Entries(arrays), metadata))
	failing := Entries(arrays)
	failing[0].Data = func() ([]byte, error) { return []byte{0, 0, 0}, nil }
	failing[3].Data = func() ([]byte, error) { return nil, errors.New("device lost") }
	testenv.WantError(t, WriteShards(path, 10, failing, metadata), "device lost")
	checkReadsBack(t, dir)

	testenv.Must(t, WriteShards(path, 1000, Entries(arrays), metadata))
	checkReadsBack(t, dir)
	if names, _ := fs.Glob(os.DirFS(dir), "*"); fmt.Sprint(names) != "[model-00001-of-00001.safetensors model-00001-of-00009.safetensors model.safetensors.index.json]" {
		t.Errorf("the folder holds %v", names)
	}
}

func TestHeaderLengthThatSpellsAPickle(t *testing.T) {
	_, err := Parse([]byte(raw("{}"+strings.Repeat(" ", 0x0280-2), "")))
	testenv.Must(t, err)
}

func TestUnknownTypeSparesTheRest(t *testing.T) {
	f, err := Parse([]byte(raw(`{"c":{"dtype":"C64","shape":[],"data_offsets":[0,8]},"u":{"dtype":"U8","shape":[],"data_offsets":[8,9]}}`, "12345678\x07")))
	testenv.Must(t, err)
	if _, err := f.Array("c"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
	if u, err := f.Array("u"); err != nil || u.Float(0) != 7 {
		t.Errorf("got %v, %v", u, err)
	}
}

func TestBadFiles(t *testing.T) {
	u8 := func(name, shape, offsets string) string {
		return fmt.Sprintf(`%q:{"dtype":"U8","shape":%s,"data_offsets":%s}`, name, shape, offsets)
	}
	a := u8("a", "[1]", "[0,1]")
	for _, c := range [][2]string{
		{"", "empty"},
		{"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"},
		{"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "torch.save"},
		{"just some text in a file", "not a safetensors file"},
		{"\xff\xff\xff\xff\xff\xff\xff\xff{}", "limit"},
		{raw("{"+a, "x"), "not JSON"},
		{raw("{"+a+"}", "xy"), "1 bytes follow"},
		{raw("{"+a+","+a+"}", "x"), "twice"},
		{raw("{"+a+","+u8("b", "[1]", "[0,1]")+"}", "x"), `"b" starts at byte 0`},
		{raw("{"+u8("a", "[1]", "[1,2]")+"}", "xy"), "starts at byte 1"},
		{raw("{"+u8("a", "[2]", "[0,1]")+"}", "x"), "takes 2 bytes"},
		{raw("{"+u8("a", "[-1]", "[0,1]")+"}", "x"), "negative"},
		{raw("{"+u8("a", "[1.5]", "[0,1]")+"}", "x"), "shape of integers"},
		{raw("{"+u8("a", "[4294967296,4294967296]", "[0,0]")+"}", ""), "too large"},
		{raw("{"+u8("a", "[1099511627776]", "[0,1099511627776]")+"}", "x"), "truncated"},
		{raw(`{"__metadata__":{"a":1}}`, ""), "metadata"},
	} {
		_, err := Open(testenv.File(t, "bad.safetensors", c[0]))
		testenv.WantError(t, err, "bad.safetensors", c[1])
	}
	whole := encoded(t)
	for n := 1; n < len(whole); n++ {
		if _, err := Parse(whole[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes: got %v", n, err)
		}
	}
}

func TestBadWriteKeepsTheFile(t *testing.T) {
	path := testenv.File(t, "model.safetensors", encoded(t))
	good := Entries(arrays)[1]
	for want, change := range map[string]func(*Entry){
		"two arrays":      func(e *Entry) { e.Name = good.Name },
		"cannot be named": func(e *Entry) { e.Name = metadataKey },
		"takes 4 bytes":   func(e *Entry) { e.Shape = nil },
		"device lost":     func(e *Entry) { e.Data = func() ([]byte, error) { return nil, errors.New("device lost") } },
	} {
		bad := good
		bad.Name = "other"
		change(&bad)
		testenv.WantError(t, WriteFile(path, []Entry{good, bad}, nil), want)
	}
	checkReadsBack(t, path)
}

func TestRealFiles(t *testing.T) {
	got, _, err := ReadFile(testenv.Data(t, "safetensors/mnist.safetensors"))
	testenv.Must(t, err)
	if s := fmt.Sprint(got["norm1.num_batches_tracked"], got["conv1.weight"]); s != "i64[] f32[8 1 3 3]" {
		t.Errorf("got %s", s)
	}
	got, _, err = ReadFile(testenv.Data(t, "stories260K"))
	testenv.Must(t, err)
	if s := got["model.embed_tokens.weight"].String(); s != "f32[512 64]" {
		t.Errorf("got %s", s)
	}
}

func TestPythonReadsWhatIsWritten(t *testing.T) {
	path := testenv.File(t, "model.safetensors", encoded(t))
	got := testenv.Python(t, `
import sys, safetensors, safetensors.numpy
with safetensors.safe_open(sys.argv[1], "numpy") as f:
    arrays, metadata = {k: f.get_tensor(k) for k in sorted(f.keys())}, f.metadata()
print(metadata, *(f"{k!r} {v.dtype} {v.shape} {v.tolist()}" for k, v in arrays.items()), sep="\n")
safetensors.numpy.save_file(arrays, sys.argv[1] + ".back", metadata)
`, path)
	const want = `{'note': '<"ü">'}
'a"é\n' bool (3,) [True, False, True]
'matrix' float32 (2, 3) [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
'none' int16 (0, 2) []
'scalar' int64 () -7
`
	if got != want {
		t.Errorf("Python read\n%s", got)
	}
	checkReadsBack(t, path+".back")
}

func FuzzParse(f *testing.F) {
	f.Add(encoded(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(data)
		if err != nil {
			return
		}
		for _, name := range file.Names() {
			if a, err := file.Array(name); err == nil {
				testenv.Must(t, a.Check())
			}
		}
	})
}

func TestAnyNameOpensAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	testenv.Must(t, WriteFile(path, nil, map[string]string{"a": "b"}))
	if _, metadata, err := ReadFile(path); err != nil || metadata["a"] != "b" {
		t.Errorf("got %v, %v", metadata, err)
	}
}
