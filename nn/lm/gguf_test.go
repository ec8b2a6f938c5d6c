package lm_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/gguf"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// converted returns a file that testdata/converted.py had llama.cpp's converter write.
func converted(name string) string { return filepath.Join("testdata", "gguf", name+".gguf") }

func savedGGUF(t *testing.T, m *lm.Model, options ...lm.Option) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	testenv.Must(t, m.SaveGGUF(path, options...))
	return path
}

func readGGUF(t *testing.T, path string) (gguf.Metadata, map[string]gguf.Entry) {
	f, err := gguf.Open(path)
	testenv.Must(t, err)
	defer f.Close()
	entries := map[string]gguf.Entry{}
	for _, tensor := range f.Tensors() {
		r, err := f.Data(tensor.Name)
		testenv.Must(t, err)
		data, err := io.ReadAll(r)
		entries[tensor.Name] = gguf.Entry{Tensor: tensor, Data: func() ([]byte, error) { return data, err }}
	}
	return f.Metadata(), entries
}

func wantSameTensors(t *testing.T, got, want map[string]gguf.Entry) {
	t.Helper()
	for name, w := range want {
		g := got[name]
		if !reflect.DeepEqual(g.Tensor, w.Tensor) {
			t.Fatalf("%s is %v, want %v", name, g.Tensor, w.Tensor)
		}
		a, _ := g.Data()
		if b, _ := w.Data(); !bytes.Equal(a, b) {
			t.Errorf("%s has other bytes", name)
		}
	}
	if len(got) != len(want) {
		t.Errorf("the tensors are %q, want %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

func TestFilesOfLlamaCppsConverter(t *testing.T) {
	var a struct {
		IDs    []int
		Logits map[string][]float64
	}
	text, err := os.ReadFile(filepath.Join("testdata", "gguf", "answers.json"))
	testenv.Must(t, errors.Join(err, json.Unmarshal(text, &a)))
	dev := open(t)
	for name, want := range a.Logits {
		t.Run(name, func(t *testing.T) {
			check := func(path string) *lm.Model {
				m := load(t, dev, path)
				wantNear(t, path, values(t, m.Forward(ops.FromSlice(dev, a.IDs, 1, len(a.IDs))).Select(1, -1)), want, 1e-4)
				return m
			}
			// Through a folder and back, it is the converter's file again.
			dir := t.TempDir()
			testenv.Must(t, check(converted(name)).Save(dir))
			again := savedGGUF(t, check(dir), lm.WithDType(ops.F16))
			check(again)
			ours, ourTensors := readGGUF(t, again)
			theirs, theirTensors := readGGUF(t, converted(name))
			wantSameTensors(t, ourTensors, theirTensors)
			for key, value := range theirs {
				if ours[key] != nil && !strings.HasPrefix(key, "tokenizer.") && !reflect.DeepEqual(ours[key], value) {
					t.Errorf("%s is %#v, want %#v", key, ours[key], value)
				}
			}
		})
	}
}

func TestSaveGGUFKeepsTheModelOrRefuses(t *testing.T) {
	refused := map[string]string{
		"gpt2": "blocks.1.attention.scale", "smollm3": "rotary", "gemma2": "scale", "gemma3_text": "scale", "gemma3": "scale", "qwen3_moe": "rotary", "yarn": "window",
	}
	dev := open(t)
	for _, name := range slices.Concat(decoders, families) {
		m, path := load(t, dev, tiny(name)), filepath.Join(t.TempDir(), "model.gguf")
		if err := m.SaveGGUF(path); refused[name] != "" || err != nil {
			testenv.WantError(t, err, refused[name])
			if _, missing := os.Stat(path); refused[name] == "" || !errors.Is(err, errors.ErrUnsupported) || missing == nil {
				t.Errorf("%s: %v", name, err)
			}
			continue
		}
		// A window that GGUF cannot say shortens the context instead.
		read, ids := load(t, dev, path), readAnswers(t, name).ids(dev)
		ids = ids.Narrow(1, 0, min(ids.Size(1), read.Config().Context))
		wantNear(t, name, values(t, read.Forward(ids)), values(t, m.Forward(ids)), 1e-4)
	}
	dir := changed(t, "gemma3", files{})
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	testenv.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "config.json"), bytes.Replace(config, []byte(`scalar": 6`), []byte(`scalar": 4`), 1), 0o666)))
	m, ids := load(t, dev, dir), readAnswers(t, "gemma3").ids(dev)
	wantNear(t, "Gemma 3 without its eyes", values(t, load(t, dev, savedGGUF(t, m)).Forward(ids)), values(t, m.Forward(ids)), 1e-4)
}

func TestSaveGGUFCopiesATiedHeadWhereLlamaCppWantsOne(t *testing.T) {
	dev := open(t)
	m, err := lm.New(ops.NewRNG(dev, 1), lm.Config{Architecture: "olmo2", Vocab: 8, Context: 8, Width: 8, Layers: 1, Heads: 2, Settings: `{"tie_word_embeddings": true}`})
	testenv.Must(t, err)
	ids := ops.FromSlice(dev, []int{1, 5, 2}, 1, 3)
	wantNear(t, "olmo2", values(t, load(t, dev, savedGGUF(t, m)).Forward(ids)), values(t, m.Forward(ids)), 1e-5)
}

