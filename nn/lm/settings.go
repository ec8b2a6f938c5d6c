package lm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

const (
	maxBeams        = 256
	maxAlternatives = 1024
)

// A GenerateOption configures generation. What no option sets comes from the folder's
// generation_config.json, and failing that is greedy decoding of up to 256 tokens.
type GenerateOption func(*settings)

// settings have the names of generation_config.json.
type settings struct {
	MaxTokens     int       `json:"max_new_tokens"`
	Sample        bool      `json:"do_sample"`
	Temperature   float64   `json:"temperature"`
	TopK          int       `json:"top_k"`
	TopP          float64   `json:"top_p"`
	MinP          float64   `json:"min_p"`
	Penalty       float64   `json:"repetition_penalty"`
	NGram         int       `json:"no_repeat_ngram_size"`
	Beams         int       `json:"num_beams"`
	LengthPenalty float64   `json:"length_penalty"`
	StopStrings   textList  `json:"stop_strings"`
	Suppress      []int     `json:"suppress_tokens"`
	SuppressFirst []int     `json:"begin_suppress_tokens"`
	DecoderStart  tokenList `json:"decoder_start_token_id"`
	specialTokens

	presence, frequency     float64
	bias                    map[int]float64
	logProbs                bool
	alternatives            int // for each log-probability
	guide                   func(*tokenizer.Tokenizer) Guide
	seed                    uint64
	ignored                 []string // keys of the file
	askedSample, askedBeams bool     // whether an option asked for sampling, or for beams
}

type specialTokens struct {
	Stop  tokenList `json:"eos_token_id"`
	Start tokenList `json:"bos_token_id"`
}

// A tokenList is written as one id or a list of them.
type tokenList []int

func (l *tokenList) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	*l = nil
	if jsonfile.Unmarshal(text, (*[]int)(l)) != nil {
		return errors.New("eos_token_id and bos_token_id must each be a whole number or a list of them, without quotes")
	}
	return nil
}

// A textList is written as one string or a list of them.
type textList []string

func (l *textList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(l))
}

// These are the settings of which only one value is implemented; see [unimplemented]. Those of sampling
// and of beams do no harm to a text that is made without.
var (
	fixedSettings = map[string]string{
		"min_length": `0`, "min_new_tokens": `0`, "max_time": `null`, "constraints": `null`, "penalty_alpha": `0`,
		"bad_words_ids": `null`, "sequence_bias": `null`,
		"forced_bos_token_id": `null`, "forced_eos_token_id": `null`, "force_words_ids": `null`,
		"guidance_scale": `1`, "exponential_decay_length_penalty": `null`, "encoder_repetition_penalty": `1`,
		"encoder_no_repeat_ngram_size": `0`, "dola_layers": `null`, "token_healing": `false`, "watermarking_config": `null`,
	}
	fixedSampling = map[string]string{"top_h": `null`, "typical_p": `1`, "epsilon_cutoff": `0`, "eta_cutoff": `0`}
	fixedBeams    = map[string]string{"num_beam_groups": `1`, "early_stopping": `false`, "renormalize_logits": `false`} //nolint:misspell
)

// MaxTokens sets the most tokens to add to each prompt.
func MaxTokens(n int) GenerateOption { return func(s *settings) { s.MaxTokens = n } }

// Sample draws each token at random, with whatever temperature, top-k and the like the folder or other options set.
func Sample() GenerateOption { return func(s *settings) { s.askedSample = true } }

// Temperature draws each token from the softmax of the logits divided by t. Zero takes the likeliest.
func Temperature(t float64) GenerateOption {
	return func(s *settings) { s.Temperature, s.askedSample = t, true }
}

// TopK draws among only the k likeliest tokens. Zero is no limit.
func TopK(k int) GenerateOption { return func(s *settings) { s.TopK, s.askedSample = k, true } }

// TopP draws among only the fewest tokens whose probabilities, after [TopK], add up to at least p.
func TopP(p float64) GenerateOption { return func(s *settings) { s.TopP, s.askedSample = p, true } }

