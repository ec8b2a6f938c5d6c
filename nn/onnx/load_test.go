package onnx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

func TestAllThatIsUnsupportedIsListed(t *testing.T) {
	branch := graphOf(node("z = Inner x"), port("z", wire.F32))
	m := modelOf(port("x", wire.F32), node("a = Frobnicate x"), node("b = com.example.Twist a"),
		node("c = Relu b", "slope", 0.1), node("d = Pad c a", "mode", "spiral"),
		node("y = If d", "then_branch", branch, "else_branch", branch), port("y", wire.F32))
	_, err := loadBytes(device(t), encode(t, m))
	testenv.WantError(t, err, "m.onnx", "Frobnicate, Inner, com.example.Twist", `Relu: the attribute "slope"`, `Pad: mode="spiral"`)
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v is not ErrUnsupported", err)
	}
}

func TestBadGraphs(t *testing.T) {
	x, y := port("x", wire.F32), port("y", wire.F32)
	nested := graphOf(node("y = Relu x"), y)
	for range wire.MaxDepth {
		nested = graphOf(node("y = If x", "then_branch", nested, "else_branch", graphOf(node("y = Relu x"), y)), y)
	}
	function := func(name string, nodes ...*wire.Node) *wire.Function {
		return &wire.Function{Domain: "f", Name: name, Inputs: []string{"x"}, Outputs: []string{"y"}, Nodes: nodes}
	}
	recursive, doubling := modelOf(x, node("y = f.A x"), y), modelOf(x, node("y = f.F40 x"), y)
	recursive.Functions = []*wire.Function{function("A", node("y = f.A x"))}
	doubling.Functions = []*wire.Function{function("F0", node("y = Relu x"))}
	for i := range 40 {
		doubling.Functions = append(doubling.Functions, function(fmt.Sprint("F", i+1), node(fmt.Sprintf("z = f.F%d x", i)), node(fmt.Sprintf("y = f.F%d z", i))))
	}
	future := modelOf(x, node("y = Relu x"), y)
	future.Opsets[""] = 99
	dev := device(t)
	for want, m := range map[string]*wire.Model{
		"a cycle":                       modelOf(x, node("a = Add x y"), node("y = Relu a"), y),
		`nothing defines the value "q`:  modelOf(x, node("y = Add x q"), y),
		`"y" is defined twice`:          modelOf(x, node("y = Relu x"), node("y = Neg x"), y),
		"lacks one of its first 2":      modelOf(x, node("y = Add x"), y),
		`"axis" has the wrong type`:     modelOf(x, node("y = Softmax x", "axis", "last"), y),
		`"to" is missing`:               modelOf(x, node("y = Cast x"), y),
		"the type string":               modelOf(port("x", wire.String), node("y = Identity x"), y),
		"types are nested more than 64": {IRVersion: 10, Opsets: map[string]int{"": 18}, Graph: nested},
		"functions are nested more":     recursive,
		"more than 1048576 nodes":       doubling,
		"opset 99":                      future,
	} {
		_, err := loadBytes(dev, encode(t, m))
		testenv.WantError(t, err, want)
	}
}

func TestOrderAndUnusedDomainsDoNotMatter(t *testing.T) {
	m := modelOf(port("x", wire.F32), node("y = Neg a"), node("a = Relu x"), port("y", wire.F32))
	m.Opsets["ai.onnx.ml"], m.Opsets["com.example"] = 3, 1
	compare(t, mustRun(t, mustLoad(t, m), arrays{"x": array.FromSlice([]float32{-1, 2})}), arrays{"y": array.FromSlice([]float32{0, -2})}, 0, 0)
}

func TestFunctions(t *testing.T) {
	leaky := node("y = LeakyRelu x")
	leaky.Attributes = []*wire.Attribute{{Name: "alpha", Kind: wire.KindFloat, Ref: "slope"}}
	m := modelOf(port("x", wire.F32), node("a = f.Leak x", "slope", 0.5), node("y = f.Leak a"), port("y", wire.F32))
	m.Functions = []*wire.Function{{
		Domain: "f", Name: "Leak", Inputs: []string{"x", "unused"}, Outputs: []string{"y"}, Nodes: []*wire.Node{leaky},
		Defaults: []*wire.Attribute{wire.NewAttribute("slope", 0.25)},
	}}
	compare(t, mustRun(t, mustLoad(t, m), arrays{"x": array.FromSlice([]float32{-8, 2})}), arrays{"y": array.FromSlice([]float32{-1, 2})}, 0, 0)
}

