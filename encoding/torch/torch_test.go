package torch

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	testenv.Must(t, err)
	return data
}

// checkTensors compares a file with what PyTorch had when it wrote the fixtures.
func checkTensors(t *testing.T, f *File, err error) {
	t.Helper()
	testenv.Must(t, err)
	defer f.Close()
	want, _, err := safetensors.ReadFile("testdata/tensors.safetensors")
	testenv.Must(t, err)
	if got := f.Names(); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("the names are %q", got)
	}
	for name, w := range want {
		got, err := f.Array(name)
		testenv.Must(t, err)
		r, err := f.Data(name)
		testenv.Must(t, err)
		streamed, err := io.ReadAll(r)
		testenv.Must(t, err)
		if got.String() != w.String() || !bytes.Equal(got.Data, w.Data) || !bytes.Equal(streamed, w.Data) {
			t.Errorf("%s is %v %v, and streams as %v; want %v %v", name, got, got.Data, streamed, w, w.Data)
		}
	}
}

func TestViewsAndTypes(t *testing.T) {
	for _, name := range []string{"zipped.pt", "legacy.pt", "protocol5.pt", "shards", "shards/pytorch_model.bin.index.json"} {
		t.Run(name, func(t *testing.T) {
			f, err := Open("testdata/" + name)
			checkTensors(t, f, err)
			f, err = OpenFS(os.DirFS("testdata"), name)
			checkTensors(t, f, err)
		})
	}
}

// archive returns a deflated zip archive of names and contents.
func archive(t testing.TB, members ...string) []byte {
	var out bytes.Buffer
	z := zip.NewWriter(&out)
	for member := range slices.Chunk(members, 2) {
		w, err := z.Create(member[0])
		testenv.Must(t, err)
		_, err = io.WriteString(w, member[1])
		testenv.Must(t, err)
	}
	testenv.Must(t, z.Close())
	return out.Bytes()
}

func TestPackedAgain(t *testing.T) {
	z, err := zip.OpenReader("testdata/zipped.pt")
	testenv.Must(t, err)
	defer z.Close()
	members := []string{"__MACOSX/zipped/._data.pkl", "fork", "zipped/", ""}
	for _, m := range slices.Backward(z.File) {
		data, err := fs.ReadFile(z, m.Name)
		testenv.Must(t, err)
		members = append(members, m.Name, string(data))
	}
	f, err := Parse(archive(t, members...))
	checkTensors(t, f, err)
}