// MinP draws among only the tokens that are at least p times as likely as the likeliest, after [Temperature].
func MinP(p float64) GenerateOption { return func(s *settings) { s.MinP, s.askedSample = p, true } }

// PresencePenalty subtracts penalty from the logit of each token that has been generated already. The prompt does not count.
func PresencePenalty(penalty float64) GenerateOption {
	return func(s *settings) { s.presence = penalty }
}

// FrequencyPenalty is [PresencePenalty] for each time that the token has been generated.
func FrequencyPenalty(penalty float64) GenerateOption {
	return func(s *settings) { s.frequency = penalty }
}

// LogitBias adds to the logits of tokens, by their ids. A bias of -Inf forbids a token.
func LogitBias(bias map[int]float64) GenerateOption {
	bias = maps.Clone(bias)
	return func(s *settings) { s.bias = bias }
}

// LogProbs has each [Step] carry its token's log-probability, and those of the n likeliest tokens. They are the model's own,
// from before temperature, penalties, biases and guides.
func LogProbs(n int) GenerateOption {
	return func(s *settings) { s.logProbs, s.alternatives = true, n }
}

// WithGuide has each text follow a guide, which start makes for the model's tokenizer. Package schema has one for JSON.
func WithGuide(start func(*tokenizer.Tokenizer) Guide) GenerateOption {
	return func(s *settings) { s.guide = start }
}

// StopStrings ends a text before the first of these that it comes to, wherever its tokens begin and end.
func StopStrings(texts ...string) GenerateOption {
	texts = slices.Clone(texts)
	return func(s *settings) { s.StopStrings = texts }
}

// MoreStopTokens adds to the tokens that end a text.
func MoreStopTokens(ids ...int) GenerateOption {
	ids = slices.Clone(ids)
	return func(s *settings) { s.Stop = slices.Concat(s.Stop, ids) }
}

// RepetitionPenalty discourages the tokens that are in the context already: it divides their logits by
// penalty where they are positive, and multiplies them where they are negative.
func RepetitionPenalty(penalty float64) GenerateOption {
	return func(s *settings) { s.Penalty = penalty }
}

// NoRepeatNGram forbids any token that would complete a run of n tokens that is in the context already. Zero forbids none.
func NoRepeatNGram(n int) GenerateOption { return func(s *settings) { s.NGram = n } }

// Ignore generates as if the folder's generation_config.json lacked the named settings, such as "typical_p". It lets
// a model run whose file asks for what is not implemented.
func Ignore(names ...string) GenerateOption {
	names = slices.Clone(names)
	return func(s *settings) { s.ignored = append(s.ignored, names...) }
}

// StopTokens replaces the model's own tokens that end a text. With none, only [MaxTokens] ends it.
func StopTokens(ids ...int) GenerateOption { return func(s *settings) { s.Stop = slices.Clone(ids) } }

// Seed makes the draws repeatable. Without it they differ each time.
func Seed(seed uint64) GenerateOption { return func(s *settings) { s.seed = seed } }

// Beams searches for the likeliest text by keeping n of them, at most 256. Nothing is yielded until the
// search has ended. It does not go with sampling.
func Beams(n int) GenerateOption { return func(s *settings) { s.Beams, s.askedBeams = n, n > 1 } }

// LengthPenalty has [Beams] rank finished texts by their log-probability divided by their number of new
// tokens to this power, which is otherwise 1.
func LengthPenalty(power float64) GenerateOption {
	return func(s *settings) { s.LengthPenalty = power }
}

func defaultSettings() *settings {
	return &settings{MaxTokens: 256, Temperature: 1, TopP: 1, Penalty: 1, Beams: 1, LengthPenalty: 1, seed: rand.Uint64()}
}

// apply lays options over s, and decides between sampling, beams and greedy decoding.
func (s *settings) apply(options []GenerateOption) error {
	*s = *option.Apply(*s, options)
	s.Sample = s.Temperature != 0 && (s.askedSample || s.Sample && !s.askedBeams)
	if s.askedSample && !s.askedBeams {
		s.Beams = 1
	}
	return s.check()
}

