package npy_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// file returns an npy file of a version with a header and data.
func file(version byte, header, data string) string {
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(header)))
	if version == 1 {
		length = length[:2]
	}
	return "\x93NUMPY" + string([]byte{version, 0}) + string(length) + header + data
}

func plain(descr, shape, data string) string {
	return file(1, fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n", descr, shape), data)
}

func show(t *testing.T, a array.Array, err error) string {
	t.Helper()
	testenv.Must(t, err)
	values, err := array.ToSlice[float64](a)
	testenv.Must(t, err)
	return fmt.Sprint(a, values)
}

func TestHeaders(t *testing.T) {
	for contents, want := range map[string]string{
		plain("'>i2'", "(2,)", "\x01\x02\xff\xfe"):                           "i16[2] [258 -2]",
		plain("'|b1'", "(1L, 2L)", "\x00\x01"):                               "bool[1 2] [0 1]",
		plain("'<f2'", "()", "\x00\x3c"):                                     "f16[] [1]",
		plain("'<f8'", "(0, 3)", ""):                                         "f64[0 3] []",
		file(2, `{"shape":(1,),"fortran_order":False,"descr":"u1"}`, "\x07"): "u8[1] [7]",
		file(3, "{'descr': 'u1', 'fortran_order': True, 'shape': (2, 2, 2)}", "\x00\x01\x02\x03\x04\x05\x06\x07"): "u8[2 2 2] [0 4 2 6 1 5 3 7]",
	} {
		a, err := npy.Read(strings.NewReader(contents))
		if got := show(t, a, err); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestBadFiles(t *testing.T) {
	for contents, want := range map[string]string{
		"": "empty",
		"version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
		"\x80\x04\x95":                                "pickle",
		"PK\x03\x04":                                  "zip archive",
		plain("'|O'", "(1,)", ""):                     "pickle",
		plain("'<c8'", "(0,)", ""):                    "complex",
		plain("[('a', '<i4')]", "(0,)", ""):           "records",
		plain("'<i3'", "(0,)", ""):                    "unknown type",
		plain("'u1'", "(-1,)", ""):                    "negative",
		plain("'u1'", "(1,,)", ""):                    "bad shape",
		plain("'u1'", "(1,)", "xy"):                   "several arrays",
		plain("'u1'", "(1099511627776,)", "x"):        "only 1 are there",
		plain("'f8'", "(4294967296, 4294967296)", ""): "too large",
		file(1, "{'descr': 'u1'}", ""):                "wrong keys",
		file(4, "", ""):                               "version 4.0",
		"\x93NUMPY\x02\x00\xff\xff\xff\xff":           "limit",
	} {
		_, err := npy.ReadFile(testenv.File(t, "bad.npy", contents))
		testenv.WantError(t, err, "bad.npy", want)
	}
}

func TestReadSeveralAndTruncated(t *testing.T) {
	one := plain("'<i2'", "(2,)", "\x01\x00\x02\x00")
	r := strings.NewReader(one + one)
	for _, want := range []error{nil, nil, io.EOF} {
		if _, err := npy.Read(r); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	for n := 1; n < len(one); n++ {
		if _, err := npy.Read(strings.NewReader(one[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes: got %v", n, err)
		}
	}
}

func TestRealFiles(t *testing.T) {
	dir := testenv.Data(t, "npy")
	want := map[string]string{
		"win64python2.npy": "f64[2] [1 1]",
		"python3.npy":      "f64[2] [1 1]",
		"nans_inf.npy":     "f64[4] [NaN -Inf 0 +Inf]",
	}
	for _, name := range strings.Fields("float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64") {
		dtype := name[:1] + strings.TrimLeft(name, "floatuin")
		want["data_"+name+"_2x3_corder.npy"] = dtype + "[2 3] [0 1 2 3 4 5]"
		want["data_"+name+"_2x3_forder.npy"] = dtype + "[2 3] [0 2 4 1 3 5]"
		want["data_"+name+"_scalar_corder.npy"] = dtype + "[] [42]"
	}
	for name, want := range want {
		a, err := npy.ReadFile(filepath.Join(dir, name))
		if got := show(t, a, err); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	_, err := npy.ReadFile(filepath.Join(dir, "py3-objarr.npy"))
	testenv.WantError(t, err, "pickle")

	for _, name := range []string{"py3-arr-savez.npz", "py3-arr-savez-compressed.npz"} {
		z, err := npy.OpenArchive(filepath.Join(dir, name))
		testenv.Must(t, err)
		defer z.Close()
		a, err := z.Array("x")
		if got := show(t, a, err); got != "i64[4 3] [0 1 2 3 4 5 6 7 8 9 10 11]" {
			t.Errorf("%s: got %s", name, got)
		}
		if _, err := z.Array("foo"); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: the string member gave %v", name, err)
		}
	}
}

var members = map[string]array.Array{
	"matrix": array.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 3),
	"é/'x'":  array.FromSlice([]bool{true, false}),
	"scalar": array.FromSlice([]int16{-7}, []int{}...),
	"none":   array.FromSlice([]uint64{}, 0, 2),
}

func archive(t testing.TB, options ...npy.Option) []byte {
	var b bytes.Buffer
	testenv.Must(t, npy.WriteArchive(&b, members, options...))
	return b.Bytes()
}

func TestArchive(t *testing.T) {
	data := archive(t)
	z, err := npy.NewArchive(bytes.NewReader(data), int64(len(data)))
	testenv.Must(t, err)
	if want := []string{"matrix", "none", "scalar", "é/'x'"}; !slices.Equal(z.Names(), want) {
		t.Errorf("got names %q", z.Names())
	}
	for name, want := range members {
		if got, err := z.Array(name); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, %v", name, got, err)
		}
	}
	if _, err := z.Array("absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}

	data[bytes.Index(data, members["matrix"].Data)]++
	_, err = z.Array("matrix")
	testenv.WantError(t, err, `"matrix"`, "corrupt")
	_, err = npy.OpenArchive(testenv.File(t, "short.npz", data[:len(data)-30]))
	testenv.WantError(t, err, "short.npz", "truncated")
	_, err = npy.OpenArchive(testenv.File(t, "model.pt", "PK\x03\x04"+strings.Repeat("\x00", 26)+"model/data.pkl"))
	testenv.WantError(t, err, "torch.save")
}

func TestNumPyReadsWhatIsWritten(t *testing.T) {
	dir := t.TempDir()
	testenv.Must(t, npy.WriteFile(filepath.Join(dir, "a.npy"), members["matrix"]))
	testenv.Must(t, npy.WriteArchiveFile(filepath.Join(dir, "a.npz"), members))
	testenv.Must(t, npy.WriteArchiveFile(filepath.Join(dir, "b.npz"), members, npy.Compressed()))
	got := testenv.Python(t, `
import os, sys, numpy as np
os.chdir(sys.argv[1])
print(np.load("a.npy", mmap_mode="r").tolist())
for name in "a.npz", "b.npz":
    print(*(f"{k} {v.dtype} {v.shape} {v.tolist()}" for k, v in np.load(name).items()), sep="; ")
with open("back.npy", "wb") as f:
    np.lib.format.write_array(f, np.asfortranarray(np.arange(12, dtype=">f4").reshape(2, 3, 2)), (3, 0))
`, dir)
	const matrix = "[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]"
	const all = "matrix float32 (2, 3) " + matrix + "; none uint64 (0, 2) []; scalar int16 () -7; é/'x' bool (2,) [True, False]\n"
	if got != matrix+"\n"+all+all {
		t.Errorf("NumPy read\n%s", got)
	}
	a, err := npy.ReadFile(filepath.Join(dir, "back.npy"))
	if got := show(t, a, err); got != "f32[2 3 2] [0 1 2 3 4 5 6 7 8 9 10 11]" {
		t.Errorf("read NumPy's as %s", got)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(plain("'>i2'", "(2L,)", "\x01\x02\xff\xfe"))
	f.Add(file(2, "{'descr': 'u1', 'fortran_order': True, 'shape': (2, 2)}", "abcd"))
	f.Fuzz(func(t *testing.T, file string) {
		a, err := npy.Read(strings.NewReader(file))
		if err != nil {
			return
		}
		var b bytes.Buffer
		testenv.Must(t, npy.Write(&b, a))
		if again, err := npy.Read(&b); !reflect.DeepEqual(again, a) {
			t.Errorf("%#v came back as %#v, %v", a, again, err)
		}
	})
}

func FuzzArchive(f *testing.F) {
	f.Add(archive(f))
	f.Add(archive(f, npy.Compressed()))
	f.Fuzz(func(t *testing.T, data []byte) {
		z, err := npy.NewArchive(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		for _, name := range z.Names() {
			if a, err := z.Array(name); err == nil {
				testenv.Must(t, a.Check())
			}
		}
	})
}