func TestCheckpoint(t *testing.T) {
	f, err := Parse(fixture(t, "checkpoint.pt"))
	testenv.Must(t, err)
	const prefixes = `["" "ema." "optimizer." "optimizer.state." "optimizer.state.0." "optimizer.state.1." "optimizer.state.2." "optimizer.state.3." "pair." "pair.1." "state_dict."]`
	if got := fmt.Sprintf("%q", f.Prefixes()); got != prefixes {
		t.Errorf("the prefixes are %s", got)
	}
	for name, want := range map[string]string{
		"epoch": "7", "loss": "0.25", "seed": "-1180591620717411303424", "name": "naïve",
		"optimizer.param_groups.0.lr": "0.001", "schedule.milestones.3": "1",
	} {
		if got := f.Metadata()[name]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if a, err := f.Array("optimizer.state.0.exp_avg"); err != nil || a.String() != "f32[3 2]" {
		t.Errorf("got %v, %v", a, err)
	}
	if _, err := f.Array("epoch"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

// view returns the pickle of an i16 tensor on the storage "0", of 4 elements. Its arguments are pickles too.
func view(offset, shape, strides string) string {
	return "ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nShortStorage\nU\x010U\x03cpuK\x04tQ" + offset + "(" + shape + "t(" + strides + "t\x89}tR"
}

func pickled(t testing.TB, pickle string, more ...string) []byte {
	return archive(t, append([]string{"a/data.pkl", "\x80\x02" + pickle + ".", "a/data/0", "\x00\x01\x00\x02\x00\x03\x00\x04"}, more...)...)
}

func TestOneBigEndianTensor(t *testing.T) {
	f, err := Parse(pickled(t, view("K\x01", "K\x03", "K\x01"), "a/byteorder", "big"))
	testenv.Must(t, err)
	a, err := f.Array("")
	testenv.Must(t, err)
	if got, _ := array.ToSlice[int](a); !slices.Equal(got, []int{2, 3, 4}) {
		t.Errorf("got %v", got)
	}
}

func TestComplexTensorOpensAndIsNotRead(t *testing.T) {
	f, err := Parse(pickled(t, strings.NewReplacer("Short", "ComplexFloat", "K\x04tQ", "K\x01tQ").Replace(view("K\x00", "", ""))))
	testenv.Must(t, err)
	if _, err := f.Array(""); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestRefused(t *testing.T) {
	const huge = "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x3f"
	four := view("K\x00", "K\x04", "K\x01")
	for _, c := range [][2]string{
		{"cbuiltins\nprint\nU\x02hi\x85R", `names "builtins.print"`},
		{"\x8c\x04math\x8c\x04sqrt\x93", `names "math.sqrt"`},
		{"(i__main__\nNet\n", `names "__main__.Net"`},
		{"c__torch__.models\nNet\n", "TorchScript"},
		{"ca\x1b[31m\nb\n", `"a\x1b[31m.b"`},
		{"ctorch\nTensor\n)R", "calls torch.Tensor"},
		{"\x82\x01", "instruction 0x82"},
		{"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f", "truncated"},
		{"]q\x00h\x00a", "holds itself"},
		{"]q\x000" + strings.Repeat("h\x00h\x00\x86q\x000", 80) + "h\x00", "the limit of 256 MiB"},
		{"h\x05", "has not made"},
		{"}(U\x03a.b" + four + "U\x01a}U\x01b" + four + "su", `two tensors have the name "a.b"`},
		{view("K\x01", "K\x04", "K\x01"), "does not lie in its storage"},
		{view("K\x00", "K\x05", huge), "does not lie in its storage"},
		{view(huge, "", ""), "does not lie in its storage"},
		{view("K\x00", "K\x02", "J\xff\xff\xff\xff"), "negative"},
		{view("K\x00", "K\x02", ""), "0 strides"},
		{view("K\x00", "J\x00\x00\x00\x70", "K\x00"), "the limit of 256 MiB"},
		{view("K\x00", huge+huge, "K\x00K\x00"), "too large"},
		{strings.Replace(four, "K\x04tQ", "J\x00\x00\x00\x70tQ", 1), "lacks the 3758096384 bytes"},
	} {
		_, err := Parse(pickled(t, c[0]))
		testenv.WantError(t, err, c[1])
	}
	_, err := Open("testdata/namespace.pt")
	testenv.WantError(t, err, "namespace.pt", `"argparse.Namespace"`, "state_dict()")
}

func TestDamagedFiles(t *testing.T) {
	for contents, want := range map[string]string{
		"": "empty", "version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer", "\x80\x04}.": "Python pickle",
		string(archive(t, "x.npy", "")): "no data.pkl", string(fixture(t, "model.safetensors")): "a safetensors file",
	} {
		_, err := Open(testenv.File(t, "bad.pt", contents))
		testenv.WantError(t, err, "bad.pt", want)
	}
	for _, name := range []string{"zipped.pt", "legacy.pt"} {
		data := fixture(t, name)
		for n := 16; n < len(data); n += 7 {
			if _, err := Parse(data[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%d bytes of %s: got %v", n, name, err)
			}
		}
	}
	data := fixture(t, "zipped.pt")
	data[bytes.Index(data, array.FromSlice([]float32{7, 8, 9}).Data)]++
	f, err := Parse(data)
	testenv.Must(t, err)
	_, err = f.Data("base")
	testenv.WantError(t, err, `"base"`, "checksum")
}

func TestRealFile(t *testing.T) {
	f, err := Open(testenv.Data(t, "onnx/ultraface/weights.pth"))
	testenv.Must(t, err)
	defer f.Close()
	count, sum := 0, 0.0
	for _, name := range f.Names() {
		a, err := f.Array(name)
		testenv.Must(t, err)
		for i := range a.Len() {
			count, sum = count+1, sum+a.Float(i)
		}
	}
	if got := fmt.Sprintf("%d %d %.3f", len(f.Names()), count, sum); got != "244 281135 3020933.616" { // as in PyTorch
		t.Errorf("got %s", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(fixture(f, "legacy.pt"))
	f.Add(fixture(f, "shards/pytorch_model-00001-of-00002.bin")) // It has no checksums to stop a change.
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
