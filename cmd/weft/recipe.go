package main

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

const (
	trainContext = 128 // of a new model
	tuneContext  = 256 // of a pretrained one, if it and the text allow

	maxBatchSide   = 1 << 16
	maxBatchTokens = 1 << 24
)

// A recipe says what weft train trains, and how. What the flags leave at zero is filled in with the model.
type recipe struct {
	base modelFlags
	reading
	lora           int
	batch, context int
	rate           float64
}

func (r *recipe) declare(flags *flag.FlagSet) {
	r.base.declare(flags, "to fine-tune")
	flags.StringVar(&r.encoding, "encoding", "", "the `name` of the encoding of files without a byte-order mark, such as windows-1252, or "+rawBytes+" to learn them undecoded (default UTF-8)")
	flags.BoolVar(&r.specialTokens, "special-tokens", false, "with -model, read a special token that the text spells, such as <|endoftext|>, as that token and not as text")
	countFlag(flags, &r.lora, "lora", 0, math.MaxInt, "train only LoRA adapters of this `rank`, instead of all of -model")
	countFlag(flags, &r.batch, "batch", 1, maxBatchSide, "how many `windows` of text, or conversations, a step takes (default 16, and 4 with -model)")
	countFlag(flags, &r.context, "context", 1, maxBatchSide, "how many `tokens` a window has (default 128, and up to 256 with -model)")
	positiveFlag(flags, &r.rate, "rate", "AdamW's learning `rate` (default 1e-3, 5e-5 with -model, and 5e-4 with -lora)")
}

func (r *recipe) check() error {
	switch {
	case r.batch*r.context > maxBatchTokens:
		return usageError(fmt.Sprintf("-batch times -context must not be over %d", maxBatchTokens))
	case r.base.adapter != "" && r.base.name == "":
		return usageError("-adapter needs -model")
	case r.lora > 0 && r.base.name == "":
		return usageError("-lora needs -model")
	case r.base.quantization != "" && r.lora == 0:
		return usageError("-dtype " + string(r.base.quantization) + " needs -lora, since quantised weights do not train")
	}
	return nil
}

// startNew prepares to train a byte-level GPT.
func (t *trainer) startNew(in *invocation) (err error) {
	t.batch, t.context, t.rate = cmp.Or(t.batch, 16), cmp.Or(t.context, trainContext), cmp.Or(t.rate, 1e-3)
	t.validationWindows, t.sampleTokens = 1024, 400
	text, err := readCorpus(in.args, t.reading, t.context)
	if t.text = text; err != nil {
		return err
	}
	config := lm.Config{Architecture: "gpt2", Vocab: len(text.vocabulary), Context: t.context, Width: 128, Heads: 4, Layers: 4}
	if t.model, err = lm.New(t.rng, config); err != nil {
		return err
	}
	t.model.Tokenizer = tokenizer.Bytes(text.vocabulary)
	t.setPrecision(ops.F32)
	t.trained, t.opt = t.model, optim.NewAdamW(t.model, t.rate)
	fmt.Fprintf(in.stderr, "training a GPT of %d parameters on %s: %d bytes, %d distinct\n",
		nn.NumParameters(t.model), text.name, text.train.len()+text.heldOut.len(), len(text.vocabulary))
	return nil
}

// startPretrained prepares to fine-tune -model.
func (t *trainer) startPretrained(in *invocation) error {
	if len(in.args) == 0 {
		return usageError("-model needs a text to train on: weft train -model DIR -out NEW FILE")
	}
	texts, room := make([][]byte, len(in.args)), maxTokenised
	for i, name := range in.args {
		var err error
		if texts[i], err = readFiles([]string{name}, t.reading, maxTokenised); err != nil {
			return err
		} else if room -= len(texts[i]); room < 0 {
			return fmt.Errorf("%s: the text would be over the limit of %d GiB", name, maxTokenised>>30)
		}
	}
	dir, err := t.base.folder(in)
	if err != nil {
		return err
	}
	if t.model, err = lm.Load(t.dev, dir, append(t.base.options(), lm.WithDType(ops.F32), lm.WithRNG(t.rng))...); err != nil {
		return err
	}
	if t.baseChecksum, err = weightsChecksum(t.model); err != nil {
		return err
	}
	config := t.model.Config()
	switch {
	case t.model.Source != nil:
		return fmt.Errorf("%s is an encoder-decoder, which learns from pairs of texts and not from one; train it in Go, with Model.Given", t.base.name)
	case t.model.Tokenizer == nil:
		return fmt.Errorf("%s has no tokenizer.json", t.base.name)
	case t.lora > 0 && len(maps.Collect(nn.Find[*lm.Adapter](t.model))) > 0:
		return usageError("the model has adapters already, so -lora cannot add its own; without it, they train with all the weights")
	case t.context > config.Context || t.lora > config.Width:
		return usageError(fmt.Sprintf("this model allows a -context of up to %d, and a -lora of up to %d", config.Context, config.Width))
	}
	if t.text, err = t.readDataset(in, dir, texts); err != nil {
		return err
	}
	t.batch = cmp.Or(t.batch, 4)
	t.validationWindows, t.sampleTokens = 64, 100

	if t.model = nn.Train(t.model); strings.HasPrefix(t.dev.String(), "cuda") {
		t.setPrecision(config.DType)
	} else {
		t.setPrecision(ops.F32)
	}
	if t.trained = t.model; t.lora > 0 {
		t.trained, t.rate = t.model.AddLoRA(t.rng, t.lora, float64(2*t.lora)), cmp.Or(t.rate, 5e-4)
	}
	t.rate = cmp.Or(t.rate, 5e-5)
	t.opt = optim.NewAdamW(t.trained, t.rate, optim.ClipNorm(1))
	fmt.Fprintf(in.stderr, "training %d of the %d parameters of %s on %s: %v\n",
		nn.NumParameters(t.trained), nn.NumParameters(t.model), t.base.name, strings.Join(in.args, ", "), t.text)
	if t.out.dir == "" {
		fmt.Fprintln(in.stderr, "without -out, the result will not be saved")
	}
	return nil
}

// setPrecision has the model compute in -dtype, or else in the usual type. Its weights stay F32.
func (t *trainer) setPrecision(usual ops.DType) {
	if t.base.dtype = cmp.Or(t.base.dtype, usual); t.base.dtype != ops.F32 {
		t.model = nn.Mixed(t.model, t.base.dtype)
	}
}