func TestSplitGGUFInAFolderOrFS(t *testing.T) {
	dev, dir := open(t), t.TempDir()
	metadata, entries := readGGUF(t, converted("mixtral"))
	parts := slices.Collect(slices.Chunk(slices.Collect(maps.Values(entries)), 5))
	for i, part := range parts {
		metadata["split.no"], metadata["split.count"] = uint16(i), uint16(len(parts))
		testenv.Must(t, gguf.WriteFile(filepath.Join(dir, fmt.Sprintf("m-%05d-of-%05d.gguf", i+1, len(parts))), part, metadata))
		metadata = gguf.Metadata{}
	}
	ids := upTo(dev, 9)
	want := values(t, load(t, dev, converted("mixtral")).Forward(ids))
	wantNear(t, "a folder", values(t, load(t, dev, dir).Forward(ids)), want, 0)
	m, err := lm.LoadFS(dev, os.DirFS(dir), lm.WithDType(ops.F32))
	testenv.Must(t, err)
	wantNear(t, "a file system", values(t, m.Forward(ids)), want, 0)
	if c, err := lm.ReadConfig(dir); err != nil || c.Architecture != "mixtral" || c.DType != ops.F16 {
		t.Errorf("its config is %v, %v", c, err)
	}
	_, err = lm.Load(dev, filepath.Dir(converted("llama")))
	testenv.WantError(t, err, "name one of them", "qwen2.gguf")
	_, err = lm.Load(dev, testenv.File(t, "m.gguf", "version https://git-lfs.github.com/spec/v1"))
	testenv.WantError(t, err, "Git LFS")
}

func TestBadGGUFIsNamed(t *testing.T) {
	dev := open(t)
	words := gguf.Metadata{"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": []string{"a", "b"}, "tokenizer.ggml.merges": []string{}, "tokenizer.ggml.pre": "gpt-2"}
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"general.architecture", "mamba", `the architecture "mamba" is not implemented`},
		{"general.architecture", nil, "has no general.architecture"},
		{"general.type", "adapter", `"adapter"`},
		{"llama.attention.clamp_kqv", float32(8), `"llama.attention.clamp_kqv" is not implemented`},
		{"llama.attention.head_count", []int32{2, 2}, "must be one whole number"},
		{"llama.attention.head_count", uint32(0), "llama.gguf"},
		{"llama.pooling_type", uint32(3), "an embedder"},
		{"llama.attention.causal", false, "not causal"},
		{"llama.attention.layer_norm_rms_epsilon", float32(math.NaN()), "epsilon is NaN"},
		{"llama.attention.layer_norm_rms_epsilon", "small", "is a string"},
		{"llama.rope.scaling.type", "spiral", `"spiral"`},
		{"llama.rope.dimension_count", uint32(4), "partial_rotary_factor"},
		{"llama.block_count", uint32(2), "layers.1.self_attn.q_proj.weight"},
		{"llama.block_count", uint64(1 << 40), "from 1 to 1024"},
		{"llama.feed_forward_length", uint32(1 << 24), "must be [16777216 16]"},
		{"tokenizer.ggml.model", "rwkv", `the tokenizer "rwkv"`},
		{"tokenizer.ggml.pre", "viking", `the pre-tokenizer "viking" is not implemented`},
		{"tokenizer.ggml.pre", nil, "does not name its pre-tokenizer"},
		{"tokenizer.ggml.tokens", []string{"a", "a"}, "twice"},
		{"tokenizer.ggml.token_type", []int32{1}, "the types of 1"},
		{"tokenizer.ggml.add_bos_token", true, "no tokenizer.ggml.bos_token_id"},
		{"tensor", gguf.Tensor{Name: "blk.0.ssm_a", Type: gguf.F32, Shape: []int{0}}, "blk.0.ssm_a"},
		{"tensor", gguf.Tensor{Name: "blk.0.attn_q_norm.weight", Type: 16, Shape: []int{0}}, "iq2_xxs, is not implemented"},
	} {
		metadata, entries := readGGUF(t, converted("llama"))
		maps.Copy(metadata, words)
		switch tensor, ok := c.value.(gguf.Tensor); {
		case ok:
			entries[""] = gguf.Entry{Tensor: tensor, Data: func() ([]byte, error) { return nil, nil }}
		case c.value == nil:
			delete(metadata, c.key)
		default:
			metadata[c.key] = c.value
		}
		path := filepath.Join(t.TempDir(), "llama.gguf")
		testenv.Must(t, gguf.WriteFile(path, slices.Collect(maps.Values(entries)), metadata))
		_, err := lm.Load(dev, path)
		testenv.WantError(t, err, path, c.want)
		if strings.Contains(c.want, "not implemented") && !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%v is not ErrUnsupported", err)
		}
	}
}
