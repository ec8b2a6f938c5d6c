package llamacpp

import (
	"slices"
	"strings"
)

// A preTokenizer is how a byte-level tokenizer cuts text into words. A GGUF file has only its name.
type preTokenizer struct {
	names      string   // with spaces between; the first is written
	patterns   []string // each cuts the pieces of the one before at its matches
	wholeWords bool     // a word that is in the vocabulary is taken as it is
	opens      bool     // a text starts with the first token, unless the file says otherwise
}

const (
	digit       = `\p{N}`
	gpt2Words   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	contraction = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead        = `[^\r\n\p{L}\p{N}]?`
	upper       = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower       = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	blanks      = `\s*[\r\n]+|\s+(?!\S)|\s+`
	marks       = ` ?[^\s\p{L}\p{N}]+[\r\n]*|` + blanks
	pathMarks   = ` ?[^\s\p{L}\p{N}]+[\r\n/]*|` + blanks

	llama3Words = contraction + `|` + lead + `\p{L}+|\p{N}{1,3}|` + marks
	qwen2Words  = contraction + `|` + lead + `\p{L}+|\p{N}|` + marks
	tekkenWords = lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower + `*|\p{N}|` + pathMarks
	gpt4oWords  = lead + upper + `*` + lower + `+` + contraction + `?|` + lead + upper + `+` + lower + `*` + contraction + `?|\p{N}{1,3}|` + pathMarks
)

var preTokenizers = []preTokenizer{
	{names: "gpt-2 phi-2 mpt olmo", patterns: []string{gpt2Words}},
	{names: "smollm starcoder refact command-r codeshell exaone minerva-7b", patterns: []string{digit, gpt2Words}},
	{names: "llama-bpe llama3 llama-v3 falcon3", patterns: []string{llama3Words}, wholeWords: true, opens: true},
	{names: "dbrx smaug-bpe", patterns: []string{llama3Words}},
	{names: "qwen2 deepseek-r1-qwen stablelm2 megrez", patterns: []string{qwen2Words}},
	{names: "tekken", patterns: []string{tekkenWords}, wholeWords: true, opens: true},
	{names: "gpt-4o", patterns: []string{gpt4oWords}},
	{names: "deepseek-coder", patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", digit}},
}

func namedPreTokenizer(name string) (preTokenizer, error) {
	var all []string
	for _, p := range preTokenizers {
		if all = append(all, strings.Fields(p.names)...); slices.Contains(all, name) {
			return p, nil
		}
	}
	return preTokenizer{}, only(unsupported("the pre-tokenizer %.40q", name), all)
}

// findPreTokenizer returns the name of the one that has the given patterns. A vocabulary's merges lead to nearly all of its
// words, so wholeWords only chooses among those that do.
func findPreTokenizer(patterns []string, wholeWords bool) (name string) {
	for _, p := range preTokenizers {
		if slices.Equal(p.patterns, patterns) && (name == "" || p.wholeWords == wholeWords) {
			name, _, _ = strings.Cut(p.names, " ")
		}
	}
	return name
}

// part returns p as a tokenizer.json has it.
func (p preTokenizer) part() object {
	var steps []object
	for _, pattern := range p.patterns {
		steps = append(steps, object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": "Isolated", "invert": false}) //nolint:misspell
	}
	return object{"type": "Sequence", "pretokenizers": append(steps, byteLevel)}
}

var byteLevel = object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
