package tokenizer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// A charsmap is SentencePiece's precompiled normaliser: a double-array trie, in the layout of darts-clone, whose
// leaves point to replacements that each end in a zero byte. It is stored as the trie's size in bytes, the trie, and those.
type charsmap struct {
	units        []unit
	replacements []byte
}

// A unit is a node of the trie. Its child by the byte b lies at its own index ^ offset ^ b, and its leaf where that by 0 would.
type unit uint32

func (u unit) hasLeaf() bool  { return u>>8&1 == 1 }
func (u unit) value() int     { return int(u &^ (1 << 31)) }
func (u unit) label() uint32  { return uint32(u & (1<<31 | 0xff)) }
func (u unit) offset() uint32 { return uint32(u >> 10 << (u & (1 << 9) >> 6)) }

// maxReplacement is in bytes. The longest of NFKC has 33.
const maxReplacement = 64

var errCharsmap = errors.New("its precompiled_charsmap is damaged; fetch or save the file again")

func newCharsmap(data []byte) (*charsmap, error) {
	if len(data) < 8 {
		return nil, errCharsmap
	}
	size, data := binary.LittleEndian.Uint32(data), data[4:]
	if size < 4 || size%4 != 0 || int64(size) > int64(len(data)) || !utf8.Valid(data[size:]) {
		return nil, errCharsmap
	}
	c := &charsmap{make([]unit, size/4), data[size:]}
	for i := range c.units {
		c.units[i] = unit(binary.LittleEndian.Uint32(data[4*i:]))
	}
	for replacement := range bytes.SplitSeq(c.replacements, []byte{0}) {
		if len(replacement) > maxReplacement {
			return nil, errCharsmap
		}
	}
	return c, nil
}

func (c *charsmap) unit(at uint32) unit {
	if int64(at) >= int64(len(c.units)) {
		return 1<<32 - 1 // It has no byte's label and no replacement's offset.
	}
	return c.units[at]
}

// lookUp returns the replacement for the shortest key that s starts with.
func (c *charsmap) lookUp(s string) (replacement []byte, found bool) {
	at := c.units[0].offset()
	for i := 0; i < len(s) && s[i] != 0; i++ {
		at ^= uint32(s[i])
		u := c.unit(at)
		if u.label() != uint32(s[i]) {
			break
		}
		if at ^= u.offset(); u.hasLeaf() && c.unit(at).value() < len(c.replacements) {
			replacement, _, _ = bytes.Cut(c.replacements[c.unit(at).value():], []byte{0})
			return replacement, true
		}
	}
	return nil, false
}

// normalise follows tokenizers rather than SentencePiece: it replaces a grapheme of under 6 bytes as a whole if
// it can, and else each of its characters.
func (c *charsmap) normalise(p piece) piece {
	edits := make([]edit, 0, len(p.text))
	replace := func(old string) bool {
		replacement, found := c.lookUp(old)
		if !found {
			return false
		}
		left := utf8.RuneCountInString(old)
		for _, r := range string(replacement) {
			edits = append(edits, edit{r, min(left, 1)})
			left = max(left-1, 0)
		}
		if len(edits) > 0 {
			edits[len(edits)-1].takes += left
		}
		return true
	}
	for clusters := graphemes.FromString(p.text); clusters.Next(); {
		cluster := clusters.Value()
		if len(cluster) < 6 && replace(cluster) {
			continue
		}
		for at, r := range cluster {
			if width := utf8.RuneLen(r); width == len(cluster) || !replace(cluster[at:at+width]) {
				edits = append(edits, edit{r, 1})
			}
		}
	}
	return p.edited(edits)
}