func (f *folder) settings(options []GenerateOption) (*settings, error) {
	asked := defaultSettings()
	if err := asked.apply(options); err != nil { // Any later error is the file's.
		return nil, err
	}
	source := generationName
	if f.Files[source] == nil { // Older models have these settings among the others.
		source = configName
	}
	var config, given object
	if err := cmp.Or(json.Unmarshal([]byte(cmp.Or(f.family.Defaults, "{}")), &config), f.Decode(configName, &config), f.Decode(source, &given)); err != nil {
		return nil, err
	}
	for _, key := range asked.ignored {
		delete(config, key)
		delete(given, key)
	}

	s := defaultSettings()
	tokens := object{"eos_token_id": config["eos_token_id"], "bos_token_id": config["bos_token_id"]}
	if err := jsonfile.Unmarshal(tokens.Text(), &s.specialTokens); err != nil {
		return nil, f.Named(configName, err)
	}
	if err := jsonfile.Unmarshal(given.Text(), s); err != nil {
		return nil, f.Named(source, err)
	}
	if err := s.apply(options); err != nil {
		return nil, f.Named(source, fmt.Errorf("%w; correct the file, or override it with an option", err))
	}
	fixed := maps.Clone(fixedSettings)
	if s.Sample {
		maps.Copy(fixed, fixedSampling)
	} else if s.Beams > 1 {
		maps.Copy(fixed, fixedBeams)
	}
	if key := unimplemented(given, fixed); key != "" {
		return nil, f.Named(source, fmt.Errorf("%w; to go without it, use lm.Ignore(%q), or -ignore %[2]s", refuse(given, fixed), key))
	}
	return s, nil
}

func (s *settings) check() error {
	within := func(x, least, most float64) bool { return x >= least && x <= most }
	switch {
	case s.MaxTokens < 0 || s.TopK < 0 || s.NGram < 0:
		return errors.New("the number of tokens, top-k and the size of an n-gram must not be negative")
	case !within(s.Temperature, 0, math.MaxFloat32):
		return fmt.Errorf("the temperature is %v, and must be 0 or a positive number", s.Temperature)
	case !within(s.TopP, 0, 1):
		return fmt.Errorf("top-p is %v, and must be from 0 to 1", s.TopP)
	case !within(s.MinP, 0, 1):
		return fmt.Errorf("min-p is %v, and must be from 0 to 1", s.MinP)
	case !within(s.presence, -1e6, 1e6) || !within(s.frequency, -1e6, 1e6):
		return fmt.Errorf("the presence and frequency penalties are %v and %v, and must be from -1e6 to 1e6", s.presence, s.frequency)
	case s.alternatives < 0 || s.alternatives > maxAlternatives:
		return fmt.Errorf("%d log-probabilities are asked for with each token, and may be from 0 to %d", s.alternatives, maxAlternatives)
	case slices.Contains(s.StopStrings, ""):
		return errors.New("a stop string is empty")
	case s.Beams > 1 && (s.presence != 0 || s.frequency != 0 || len(s.bias) > 0 || s.logProbs || s.guide != nil):
		return unsupported("beam search with a presence or frequency penalty, a logit bias, log-probabilities or a guide")
	case !within(s.Penalty, 1e-6, 1e6):
		return fmt.Errorf("the repetition penalty is %v, and must be from 1e-6 to 1e6; 1 is none", s.Penalty)
	case !within(s.LengthPenalty, -16, 16):
		return fmt.Errorf("the length penalty is %v, and must be from -16 to 16", s.LengthPenalty)
	case s.Beams < 1 || s.Beams > maxBeams:
		return fmt.Errorf("there are %d beams, and must be from 1 to %d", s.Beams, maxBeams)
	case s.Beams > 1 && s.Sample:
		return unsupported("beam search with sampling")
	}
	return nil
}
