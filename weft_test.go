package weft_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cuda"
	"github.com/weft-ml/weft/backend/webgpu"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

func Example() {
	dev, err := weft.Open("auto")
	if err != nil {
		panic(err)
	}
	defer dev.Close()

	a := ops.FromSlice(dev, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
	i := ops.FromSlice(dev, []int32{0, 0, 1}, 3)
	y := a.IndexSelect(0, i).MatMul(a.Transpose(0, 1)).LogSoftmax(-1).Narrow(1, 0, 1).Sum()
	grads := autograd.Grad(y, a)
	values, err := ops.ToSlice[float32](grads[0]) // The work happens here.
	fmt.Printf("%.2f %v\n", values, err)
	// Output: [0.00 3.00 6.00 -9.00 -12.00 -15.00] <nil>
}

func opened(t *testing.T, name string) string {
	dev, err := weft.Open(name)
	if err != nil {
		return err.Error()
	}
	testenv.Must(t, dev.Close())
	return dev.String()
}

func TestOpen(t *testing.T) {
	best, first := "cuda:0", "cuda:0"
	if _, err := cuda.Count(); err != nil {
		best, first = "cpu", err.Error()
	}
	adapter := "webgpu:0"
	if adapters, err := webgpu.Adapters(); err != nil {
		adapter = err.Error()
	} else if best == "cpu" && !adapters[0].Software {
		best = adapter
	}
	for _, c := range []struct{ name, env, want string }{
		{"auto", "", best},
		{"", "auto", best},
		{"cuda", "", first},
		{"webgpu", "", adapter},
		{"webgpu:x", "", `no device is called "webgpu:x"`},
		{"auto", "reference", "reference"},
		{"cpu", "reference", "cpu"},
		{"auto", "gpu", `WEFT_DEVICE: no device is called "gpu"`},
		{"cuda:-1", "", `no device is called "cuda:-1"`},
		{"cuda:", "", `no device is called "cuda:"`},
	} {
		t.Setenv("WEFT_DEVICE", c.env)
		if got := opened(t, c.name); !strings.HasPrefix(got, c.want) {
			t.Errorf("Open(%q) with WEFT_DEVICE=%s: got %q, want %q", c.name, c.env, got, c.want)
		}
	}
	t.Setenv("WEFT_CPU", "sse")
	if got := opened(t, "cpu"); !strings.Contains(got, `"sse"`) {
		t.Errorf("with a bad WEFT_CPU: got %q", got)
	}
}

// layers is the picture in docs/architecture.md, from the top down. A package imports only its own layer and lower ones.
var layers = [][]string{
	{"cmd", "bench", "examples", "conformance", "internal/test"},
	{"nn", "internal/training"},
	{"autograd", "fft", "linalg"},
	{""},
	{"ops"},
	{"internal/lazy"},
	{"internal/compile"},
	{"internal/graph", "internal/memory"},
	{"internal/discover"},
	{"backend/cpu", "backend/cuda", "backend/webgpu"},
	{"ptx"},
	{"internal/kernel"},
	{"backend", "encoding", "internal/callsite", "internal/dynlib", "internal/files", "internal/terminal"},
}

func TestEachPackageHasItsLayer(t *testing.T) {
	const module = "github.com/weft-ml/weft"
	layerOf := func(path string) int {
		path = strings.TrimPrefix(strings.TrimPrefix(path, module), "/")
		at := slices.IndexFunc(layers, func(layer []string) bool {
			return slices.ContainsFunc(layer, func(dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") })
		})
		if at < 0 {
			t.Errorf("%s is in no layer", path)
		}
		return at
	}
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	testenv.Must(t, err)
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		own := layerOf(paths[0])
		for _, imported := range paths[1:] {
			// The oracle is test support that lies beside its Python.
			if strings.HasPrefix(imported, module) && layerOf(imported) < own && paths[0] != module+"/nn/internal/oracle" {
				t.Errorf("%s imports %s, which is above it", paths[0], imported)
			}
		}
	}
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	const module = "github.com/weft-ml/weft/"
	const purego, rapid = "github.com/ebitengine/purego", "pgregory.net/rapid"
	for args, forbidden := range map[string][]string{
		"./backend":                      {module + "internal", module + "ops", "github.com/x448", "golang.org/x"},
		"./ptx/...":                      {purego},
		"./backend/webgpu/...":           {module + "backend/c", module + "ptx"},
		"./internal/kernel/...":          {purego},
		"./backend/webgpu/internal/wgsl": {purego},
		"./ops":                          {module + "backend/"},
		"./nn ./nn/optim ./nn/data ./nn/train ./nn/nnue ./backend/cpu": {purego, rapid},
		"./nn ./nn/train ./nn/data":                                    {"gonum.org/v1/plot"},
		"-tags weft_cpu ./cmd/weft":                                    {purego},
		". ./backend/... ./ptx/...":                                    {rapid},
	} {
		list := exec.Command("go", append([]string{"list", "-deps"}, strings.Fields(args)...)...)
		list.Stderr = os.Stderr
		out, err := list.Output()
		testenv.Must(t, err)
		for dep := range strings.FieldsSeq(string(out)) {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s imports %s", args, dep)
			}
		}
	}
}

// Loaders never download, so a program that only runs a model has no HTTP client.
func TestOnlyDownloadersAndServersLinkHTTP(t *testing.T) {
	allowed := []string{"cmd/", "examples/", "internal/test/", "nn/data/download", "nn/lm/hub", "nn/lm/server"}
	out, err := exec.Command("go", "list", "-f", `{{range .Deps}}{{if eq . "net/http"}}{{$.ImportPath}}{{end}}{{end}}`, "./...").Output()
	testenv.Must(t, err)
	if !strings.Contains(string(out), "nn/lm/hub") {
		t.Errorf("the hub is not among %q", out)
	}
	for path := range strings.FieldsSeq(string(out)) {
		if !slices.ContainsFunc(allowed, func(dir string) bool { return strings.HasPrefix(path, "github.com/weft-ml/weft/"+dir) }) {
			t.Errorf("%s links net/http", path)
		}
	}
}

func TestOptionsReachTheGPU(t *testing.T) {
	if _, err := cuda.Count(); err != nil {
		t.Skip(err)
	}
	for want, option := range map[string]weft.Option{
		"deterministic": weft.Deterministic(), "TF32": weft.TF32(), "driver only": weft.DriverOnly(),
	} {
		dev, err := weft.Open("cuda", option)
		testenv.Must(t, err)
		if detail := dev.Info().Detail; !strings.Contains(detail, want) {
			t.Errorf("%q lacks %q", detail, want)
		}
		testenv.Must(t, dev.Close())
	}
}
