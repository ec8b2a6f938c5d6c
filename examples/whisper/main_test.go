package main

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/encoding/wav"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

const realModel = "openai/whisper-tiny"

func device(t *testing.T) *ops.Device {
	dev := ops.NewDevice(cpu.New())
	t.Cleanup(func() { dev.Close() })
	return dev
}

// arrays reads what testdata/oracle.py has had from transformers.
func arrays(t *testing.T, path string) map[string]array.Array {
	all, _, err := safetensors.ReadFile(path)
	testenv.Must(t, err)
	return all
}

func tensor(dev *ops.Device, a array.Array) *ops.Tensor {
	return ops.FromBytes(dev, a.DType.Tensor(), a.Data, a.Shape...)
}

func near(t *testing.T, what string, got *ops.Tensor, want array.Array, tolerance float64) {
	t.Helper()
	worst, err := got.Sub(tensor(got.Device(), want)).Abs().Max().Item()
	if t.Logf("%s differ by %.2g", what, worst); err != nil || !slices.Equal(got.Shape(), want.Shape) || !(worst <= tolerance) {
		t.Errorf("%s are %v, and not within %v of %v: %v", what, got.Shape(), tolerance, want, err)
	}
}

func speech(t *testing.T) []float32 {
	sound, err := wav.ReadFile("testdata/speech.wav")
	testenv.Must(t, err)
	return sound.Mono()
}

func TestFamilyGetsGradientsLoRAAndSaving(t *testing.T) {
	dev, want := device(t), arrays(t, "testdata/tiny.safetensors")
	m, err := lm.Load(dev, "testdata/tiny", lm.WithFamily(whisper))
	testenv.Must(t, err)
	labels, decoder := tensor(dev, want["labels"]), m.Given(tensor(dev, want["mels"]), nil)
	ids := m.ShiftRight(labels)
	// After a text's end, transformers pads with another token.
	want["logits"] = array.Array{DType: array.F32, Shape: []int{7, 20}, Data: want["logits"].Data[:7*20*4]}
	near(t, "logits", decoder.Forward(ids).Flatten(0, 1).Narrow(0, 0, 7), want["logits"], 1e-5)

	// Saving the gradients in place of the weights gives them transformers' names.
	var changes []ops.Assignment
	loss := decoder.Loss(ids, labels)
	for _, p := range nn.Parameters(m) {
		changes = append(changes, ops.Assignment{Var: p.Var, Value: autograd.Grad(loss, p.Var)[0]})
	}
	testenv.Must(t, ops.Update(changes))
	if adapters := m.AddLoRA(ops.NewRNG(dev, 1), 2, 2, lm.Targets("q", "v")); len(adapters) != 2*(1+2+2) {
		t.Errorf("there are %d adapters", len(adapters))
	}
	dir := t.TempDir()
	testenv.Must(t, m.Save(dir))
	saved := arrays(t, dir)
	for name, gradient := range arrays(t, "testdata/gradients.safetensors") {
		if name != "model.encoder.embed_positions.weight" {
			near(t, "the gradients by "+name, tensor(dev, saved[name]), gradient, 1e-5)
		}
	}
}

func TestSpectrogramAndLogits(t *testing.T) {
	dev, want := device(t), arrays(t, "testdata/real.safetensors")
	values, err := spectrogram(dev, speech(t), 80)
	testenv.Must(t, err)
	every := func(step, end int) *ops.Tensor { return ops.Arange(dev, ops.I32, 0, end, step) }
	mels := ops.FromSlice(dev, values, window, 80)
	near(t, "the mels", mels.IndexSelect(0, every(11, 330)), want["mels"], 1e-4)

	m, err := lm.Load(dev, testenv.Model(t, realModel), lm.WithFamily(whisper))
	testenv.Must(t, err)
	logits := m.Given(mels.Transpose(0, 1).Unsqueeze(0), nil).Forward(ops.FromSlice(dev, []int{50258, 50259, 50359, 50363}, 1, 4))
	near(t, "logits", logits.Squeeze(0).IndexSelect(1, every(100, logits.Size(2))), want["logits"], 1e-4)
}

func TestTokensAreThoseOfTransformers(t *testing.T) {
	type heard struct {
		Start, End int
		Tokens     []int
	}
	var want map[string][]heard
	text, err := os.ReadFile("testdata/answers.json")
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(text, &want))
	var loaded transcriber
	testenv.Must(t, loaded.load(device(t), testenv.Model(t, realModel)))
	var long []float32
	for _, pause := range []int{8, 13, 5, 0} {
		long = slices.Concat(long, speech(t), make([]float32, pause*rate))
	}
	for name, c := range map[string]transcriber{
		"plain": {}, "timestamps": {timestamps: true}, "translate": {language: "ja", translate: true}, "french": {language: "fr"}, "long": {},
	} {
		c.model, c.vocabulary = loaded.model, loaded.vocabulary
		samples := speech(t)
		if name == "long" {
			samples = long
		}
		var got []heard
		testenv.Must(t, c.transcribe(t.Context(), samples, func(s segment) error {
			got = append(got, heard{s.start, s.end, slices.DeleteFunc(slices.Clone(s.tokens), c.isTime)})
			return nil
		}))
		if !reflect.DeepEqual(got, want[name]) {
			t.Errorf("%s: got %v, want %v", name, got, want[name])
		}
	}
}

// A tone that both rates can hold comes through, and one that is too high for Whisper's is gone.
func TestResample(t *testing.T) {
	tone := func(hertz float64, rate int) []float32 {
		x := make([]float32, rate/4)
		for i := range x {
			x[i] = float32(math.Sin(2 * math.Pi * hertz * float64(i) / float64(rate)))
		}
		return x
	}
	for _, c := range []struct{ from, hertz, gain int }{{8000, 3000, 1}, {22052, 440, 1}, {44100, 6500, 1}, {44100, 9000, 0}, {96000, 20000, 0}} {
		got, want := resample(tone(float64(c.hertz), c.from), c.from), tone(float64(c.hertz), rate)
		if len(got) != len(want) {
			t.Fatalf("%v: %d samples", c, len(got))
		}
		for i := 100; i < len(got)-100; i++ {
			if math.Abs(float64(got[i]-want[i]*float32(c.gain))) > 1e-3 {
				t.Fatalf("%v: sample %d is %v", c, i, got[i])
			}
		}
	}
}

func TestFromFileToText(t *testing.T) {
	// The speech in floats at 48 kHz, in the right channel of two.
	file := []byte("RIFF\xff\xff\xff\xffWAVEfmt \x10\x00\x00\x00\x03\x00\x02\x00\x80\xbb\x00\x00\x00\xdc\x05\x00\x08\x00\x20\x00data\xff\xff\xff\xff")
	for _, x := range speech(t) {
		file, _ = binary.Append(file, binary.LittleEndian, []float32{0, x, 0, x, 0, x})
	}
	var out strings.Builder
	dir := testenv.Model(t, realModel)
	testenv.Must(t, run(t.Context(), &transcriber{timestamps: true}, "cpu", dir, testenv.File(t, "speech.wav", file), &out))
	if got := out.String(); !strings.HasPrefix(got, "0.00\t") || !strings.Contains(got, "\tGood morning") || !strings.HasSuffix(got, " today.\n") {
		t.Errorf("got %q", got)
	}
	testenv.WantError(t, run(t.Context(), &transcriber{language: "english"}, "cpu", dir, "testdata/speech.wav", &out), `"english"`)
	testenv.WantError(t, run(t.Context(), &transcriber{}, "cpu", dir, testenv.File(t, "empty.wav", file[:44]), &out), "no speech")
}
