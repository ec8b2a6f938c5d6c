package main

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/idx"
	"github.com/weft-ml/weft/encoding/npy"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func inspectFile(t *testing.T, args ...string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	status = run(t.Context(), append([]string{"inspect"}, args...), &out, &errs)
	return out.String(), errs.String(), status
}

func TestInspectEachFormat(t *testing.T) {
	a := array.FromSlice([]int16{2, 4, 4, 4, 5, 5, 7, 9, 2, 4, 4, 4, 5, 5, 7, 9}, 2, 8)
	arrays := map[string]array.Array{"a": a}
	var files [4]bytes.Buffer
	testenv.Must(t, safetensors.Write(&files[0], safetensors.Entries(arrays), nil))
	testenv.Must(t, npy.Write(&files[1], a))
	testenv.Must(t, npy.WriteArchive(&files[2], arrays))
	testenv.Must(t, idx.Write(&files[3], a))
	const want = `{"name":"a","dtype":"i16","shape":[2,8],"head":[2,4,4,4,5,5,7,9],"min":2,"max":9,"mean":5,"std":2,"nan":0,"inf":0}` + "\n"
	for i := range files {
		if got, stderr, status := inspectFile(t, "-json", testenv.File(t, "a", files[i].Bytes())); got != want || status != 0 {
			t.Errorf("format %d: status %d\n%s%s", i, status, got, stderr)
		}
	}
}

func TestInspectOddValues(t *testing.T) {
	var file bytes.Buffer
	testenv.Must(t, npy.WriteArchive(&file, map[string]array.Array{
		"a\t\x1b": array.FromSlice([]float64{math.NaN(), math.Inf(-1), 0.5}),
		"big":     array.FromSlice([]uint64{math.MaxUint64}, []int{}...),
		"none":    array.FromSlice([]bool{}),
	}))
	path := testenv.File(t, "odd.npz", file.Bytes())
	got, _, _ := inspectFile(t, "-json", path)
	table, _, _ := inspectFile(t, path)
	got += strings.Join(strings.Fields(table), " ")
	for _, want := range []string{
		`"head":["NaN","-Infinity",0.5],"min":0.5,"max":0.5,"mean":0.5,"std":0,"nan":1,"inf":1}`,
		`"shape":[],"head":[18446744073709551615]`,
		`"shape":[0],"head":[],"min":null`,
		`head "a\t\x1b" f64 [3] 0.5 0.5 0.5 0 1 1 NaN -Infinity 0.5 big`,
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %s in\n%s", want, got)
		}
	}
}

func TestInspectBadFiles(t *testing.T) {
	for contents, want := range map[string]string{
		"": "empty", "\x80\x02}q": "pickle", "version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
		"\x93NUMPY\x01": "truncated", "a,b\n1,2\n": "not a safetensors, GGUF, ONNX, torch.save, npy, npz or IDX file",
	} {
		stdout, stderr, status := inspectFile(t, testenv.File(t, "file", contents))
		if status != 1 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q: status %d, %q and %q", contents, status, stdout, stderr)
		}
	}
}

func TestInspectTorchFiles(t *testing.T) {
	const dir = "../../encoding/torch/testdata/"
	want, _, _ := inspectFile(t, dir+"tensors.safetensors")
	for _, name := range []string{"zipped.pt", "legacy.pt", "shards"} {
		if stdout, stderr, status := inspectFile(t, dir+name); status != 0 || stdout != want {
			t.Errorf("%s: status %d, %q and %q", name, status, stdout, stderr)
		}
	}
	if _, stderr, status := inspectFile(t, dir+"namespace.pt"); status != 1 || !strings.Contains(stderr, "argparse.Namespace") {
		t.Errorf("status %d and %q", status, stderr)
	}
}

func TestInspectPassesOverStrings(t *testing.T) {
	stdout, stderr, status := inspectFile(t, "-json", testenv.Data(t, "npy/py3-arr-savez.npz"))
	if status != 0 || !strings.HasPrefix(stdout, `{"name":"x","dtype":"i64","shape":[4,3]`) || !strings.Contains(stderr, `"foo"`) {
		t.Errorf("status %d, %q and %q", status, stdout, stderr)
	}
}

func TestStatisticsOfExtremeValues(t *testing.T) {
	for _, size := range []float64{0x1p1023, 0x1p-1060, 0} {
		s := summarise("x", array.FromSlice([]float64{size, math.Inf(1), -size}))
		if s.Mean != 0.0 || s.Std != size {
			t.Errorf("±%v has the mean %v and the deviation %v", size, s.Mean, s.Std)
		}
	}
}
