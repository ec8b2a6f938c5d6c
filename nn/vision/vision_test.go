package vision

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

func device(t testing.TB) *ops.Device {
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

// pictures returns those of testdata/oracle.py, with corners that are not at the origin.
func pictures() (all []image.Image) {
	for _, s := range [][2]int{{48, 64}, {301, 217}, {9, 7}, {224, 224}, {600, 31}} {
		img := image.NewNRGBA(image.Rect(0, 0, s[1], s[0]).Add(image.Pt(-3, 5)))
		for i := range img.Pix {
			y, x, c := i/4/s[1], i/4%s[1], i%4
			img.Pix[i] = byte(x*(c+1) + y*(4-c) + 90*((x/11+y/7+c)%3))
		}
		all = append(all, img)
	}
	return all
}

func answers(t *testing.T, name string) map[string]array.Array {
	arrays, _, err := safetensors.ReadFile("testdata/" + name + ".safetensors")
	testenv.Must(t, err)
	return arrays
}

func near(t *testing.T, what string, x *ops.Tensor, want array.Array, tolerance float64) {
	t.Helper()
	got, err := ops.ToSlice[float32](x.Cast(ops.F32))
	testenv.Must(t, err)
	if !slices.Equal(x.Shape(), want.Shape) {
		t.Fatalf("%s has the shape %v, want %v", what, x.Shape(), want.Shape)
	}
	worst := 0.0
	for i, v := range got {
		worst = max(worst, math.Abs(float64(v)-want.Float(i)))
	}
	if t.Logf("%s differs by %.2g", what, worst); !(worst <= tolerance) {
		t.Errorf("%s differs by more than %g", what, tolerance)
	}
}

func loaded(t *testing.T, dev *ops.Device, dir string, options ...Option) (*Model, *ops.Tensor) {
	t.Helper()
	m, err := Load(dev, dir, options...)
	testenv.Must(t, err)
	x, err := m.Preprocess(pictures()...)
	testenv.Must(t, err)
	return m, x
}

func TestPixelsAreThoseOfTransformers(t *testing.T) {
	var cases []struct {
		Config  json.RawMessage
		Results []string
	}
	text, err := os.ReadFile("testdata/processors.json")
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(text, &cases))
	for _, c := range cases {
		p, err := parseProcessor(c.Config, "", 3)
		testenv.Must(t, err)
		for i, img := range pictures() {
			a, err := p.pixels(img)
			testenv.Must(t, err)
			if got := fmt.Sprintf("%v %08x", a.Shape, crc32.ChecksumIEEE(a.Data)); got != c.Results[i] {
				t.Errorf("%s, picture %d: got %s, want %s", c.Config, i, got, c.Results[i])
			}
		}
	}
}

func TestTinyModels(t *testing.T) {
	dev := device(t)
	for _, name := range []string{"resnet", "resnet-bare", "resnet-grey", "vit", "vit-bare", "vit-torch"} {
		t.Run(name, func(t *testing.T) {
			m, x := loaded(t, dev, "testdata/"+name)
			name = strings.TrimSuffix(name, "-torch")
			want := answers(t, name)
			near(t, "features", m.Features(x), want["features"], 2e-5)

			dir := t.TempDir()
			testenv.Must(t, m.Save(dir))
			saved, _, err := safetensors.ReadFile(dir)
			testenv.Must(t, err)
			if original := answers(t, name+"/model"); !reflect.DeepEqual(saved, original) {
				t.Errorf("saved %v, want %v", saved, original)
			}
			m, err = LoadFS(dev, os.DirFS(dir))
			testenv.Must(t, err)
			vectors, err := m.Embed(pictures()...)
			testenv.Must(t, err)
			near(t, "embeddings", ops.FromSlice(dev, slices.Concat(vectors...), len(vectors), len(vectors[0])), want["features"], 2e-5)
			if _, hasHead := want["logits"]; !hasHead {
				_, err := m.Classify(pictures()...)
				testenv.WantError(t, err, "no classifier")
				return
			}

			near(t, "logits", m.Forward(x), want["logits"], 2e-5)
			near(t, "logits in mixed precision", nn.Mixed(m, ops.BF16).Forward(x), want["logits"], 0.1)
			half, _ := loaded(t, dev, dir, WithDType(ops.F16))
			near(t, "logits in f16", half.Forward(x), want["logits"], 0.02)

			loss := nn.CrossEntropy(nn.Train(m).Forward(x), ops.FromSlice(dev, []int{0, 1, 2, 0, 1}))
			var vars []ops.Value
			for _, p := range nn.Parameters(m) {
				vars = append(vars, p.Var)
			}
			gradients, wanted := autograd.Grad(loss, vars...), answers(t, name+".gradients")
			testenv.Must(t, ops.Eval(gradients...))
			for i, p := range nn.Parameters(m) {
				near(t, "the gradient by "+p.Name, gradients[i], wanted[p.Name], 2e-5)
			}
		})
	}
}

