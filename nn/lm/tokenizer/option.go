package tokenizer

// An Option changes how text is encoded, padded or decoded. One that does not apply to a call has no effect.
type Option func(*settings)

type settings struct {
	withoutTemplate, withoutOffsets, skipSpecial bool

	limit    int // of tokens
	cutOnly  int // the text of a pair that is cut, or none for the longer
	cutStart bool

	width, padID int // 0 and none if there are none
	padStart     bool
}

func (t *Tokenizer) settings(options []Option) settings {
	s := t.defaults
	for _, option := range options {
		option(&s)
	}
	return s
}

// WithoutTemplate makes Encode leave out the tokens that the tokenizer puts around a text, such as
// <s>, or [CLS] and [SEP].
func WithoutTemplate() Option { return func(s *settings) { s.withoutTemplate = true } }

// WithoutOffsets makes Tokenize and TokenizePair leave Word, Start and End at zero, which is several times faster.
func WithoutOffsets() Option { return func(s *settings) { s.withoutOffsets = true } }

// SkipSpecial makes Decode and a Stream leave out the tokens that are marked special.
func SkipSpecial() Option { return func(s *settings) { s.skipSpecial = true } }

// Truncate cuts a text so that, with the template, it has at most limit tokens. Of a pair, the longer text is cut first.
func Truncate(limit int) Option { return func(s *settings) { s.limit = max(limit, 0) } }

// TruncateFirst has [Truncate] cut only the first text of a pair. It is an error if nothing would be left of it.
func TruncateFirst() Option { return func(s *settings) { s.cutOnly = 0 } }

// TruncateSecond has [Truncate] cut only the second text of a pair. It is an error if nothing would be left of it.
func TruncateSecond() Option { return func(s *settings) { s.cutOnly = 1 } }

// A Side is an end of a text.
type Side int

// Right is the end of a text, and Left its start.
const (
	Right Side = iota
	Left
)

// TruncationSide overrules the tokenizer's truncation_side, which is Right unless its files say otherwise.
func TruncationSide(side Side) Option { return func(s *settings) { s.cutStart = side == Left } }

// PaddingSide overrules the tokenizer's padding_side, which is Right unless its files say otherwise.
func PaddingSide(side Side) Option { return func(s *settings) { s.padStart = side == Left } }

// PadTo has [Tokenizer.Pad] give every row so many tokens. An encoding that has more is an error.
func PadTo(width int) Option { return func(s *settings) { s.width = max(width, 0) } }

// PadID has [Tokenizer.Pad] use an id in place of the tokenizer's pad_token.
func PadID(id int) Option { return func(s *settings) { s.padID = id } }