func TestTruncated(t *testing.T) {
	dev, data := device(t), encode(t, convNet())
	for n := 1; n < len(data); n++ {
		if _, err := loadBytes(dev, data[:n]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("cut to %d of %d bytes: %v", n, len(data), err)
		}
	}
	for text, want := range map[string]string{"": "empty", "version https://git-lfs.github.com/spec/v1\n": "git lfs pull", "<html>": "web page"} {
		_, err := loadBytes(dev, []byte(text))
		testenv.WantError(t, err, "not an ONNX model", want)
	}
}

func TestSizesThatTheFileCannotHold(t *testing.T) {
	dev := device(t)
	for want, shape := range map[string][]int{"but the file has 8": {1 << 40}, "no tensor can have": {1 << 40, 1 << 40}, "that shape": {-2}} {
		const dims, dtype, raw = "\x08", "\x10\x01", "\x4a\x0812345678"
		tensor := []byte(dtype + raw)
		for _, n := range shape {
			tensor = appendVarint(append(tensor, dims...), n)
		}
		_, err := loadBytes(dev, withInitializer(tensor))
		testenv.WantError(t, err, want)
	}
	if peak := dev.Stats().Peak; peak > 0 {
		t.Errorf("%d bytes were allocated", peak)
	}
}

func TestExternalData(t *testing.T) {
	w := normal(600)
	m := modelOf(port("x", wire.F32), initializer("w", w), node("y = Mul x w"), port("y", wire.F32))
	dev, root := device(t), t.TempDir()
	put := func(name string, data []byte) string {
		path := filepath.Join(root, name)
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		testenv.Must(t, os.WriteFile(path, data, 0o666))
		return path
	}
	at := func(location string) []byte {
		file, _ := wire.Encode(m, location)
		return bytesOf(t, file)
	}
	works := func(loaded *Model, err error) {
		t.Helper()
		testenv.Must(t, err)
		compare(t, mustRun(t, loaded, arrays{"x": scalarOf[float32](1)}), arrays{"y": w}, 0, 0)
	}
	put("model/data/w.bin", w.Data)
	works(Load(dev, put("model/m.onnx", at("data/w.bin"))))
	works(LoadFS(dev, fstest.MapFS{"a/m.onnx": {Data: at("./w.bin")}, "a/w.bin": {Data: w.Data}}, "a/m.onnx"))

	put("model/short.bin", w.Data[:100])
	_, err := Load(dev, put("model/m.onnx", at("short.bin")))
	testenv.WantError(t, err, "short.bin", "has 100")
	_, err = Load(dev, put("model/m.onnx", at("absent.bin")))
	testenv.WantError(t, err, "absent.bin")

	outside := put("other.bin", w.Data)
	locations := []string{"../other.bin", outside, "data/../../other.bin"}
	if os.Symlink(outside, filepath.Join(root, "model", "link.bin")) == nil {
		locations = append(locations, "link.bin")
		// As in Hugging Face's cache.
		testenv.Must(t, os.Symlink(put("blobs/1", at("w")), filepath.Join(root, "model", "cached.onnx")))
		testenv.Must(t, os.Symlink(put("blobs/2", w.Data), filepath.Join(root, "model", "w")))
		works(Load(dev, filepath.Join(root, "model", "cached.onnx")))
	}
	for _, location := range locations {
		_, err = Load(dev, put("model/m.onnx", at(location)))
		testenv.WantError(t, err, "outside the model's folder")
	}

	defer func(old int64) { maxFile = old }(maxFile)
	maxFile = 100
	path := filepath.Join(root, "large.onnx")
	testenv.Must(t, mustLoad(t, m).Save(path))
	works(Load(dev, path))
	_, err = os.Stat(path + ".data")
	testenv.Must(t, err)
}

func FuzzLoad(f *testing.F) {
	f.Add(encode(f, convNet()))
	f.Add(encode(f, counter()))
	dev := ops.NewDevice(cpu.New(), ops.MemoryLimit(64<<20))
	defer dev.Close()
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := loadBytes(dev, data)
		if err != nil {
			return
		}
		inputs := arrays{}
		for _, p := range m.Inputs() {
			shape := []int{}
			for _, n := range p.Shape[:min(len(p.Shape), 5)] {
				shape = append(shape, min(max(n, -3*n), 4))
			}
			inputs[p.Name], _ = integers[int32](1, 2, shape...).Convert(p.DType)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, _ = m.Run(ctx, inputs) // It must not panic.
	})
}
