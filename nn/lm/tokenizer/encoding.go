package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// A Token is an id with what a model and its user need to know of it.
type Token struct {
	ID   int
	Type int // its token type id, by which BERT tells the texts of a pair apart

	// Text is 0 for a token of the first text and 1 for one of the second. Word counts, from 0 in each text, the parts
	// that the pre-tokenizer cuts it into. Both are −1 for the template's tokens.
	Text, Word int

	// Start and End are offsets in bytes: the token came from text[Start:End]. Tokens that each have a part of a
	// character all have its offsets. Both are 0 for the template's tokens.
	Start, End int
}

// An Encoding is the tokens of a text, or of a pair of texts.
type Encoding []Token

// IDs returns the ids of the tokens.
func (e Encoding) IDs() []int {
	ids := make([]int, len(e))
	for i, token := range e {
		ids[i] = token.ID
	}
	return ids
}

// Tokenize is [Tokenizer.EncodePrompt] with each token's place in the text.
func (t *Tokenizer) Tokenize(text Prompt, options ...Option) (Encoding, error) {
	return t.tokenize(t.settings(options), text)
}

// TokenizePair encodes two texts as one input, such as a question and a passage, by the tokenizer's template for pairs.
func (t *Tokenizer) TokenizePair(first, second Prompt, options ...Option) (Encoding, error) {
	if t.pairError != nil {
		return nil, fmt.Errorf("the tokenizer's template for pairs: %w", t.pairError)
	}
	return t.tokenize(t.settings(options), first, second)
}

func (t *Tokenizer) tokenize(s settings, prompts ...Prompt) (Encoding, error) {
	slots, texts, total, err := t.arrange(s, prompts...)
	if err != nil {
		return nil, err
	}
	tokens := make(Encoding, 0, total)
	for _, slot := range slots {
		if !slot.isText() {
			tokens = append(tokens, Token{ID: slot.id, Type: slot.typeID, Text: none, Word: none})
			continue
		}
		text := texts[slot.text]
		for i, id := range text.ids {
			token := Token{ID: id, Type: slot.typeID, Text: slot.text}
			if text.places != nil {
				token.Word, token.Start, token.End = text.places[i].word, text.places[i].start, text.places[i].end
			}
			tokens = append(tokens, token)
		}
	}
	return tokens, nil
}

// arrange encodes one text or two and cuts them to fit. It also returns their template, and the number of tokens in all.
func (t *Tokenizer) arrange(s settings, prompts ...Prompt) (slots template, texts [2]encoded, total int, err error) {
	for i, prompt := range prompts {
		if texts[i], err = t.encode(prompt, !s.withoutOffsets); err != nil {
			return nil, texts, 0, err
		}
	}
	if slots = t.single; len(prompts) == 2 {
		slots = t.pair
	}
	if s.withoutTemplate {
		slots = slots.bare()
	} else if len(prompts) == 1 {
		texts[0] = slots.unwrap(texts[0])
	}
	total = len(slots) - len(prompts)
	kept, err := s.fit(total, len(texts[0].ids), len(texts[1].ids))
	if err != nil {
		return nil, texts, 0, err
	}
	for i, text := range texts {
		if total += kept[i]; s.cutStart {
			texts[i] = text.slice(len(text.ids)-kept[i], len(text.ids))
		} else {
			texts[i] = text.slice(0, kept[i])
		}
	}
	return slots, texts, total, nil
}

// fit returns how many tokens each of two texts keeps, beside those of the template.
func (s settings) fit(template, first, second int) ([2]int, error) {
	kept, room := [2]int{first, second}, s.limit-template
	switch excess := first + second - room; {
	case excess <= 0:
	case room < 0:
		return kept, fmt.Errorf("a limit of %d tokens has no room for the %d of the template", s.limit, template)
	case s.cutOnly == none: // The shorter text keeps up to half, and the second counts as the longer if they are alike.
		shorter := min(first, second, room/2)
		if kept = [2]int{shorter, room - shorter}; first > second {
			slices.Reverse(kept[:])
		}
	case kept[s.cutOnly] <= excess:
		return kept, fmt.Errorf("the input is %d tokens over the limit of %d, and the text that may be cut has only %d", excess, s.limit, kept[s.cutOnly])
	default:
		kept[s.cutOnly] -= excess
	}
	return kept, nil
}

// A Batch is encodings that are padded to one length. Its slices are [len(Lengths), Width] in row-major order.
type Batch struct {
	IDs, Types []int
	Mask       []int // 1 for a token and 0 for padding: transformers' attention_mask
	Lengths    []int // of each encoding, without its padding
	Width      int
}

// Pad fills encodings up to the longest, or as [PadTo] says, with the tokenizer's pad_token on its padding_side.
func (t *Tokenizer) Pad(encodings []Encoding, options ...Option) (Batch, error) {
	s := t.settings(options)
	b := Batch{Width: s.width}
	for i, e := range encodings {
		if s.width > 0 && len(e) > s.width {
			return Batch{}, fmt.Errorf("encoding %d has %d tokens, which is more than the %d to pad to", i, len(e), s.width)
		}
		b.Lengths, b.Width = append(b.Lengths, len(e)), max(b.Width, len(e))
	}
	size := len(encodings) * b.Width
	if size > 0 && slices.Min(b.Lengths) < b.Width && s.padID == none {
		return Batch{}, errors.New("the tokenizer has no pad_token; choose an id with tokenizer.PadID")
	}
	b.IDs, b.Types, b.Mask = slices.Repeat([]int{s.padID}, size), make([]int, size), make([]int, size)
	for row, e := range encodings {
		at := row * b.Width
		if s.padStart {
			at += b.Width - len(e)
		}
		for i, token := range e {
			b.IDs[at+i], b.Types[at+i], b.Mask[at+i] = token.ID, token.Type, 1
		}
	}
	return b, nil
}
