package tokenizer

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A decoder starts a stage, which hands its results to next. With raw, the tokens are from the middle of a text,
// and their bytes need not make characters.
type decoder func(next func(token string), raw bool) stage

// A stage is a decoder at work on one text.
type stage struct {
	add   func(token string)
	flush func() // nil if it holds nothing back
}

func (t *Tokenizer) setDecoders(root *part) error {
	if root == nil {
		t.decoders = []decoder{wordPieceDecoder(nil, false)}
		return nil
	}
	// After Fuse or ByteLevel, the file's decoders apply to the whole text as one token. Here that
	// still comes in parts, so only those can follow that need not see what is to come.
	fused := false
	return root.each("decoder", func(p *part) error {
		if p.Type == "Fuse" {
			fused = true
			return nil
		}
		d, inParts, err := newDecoder(p, fused)
		if err != nil {
			return err
		}
		if fused && !inParts {
			return fmt.Errorf("%w after Fuse or ByteLevel", errNotImplemented)
		}
		t.decoders = append(t.decoders, d)
		fused = fused || p.Type == "ByteLevel"
		return nil
	})
}

// newDecoder also reports whether the decoder can work on a token that comes in parts.
func newDecoder(p *part, fused bool) (d decoder, inParts bool, err error) {
	switch p.Type {
	case "ByteLevel":
		return byteLevelDecoder, false, nil
	case "ByteFallback":
		return byteFallbackDecoder, false, nil
	case "WordPiece":
		return wordPieceDecoder(&p.Prefix, p.Cleanup), false, nil
	case "Metaspace":
		m, err := newMetaspace(p)
		return perToken(func(token string, first bool) string {
			if first && m.scheme != "never" {
				return strings.ReplaceAll(token, m.space, "")
			}
			return strings.ReplaceAll(token, m.space, " ")
		}), false, err
	case "Replace":
		old := or(p.Pattern.String, "")
		if old == "" {
			return nil, false, fmt.Errorf("a pattern other than a String is %w", errNotImplemented)
		}
		d = perToken(func(token string, _ bool) string { return strings.ReplaceAll(token, old, p.Content) })
		return d, utf8.RuneCountInString(old) == 1, nil
	case "Strip":
		if utf8.RuneCountInString(p.Content) != 1 {
			return nil, false, fmt.Errorf("the content %q is not one character", p.Content)
		}
		if p.Stop != 0 {
			return nil, false, fmt.Errorf("a stop other than 0 is %w", errNotImplemented)
		}
		return stripDecoder(p.Content, p.Start, fused), true, nil
	}
	return nil, false, errNotImplemented
}

func perToken(rewrite func(token string, first bool) string) decoder {
	return func(next func(string), raw bool) stage {
		first := !raw
		return stage{add: func(token string) {
			next(rewrite(token, first))
			first = false
		}}
	}
}

// tidyings are what WordPiece's cleanup replaces in each token, in this order.
var tidyings = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"}, {" 'm", "'m"},
	{" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

// wordPieceDecoder puts a space between tokens, except before one that has the prefix, if there is one.
func wordPieceDecoder(prefix *string, cleanup bool) decoder {
	return perToken(func(token string, first bool) string {
		switch {
		case first:
		case prefix != nil && strings.HasPrefix(token, *prefix):
			token = token[len(*prefix):]
		default:
			token = " " + token
		}
		if cleanup {
			for _, tidy := range tidyings {
				token = strings.ReplaceAll(token, tidy[0], tidy[1])
			}
		}
		return token
	})
}

// stripDecoder removes a character up to count times from the start of each token or, if fused, of the text.
func stripDecoder(character string, count int, fused bool) decoder {
	return func(next func(string), raw bool) stage {
		if raw && fused {
			return stage{add: next}
		}
		left := count
		return stage{add: func(token string) {
			for ; left > 0 && strings.HasPrefix(token, character); left-- {
				token = token[len(character):]
			}
			if !fused {
				left = count
			} else if token != "" {
				left = 0
			}
			next(token)
		}}
	}
}

func byteLevelDecoder(next func(string), raw bool) stage {
	a := assembler{next: next, raw: raw}
	return stage{func(token string) { a.add(unspell(token)) }, a.flush}
}

// byteFallbackDecoder turns tokens such as <0xE2> into their bytes.
func byteFallbackDecoder(next func(string), raw bool) stage {
	a := assembler{next: next, raw: raw, markEachByte: true}
	return stage{func(token string) {
		if len(token) == 6 && strings.HasPrefix(token, "<0x") && token[5] == '>' {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				a.add(string([]byte{byte(b)}))
				return
			}
		}
		a.flush()
		next(token)
	}, a.flush}
}

// An assembler makes characters of bytes. It replaces a byte that starts no character by U+FFFD, and
// so too a character that breaks off: once, or for each of its bytes.
type assembler struct {
	next         func(string)
	raw          bool // it passes bytes on as they are
	markEachByte bool
	begun        string // a character that is not whole yet
}

func (a *assembler) add(bytes string) {
	if a.raw || a.begun == "" && utf8.ValidString(bytes) {
		a.next(bytes)
		return
	}
	for i := 0; i < len(bytes); i++ {
		s := a.begun + bytes[i:i+1]
		switch {
		case !utf8.FullRuneInString(s):
			a.begun = s
		case utf8.ValidString(s):
			a.begun = ""
			a.next(s)
		case a.begun == "":
			a.next("\ufffd")
		default: // This byte may start another.
			a.flush()
			i--
		}
	}
}

func (a *assembler) flush() {
	marks := len(a.begun)
	if !a.markEachByte {
		marks = min(marks, 1)
	}
	for range marks {
		a.next("\ufffd")
	}
	a.begun = ""
}
