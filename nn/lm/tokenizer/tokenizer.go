// Package tokenizer turns text into a language model's token ids and back, as the tokenizer.json of
// a Hugging Face model describes: byte-level BPE (GPT-2, Llama 3, SmolLM, Qwen), SentencePiece-style
// BPE with byte fallback (Llama 2), Unigram (T5, XLM-R) and WordPiece (BERT). The ids and offsets are those of
// Hugging Face's tokenizers library. A file with a part that is not implemented is refused by that part's name,
// with an error that matches [errors.ErrUnsupported].
//
// Text from users belongs in the [Untrusted] parts of a [Prompt], where it cannot become a control token.
//
// The package knows nothing of tensors or devices.
package tokenizer

import (
	"sync"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// A Tokenizer encodes and decodes text. It is safe for concurrent use.
type Tokenizer struct {
	// Text passes through the fields in their order.

	rawTokens        addedTokens // looked for in the text as given
	normalisers      normalisers
	normalisedTokens addedTokens
	splitters        []splitter
	model            model
	trimmers         []trimmer
	single, pair     template
	decoders         []decoder

	vocabulary *vocabulary // the model's
	addedIDs   map[string]int
	added      map[int]string // the spellings of those ids, as they are looked for
	special    map[int]bool
	control    idSet // the tokens that only trusted text may spell; it has a place for every id
	anyBytes   bool  // whether text need not be UTF-8
	pairError  error // why there is no template for pairs
	defaults   settings
	source     []byte          // the tokenizer.json, deflated, since it is seldom wanted and may be as large as all the rest
	changes    jsonfile.Object // to source, by tokenizer_config.json
	encoders   sync.Pool
}

// Size returns one more than the highest id: the number of rows that an embedding needs.
func (t *Tokenizer) Size() int { return len(t.control) }

// ID returns the id of a token, spelt as in tokenizer.json, and whether there is such a token.
func (t *Tokenizer) ID(token string) (int, bool) {
	if id, ok := t.addedIDs[token]; ok {
		return id, true
	}
	return t.vocabulary.id(token)
}

// Token returns the spelling of an id in tokenizer.json, or "" if no token has that id.
func (t *Tokenizer) Token(id int) string {
	if t.checkID(id) != nil {
		return ""
	}
	if token, ok := t.added[id]; ok || id >= t.vocabulary.size() {
		return token
	}
	return t.vocabulary.token(id)
}

// IsControl reports whether an id is that of a control token, which untrusted text cannot spell.
func (t *Tokenizer) IsControl(id int) bool { return id >= 0 && t.control.has(id) }

// Encode returns the ids of a text that the program itself wrote: a special token that is spelt out in it becomes
// that token. For text from users, see [Tokenizer.EncodePrompt]. A text that spells the opening of the template, such
// as <s>, does not get it a second time. Encode never pads, and truncates only with [Truncate], whatever the file says.
//
// The text must be UTF-8, unless the tokenizer is byte-level and has no normaliser.
func (t *Tokenizer) Encode(text string, options ...Option) ([]int, error) {
	return t.EncodePrompt(Prompt{Trusted(text)}, options...)
}

// EncodePrompt is [Tokenizer.Encode] of the joined parts, except that no control token comes from untrusted text, in whole or
// in part: what spells one there is encoded as ordinary text. Otherwise it makes no difference where the parts end.
//
// The control tokens are the special tokens, any other added token in <| |>, and any in brackets that the model's chat
// template writes, such as <tool_call>.
func (t *Tokenizer) EncodePrompt(prompt Prompt, options ...Option) ([]int, error) {
	s := t.settings(options)
	s.withoutOffsets = true
	slots, texts, total, err := t.arrange(s, prompt)
	if err != nil {
		return nil, err
	}
	ids := make([]int, 0, total)
	for _, slot := range slots {
		if slot.isText() {
			ids = append(ids, texts[0].ids...)
		} else {
			ids = append(ids, slot.id)
		}
	}
	return ids, nil
}
