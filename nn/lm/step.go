package lm

import (
	"strings"

	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// A Step is a token of a text that is being generated.
type Step struct {
	ID      int           // or [NoToken]
	Text    string        // the whole characters that it completes, less any that may begin a stop string, which come later
	LogProb float64       // with [LogProbs]
	Top     []Alternative // with [LogProbs], the likeliest first
	Finish  Finish        // empty unless this is the last step
	Usage   Usage         // so far
}

// NoToken is the ID of a step that only ends a text, as it does after a beam search or with a [MaxTokens] of 0.
const NoToken = -1

// An Alternative is a token that could have come.
type Alternative struct {
	ID      int
	LogProb float64
}

// Finish says why a text ended.
type Finish string

// The reasons for a text to end.
const (
	Stopped   Finish = "stop token"  // the step has one of the [StopTokens], which adds no text
	Matched   Finish = "stop string" // the step completes one of the [StopStrings]
	Guided    Finish = "guide"       // the [Guide] allows nothing more
	Exhausted Finish = "length"      // the text has reached [MaxTokens], or the end of the context
)

// Usage counts the tokens of a text.
type Usage struct {
	Prompt    int
	Cached    int // those of the prompt that were in the KV cache already
	Generated int // with any stop token
}

// A writer gives steps their text, and ends them at a stop string.
type writer struct {
	tok    *tokenizer.Tokenizer
	stream *tokenizer.Stream
	stops  []string
	held   string // may be the start of a stop string
}

// newWriter takes the prompt, since how a token is written, with a leading space or without, depends on what is before it.
func newWriter(tok *tokenizer.Tokenizer, prompt []int, stops []string) *writer {
	w := &writer{tok: tok, stream: tok.NewStream(tokenizer.SkipSpecial()), stops: stops}
	for _, id := range prompt {
		w.decode(id)
	}
	return w
}

// decode returns nothing for an id that the tokenizer lacks. Embeddings often have spare rows, which stand for no text.
func (w *writer) decode(id int) string {
	text, _ := w.stream.Add(id)
	return text
}

func (w *writer) write(step *Step) {
	text := w.held
	if step.Finish != Stopped {
		text += w.decode(step.ID)
	}
	if step.Finish != "" {
		text += w.stream.Flush()
	}
	end, safe := len(text), len(text)
	for _, stop := range w.stops {
		if at := strings.Index(text, stop); at >= 0 {
			end, step.Finish = min(end, at), Matched
		}
		for at := max(len(text)-len(stop)+1, 0); at < safe; at++ {
			if strings.HasPrefix(stop, text[at:]) {
				safe = at
			}
		}
	}
	if step.Finish == "" && !w.tok.IsControl(step.ID) { // Text keeps its place among the control tokens.
		end = safe
	}
	step.Text, w.held = text[:end], text[end:]
}
