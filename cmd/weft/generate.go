package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn/lm"
)

func generate(flags *flag.FlagSet) func(*invocation) error {
	var model modelFlags
	var options []lm.GenerateOption
	model.declare(flags, "to run")
	samplingFlags(flags, &options, "the model's setting, or 256")
	flags.Func("beams", "search with this `number` of beams", option(&options, strconv.Atoi, lm.Beams))

	return func(in *invocation) error {
		if model.name == "" || len(in.args) == 0 {
			return usageError(`name a model and a prompt: weft generate -model DIR "Once upon a time"`)
		}
		dev, err := weft.Open(in.device)
		if err != nil {
			return err
		}
		defer dev.Close()
		m, err := model.load(in, dev)
		if err != nil {
			return err
		}
		return continuePrompt(in, m, options)
	}
}

// samplingFlags declares those that stand for options of generation, given the default of the length.
func samplingFlags(flags *flag.FlagSet, options *[]lm.GenerateOption, length string) {
	number := func(s string) (float64, error) { return strconv.ParseFloat(s, 64) }
	seed := func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) }
	flags.Func("n", "the most `tokens` to add (default: "+length+")", option(options, strconv.Atoi, lm.MaxTokens))
	flags.Func("temperature", "divides the logits by this `number` before sampling; 0 is greedy (default: the model's setting, or greedy)", option(options, number, lm.Temperature))
	flags.Func("top-k", "sample among this `number` of the likeliest tokens", option(options, strconv.Atoi, lm.TopK))
	flags.Func("top-p", "sample among the likeliest tokens that together have this `probability`", option(options, number, lm.TopP))
	flags.Func("min-p", "sample among the tokens that have at least this `share` of the likeliest one's probability", option(options, number, lm.MinP))
	flags.Func("presence-penalty", "subtract this `number` from the logits of tokens that have been generated", option(options, number, lm.PresencePenalty))
	flags.Func("frequency-penalty", "subtract this `number` from a token's logit for each time that it has been generated", option(options, number, lm.FrequencyPenalty))
	var stops []string
	flags.Func("stop", "end before this `text`; the flag may be repeated", func(text string) error {
		stops = append(stops, text)
		*options = append(*options, lm.StopStrings(stops...))
		return nil
	})
	flags.Func("repetition-penalty", "a `factor` above 1 discourages tokens that are in the text already", option(options, number, lm.RepetitionPenalty))
	flags.Func("no-repeat-ngram", "never repeat a run of this `number` of tokens; 0 allows any", option(options, strconv.Atoi, lm.NoRepeatNGram))
	flags.Func("ignore", "go without these `settings` of the model's generation_config.json, separated by commas", func(names string) error {
		*options = append(*options, lm.Ignore(strings.Split(names, ",")...))
		return nil
	})
	flags.Func("seed", "the `number` that decides the samples (default: a new one each time)", option(options, seed, lm.Seed))
}

// option returns the action of a flag that stands for an option, which is added only if the flag is given.
func option[T any](options *[]lm.GenerateOption, parse func(string) (T, error), set func(T) lm.GenerateOption) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		*options = append(*options, set(value))
		return errors.Unwrap(err) // without the name of the parsing function
	}
}

// continuePrompt holds the prompt back until there is more, so that one that is refused prints nothing.
func continuePrompt(in *invocation, m *lm.Model, options []lm.GenerateOption) error {
	prompt := strings.Join(in.args, " ")
	unwritten, terminal := prompt, in.stdout.isTerminal()
	if m.Source != nil { // An encoder-decoder answers the prompt, and does not continue it.
		unwritten = ""
	}
	for text, err := range m.Generate(in.ctx, prompt, options...) {
		if err != nil {
			return err
		}
		if terminal {
			text = harmless(text)
		}
		if _, err := io.WriteString(in.stdout, unwritten+text); err != nil {
			return err
		}
		unwritten = ""
	}
	_, err := fmt.Fprintln(in.stdout, unwritten)
	return err
}