func TestRealModels(t *testing.T) {
	for _, name := range []string{"microsoft/resnet-50", "google/vit-base-patch16-224"} {
		t.Run(path.Base(name), func(t *testing.T) {
			m, x := loaded(t, device(t), testenv.Model(t, name))
			near(t, "logits", m.Forward(x.Narrow(0, 0, 2)), answers(t, path.Base(name))["logits"], 1e-4)
		})
	}
}

func TestNewHeadLearnsAndIsSaved(t *testing.T) {
	dev := device(t)
	for _, name := range []string{"resnet", "vit-bare"} {
		base, x := loaded(t, dev, "testdata/"+name)
		labels := []string{"a", "<b>", "é"}
		m := base.WithHead(ops.NewRNG(dev, 1), labels...)
		opt := optim.NewAdam(m, 0.01)
		for range 60 {
			testenv.Must(t, opt.Minimize(nn.CrossEntropy(m.Forward(x.Narrow(0, 0, 3)), ops.Arange(dev, ops.I64, 0, 3, 1))))
		}
		dir := t.TempDir()
		testenv.Must(t, base.Save(dir))
		testenv.Must(t, m.Save(dir))
		m, _ = loaded(t, dev, dir)
		all, err := m.Classify(slices.Repeat(pictures()[:3], 6)...)
		testenv.Must(t, err)
		if len(all) != 18 {
			t.Fatalf("%s gave %d results", name, len(all))
		}
		for i, p := range all {
			if len(p) != 3 || p[0].Label != labels[i%3] || p[0].Index != i%3 || p[0].Score < 0.5 || p[0].Score > 1 {
				t.Errorf("%s, picture %d: got %v", name, i, p)
			}
		}
	}
}

// edited returns a model of testdata with more keys in one of its files.
func edited(t testing.TB, model, file, keys string) fs.FS {
	fsys := fstest.MapFS{}
	for _, name := range []string{configName, processorName, "model.safetensors"} {
		data, err := os.ReadFile(filepath.Join("testdata", model, name))
		testenv.Must(t, err)
		if name == file {
			data = []byte(strings.TrimSuffix(strings.TrimSpace(string(data)), "}") + ", " + keys + "}")
		}
		fsys[name] = &fstest.MapFile{Data: data}
	}
	return fsys
}

func TestProblemTypes(t *testing.T) {
	logit := answers(t, "vit")["logits"].Float(1)
	for problem, want := range map[string]float64{"regression": logit, "multi_label_classification": 1 / (1 + math.Exp(-logit))} {
		m, err := LoadFS(device(t), edited(t, "vit", configName, `"problem_type": "`+problem+`"`))
		testenv.Must(t, err)
		all, err := m.Classify(pictures()[0])
		testenv.Must(t, err)
		if p := all[0][slices.IndexFunc(all[0], func(p Prediction) bool { return p.Label == "bee" })]; math.Abs(float64(p.Score)-want) > 1e-5 {
			t.Errorf("%s: got %v, want %v", problem, p, want)
		}
	}
}

