package idx_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/idx"
	"github.com/weft-ml/weft/internal/test/testenv"
)

const sample = "\x00\x00\x0b\x02" + "\x00\x00\x00\x01\x00\x00\x00\x02" + "\x01\x02\xff\xfe"

func gzipped(s string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	io.WriteString(z, s) //nolint:errcheck // a Builder does not fail
	z.Close()
	return b.String()
}

func TestGzipIsToldByContent(t *testing.T) {
	for name, contents := range map[string]string{"plain.gz": sample, "packed.idx": gzipped(sample)} {
		got, err := idx.ReadFile(testenv.File(t, name, contents))
		testenv.Must(t, err)
		if want := array.FromSlice([]int16{258, -2}, 1, 2); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v", name, got)
		}
	}
}

func TestFashionMNIST(t *testing.T) {
	a, err := idx.ReadFile(filepath.Join(testenv.FashionMNIST(t), "t10k-labels-idx1-ubyte.gz"))
	testenv.Must(t, err)
	if a.String() != "u8[10000]" || !bytes.HasPrefix(a.Data, []byte{9, 2, 1, 1, 6}) {
		t.Errorf("got %v starting %v", a, a.Data[:5])
	}
}

func TestEveryTruncation(t *testing.T) {
	for _, whole := range []string{sample, gzipped(sample)} {
		for n := 3; n < len(whole); n++ {
			if _, err := idx.Read(strings.NewReader(whole[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%q: got %v", whole[:n], err)
			}
		}
	}
}

func TestBadFiles(t *testing.T) {
	damaged := []byte(gzipped(sample))
	damaged[len(damaged)-6]++
	const gigabytes = "\x00\x00\x08\x01\xf0\x00\x00\x00"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for contents, want := range map[string]string{
		"": "empty",
		"version https://git-lfs.github.com/spec/v1\n":  "Git LFS pointer",
		gzipped("\x80\x02]q"):                           "pickle",
		"<!DOCTYPE html>":                               "web page",
		"\x00\x00\x0a\x00":                              "code 0x0a",
		sample + "x":                                    "more data",
		string(damaged):                                 "corrupt",
		gigabytes:                                       "truncated",
		gzipped(gigabytes):                              "truncated",
		gzipped("\x00\x00\x0e\x01\xf0\x00\x00\x00"):     "limit",
		"\x00\x00\x08\x03" + strings.Repeat("\xff", 12): "too large",
	} {
		_, err := idx.ReadFile(testenv.File(t, "bad.idx", contents))
		testenv.WantError(t, err, "bad.idx", want)
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<26 {
		t.Errorf("allocated %d bytes on a header's word", after.TotalAlloc-before.TotalAlloc)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Add(gzipped(sample))
	f.Fuzz(func(t *testing.T, file string) {
		a, err := idx.Read(strings.NewReader(file))
		if err != nil {
			return
		}
		var again strings.Builder
		testenv.Must(t, idx.Write(&again, a))
		if file[0] == 0 && again.String() != file {
			t.Errorf("written back as %q", &again)
		}
	})
}
