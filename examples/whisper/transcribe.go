package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
	"github.com/weft-ml/weft/ops"
)

// A vocabulary is what generation_config.json says of Whisper's special tokens. Package lm applies the rest of that file.
type vocabulary struct {
	End          int            `json:"eos_token_id"` // The tokens before it are text.
	NoTimestamps int            `json:"no_timestamps_token_id"`
	Languages    map[string]int `json:"lang_to_id"` // none if the model knows only English
	Tasks        map[string]int `json:"task_to_id"`
	LatestStart  *int           `json:"max_initial_timestamp_index"`
}

func (v *vocabulary) isTime(id int) bool { return id > v.NoTimestamps }

type transcriber struct {
	vocabulary
	model *lm.Model

	language              string // such as "en", or "" to tell it by the first window
	translate, timestamps bool
}

func (t *transcriber) load(dev *ops.Device, dir string) (err error) {
	if t.model, err = lm.Load(dev, dir, lm.WithFamily(whisper)); err != nil {
		return err
	}
	if c := t.model.Config(); c.Architecture != whisper.Type || t.model.Tokenizer == nil {
		return fmt.Errorf("%s must have a Whisper model and its tokenizer", dir)
	}
	path := filepath.Join(dir, "generation_config.json")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &t.vocabulary); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	ids := slices.AppendSeq([]int{t.End, t.NoTimestamps}, maps.Values(t.Languages))
	switch _, known := t.Languages["<|"+t.language+"|>"]; {
	case slices.Min(ids) <= 0 || slices.Max(ids) >= t.model.Config().Vocab || len(t.Languages) > 0 && len(t.Tasks) == 0:
		return fmt.Errorf("%s lacks the special tokens of this model; take the file of the model that it was trained from", path)
	case len(t.Languages) == 0 && (t.translate || t.language != "" && t.language != "en"):
		return errors.New("this model knows only English")
	case len(t.Languages) > 0 && t.language != "" && !known:
		return fmt.Errorf("the model has no language with the code %q; some are en, de, es and zh", t.language)
	}
	return nil
}

// transcribe hands emit the segments of a sound at Whisper's rate, as they are found. One of more than 30 seconds is
// always read with timestamps, which tell where the next window is to start.
func (t *transcriber) transcribe(ctx context.Context, samples []float32, emit func(segment) error) error {
	dev, bins := t.model.Device(), t.model.Source.Front.(*front).Weight1.Shape()[1]
	mels, err := spectrogram(dev, samples, bins)
	if err != nil {
		return err
	}
	frames := len(mels) / bins
	options := []lm.GenerateOption{lm.MaxTokens(t.model.Config().Context)}
	timed := t.timestamps || frames > window
	if timed {
		options = append(options, lm.WithGuide(func(*tokenizer.Tokenizer) lm.Guide { return &timestampGuide{vocabulary: &t.vocabulary} }))
	}
	var prompt []int
	for at := 0; at < frames; {
		piece := make([]float32, window*bins)
		n := copy(piece, mels[at*bins:]) / bins
		var decoder *lm.Model
		if err := ops.Try(func() { decoder = t.model.Given(ops.FromSlice(dev, piece, 1, window, bins).Transpose(1, 2), nil) }); err != nil {
			return err
		}
		if prompt == nil {
			if prompt, err = t.prompt(decoder, timed); err != nil {
				return err
			}
		}
		var tokens []int
		for token, err := range decoder.GenerateTokens(ctx, [][]int{prompt}, options...) {
			if err != nil {
				return err
			}
			tokens = append(tokens, token.ID)
		}
		segments, heard := t.split(tokens, n)
		for _, s := range segments {
			if err := emit(segment{at + s.start, at + s.end, s.tokens}); err != nil {
				return err
			}
		}
		at += heard
	}
	return nil
}

// prompt returns the tokens that tell the decoder what to do.
func (t *transcriber) prompt(decoder *lm.Model, timed bool) ([]int, error) {
	prompt := []int{decoder.Source.Start}
	if len(t.Languages) > 0 {
		language, given := t.Languages["<|"+t.language+"|>"]
		if !given {
			dev, ids := decoder.Device(), slices.Sorted(maps.Values(t.Languages))
			best, err := decoder.Forward(ops.FromSlice(dev, prompt, 1, 1)).Reshape(-1).IndexSelect(0, ops.FromSlice(dev, ids)).ArgMax(0).Item()
			if err != nil {
				return nil, err
			}
			language = ids[int(best)]
		}
		task := t.Tasks["transcribe"]
		if t.translate {
			task = t.Tasks["translate"]
		}
		prompt = append(prompt, language, task)
	}
	if !timed {
		prompt = append(prompt, t.NoTimestamps)
	}
	return prompt, nil
}

// text returns the words of a segment.
func (t *transcriber) text(s segment) (string, error) {
	return t.model.Tokenizer.Decode(slices.DeleteFunc(slices.Clone(s.tokens), func(id int) bool { return id >= t.End }))
}