func TestBadFolders(t *testing.T) {
	dev := device(t)
	for _, c := range []struct {
		model, file, keys, want string
		unsupported             bool
	}{
		{"vit", configName, `"model_type": "swin"`, `"swin"`, true},
		{"vit", configName, `"hidden_act": "laplace"`, `hidden_act "laplace"`, true},
		{"vit", configName, `"quantization_config": {"bits": 4}`, "quantization_config", true},
		{"vit", configName, `"pruned_heads": {"0": [1]}`, "pruned_heads", true},
		{"vit", configName, `"num_channels": 13`, "num_channels 13", true},
		{"vit", configName, `"image_size": 32`, "makes pictures of 16 × 16", false},
		{"vit", configName, `"patch_size": 0`, "must be positive", false},
		{"vit", configName, `"num_hidden_layers": 1`, "unexpected: vit.encoder.layer.1.", false},
		{"vit", configName, `"num_hidden_layers": 3`, "missing: encoder.layer.2.", false},
		{"vit", configName, `"num_hidden_layers": 1000000000`, "num_hidden_layers has 1000000000", false},
		{"vit", configName, `"intermediate_size": 1000000000000`, "instead of f32[1000000000000 8]", false},
		{"vit", configName, `"id2label": {"3": "dog"}`, "4 labels", false},
		{"resnet", configName, `"layer_type": "preactivation"`, `layer_type "preactivation"`, true},
		{"resnet", configName, `"depths": [1]`, "depths has 1 stages", false},
		{"resnet", configName, `"depths": [1, 1000000000]`, "depths has 1000000000", false},
		{"resnet", processorName, `"image_processor_type": "BeitImageProcessor"`, "BeitImageProcessor", true},
		{"resnet", processorName, `"do_pad": true`, "do_pad", true},
		{"resnet", processorName, `"resample": 0`, "resample 0", true},
		{"resnet", processorName, `"size": {"shortest_edge": 8, "longest_edge": 9}`, "longest_edge", true},
		{"resnet", processorName, `"size": 1000000`, "at most", false},
		{"resnet", processorName, `"image_std": [1, 1]`, "3 channels", false},
	} {
		_, err := LoadFS(dev, edited(t, c.model, c.file, c.keys))
		if testenv.WantError(t, err, c.file, c.want); errors.Is(err, errors.ErrUnsupported) != c.unsupported {
			t.Errorf("%s: %v", c.keys, err)
		}
	}
}

func TestBadPictures(t *testing.T) {
	m, _ := loaded(t, device(t), "testdata/resnet")
	for want, img := range map[string]image.Image{
		"empty": image.NewGray(image.Rect(0, 0, 0, 5)), "is empty": nil, "limit": image.Black, "narrow": image.NewGray(image.Rect(0, 0, 1, 1<<20)),
	} {
		_, err := m.Classify(pictures()[0], img)
		testenv.WantError(t, err, "picture 1", want)
	}
}

func FuzzProcessor(f *testing.F) {
	f.Add(`{"size": {"height": 3, "width": 4}, "do_center_crop": true, "crop_size": [5, 2], "resample": 1, "image_std": 2}`)
	f.Add(`{"feature_extractor_type": "ConvNextFeatureExtractor", "size": 8, "crop_pct": 0.9}`)
	img := pictures()[2]
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parseProcessor([]byte(text), "ViT", 3)
		if err != nil || max(p.resize.Height, p.resize.Width, p.resize.Shortest, p.crop.Height, p.crop.Width) > 500 {
			return
		}
		a, err := p.pixels(img)
		testenv.Must(t, err)
		testenv.Must(t, a.Check())
	})
}
