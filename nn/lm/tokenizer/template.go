package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"unicode"
	"unicode/utf8"
)

// A template is the order of texts and of the tokens around them.
type template []slot

// A slot is a token or, if its id is none, the first or the second text.
type slot struct{ id, text, typeID int }

func textSlot(text, typeID int) slot { return slot{none, text, typeID} }
func tokenSlot(id, typeID int) slot  { return slot{id, none, typeID} }

func (s slot) isText() bool { return s.id == none }

// bare returns t without its tokens.
func (t template) bare() template {
	return slices.DeleteFunc(slices.Clone(t), func(s slot) bool { return !s.isText() })
}

// unwrap takes a template for one text off a text that has been written out in full: one that starts by spelling, in
// control tokens, what goes before it. Only then does it also lose what goes after.
func (t template) unwrap(e encoded) encoded {
	at := slices.IndexFunc(t, slot.isText)
	same := func(s slot, id int) bool { return s.id == id }
	if at == 0 || !e.openControl || len(e.ids) < at || !slices.EqualFunc(t[:at], e.ids[:at], same) {
		return e
	}
	end := len(e.ids) - len(t[at+1:])
	if end < at || !slices.EqualFunc(t[at+1:], e.ids[end:], same) {
		end = len(e.ids)
	}
	return e.slice(at, end)
}

// addTemplate puts a post-processor's ids around those of the post-processors before it.
func (t *Tokenizer) addTemplate(p *part) (err error) {
	var single, pair template
	if (p.Type == "ByteLevel" || p.Type == "RobertaProcessing") && or(p.TrimOffsets, true) {
		t.trimmers = append(t.trimmers, trimmer{or(p.AddPrefixSpace, true)})
	}
	switch p.Type {
	case "ByteLevel":
		return nil
	case "BertProcessing", "RobertaProcessing":
		clsID, hasCls := p.Cls[1].(float64)
		sepID, hasSep := p.Sep[1].(float64)
		if !hasCls || !hasSep {
			return errors.New("cls and sep must each be a token and its id")
		}
		sep := tokenSlot(int(sepID), 0)
		single = template{tokenSlot(int(clsID), 0), textSlot(0, 0), sep}
		if pair = slices.Concat(single, template{sep, textSlot(1, 0), sep}); p.Type == "BertProcessing" {
			pair = slices.Concat(single, template{textSlot(1, 1), tokenSlot(sep.id, 1)})
		}
		err = t.checkTemplate(single)
	case "TemplateProcessing":
		single, err = t.readTemplate(p, "single", p.Single, 1)
		pair, t.pairError = t.readTemplate(p, "pair", p.Pair, 2) // Many files that are never given pairs get this one wrong.
	default:
		return errNotImplemented
	}
	if err != nil {
		return err
	}
	if len(t.single) > 1 {
		t.pairError = fmt.Errorf("a pair under two templates is %w", errNotImplemented)
		at := slices.IndexFunc(single, slot.isText)
		single = slices.Concat(single[:at], t.single, single[at+1:])
	}
	t.single, t.pair = single, pair
	return nil
}

func (t *Tokenizer) checkTemplate(slots template) error {
	for _, s := range slots {
		if err := t.checkID(s.id); err != nil && s.text == none {
			return err
		}
	}
	return nil
}

// A templateItem is a slot as a file has it.
type templateItem struct {
	SpecialToken, Sequence *struct {
		ID   string
		Type int `json:"type_id"`
	}
}

const maxTemplateIDs = 1 << 12

// readTemplate reads the template for so many texts, which are called A and B.
func (t *Tokenizer) readTemplate(p *part, name string, items []templateItem, texts int) (slots template, err error) {
	names, seen := []string{"A", "B"}[:texts], make([]int, texts)
	for _, item := range items {
		switch {
		case item.Sequence != nil && slices.Contains(names, item.Sequence.ID):
			text := slices.Index(names, item.Sequence.ID)
			slots = append(slots, textSlot(text, item.Sequence.Type))
			seen[text]++
		case item.SpecialToken != nil:
			token, ok := p.SpecialTokens[item.SpecialToken.ID]
			if !ok {
				return nil, fmt.Errorf("%q is not among its special_tokens", item.SpecialToken.ID)
			}
			if len(slots)+len(token.IDs) > maxTemplateIDs {
				return nil, fmt.Errorf("it may add at most %d ids", maxTemplateIDs)
			}
			for _, id := range token.IDs {
				slots = append(slots, tokenSlot(id, item.SpecialToken.Type))
			}
		default:
			return nil, fmt.Errorf("%s may hold only special tokens and the sequences %v", name, names)
		}
	}
	for _, times := range seen {
		if times != 1 {
			return nil, fmt.Errorf("a template that holds the text %d times is %w", times, errNotImplemented)
		}
	}
	return slots, t.checkTemplate(slots)
}

// A trimmer takes the spaces of a byte-level token out of its offsets.
type trimmer struct {
	prefixSpace bool // the one space that starts a text was added to it, and is not in the offsets
}

func (t trimmer) apply(text, spelling string, at byteRange, first bool) byteRange {
	runes := []rune(spelling)
	notSpace := func(r rune) bool { return r != characterOf[' '] && !unicode.IsSpace(r) }
	leading, trailing := len(runes), len(runes)
	if i := slices.IndexFunc(runes, notSpace); i >= 0 {
		slices.Reverse(runes)
		leading, trailing = i, slices.IndexFunc(runes, notSpace)
	}
	if t.prefixSpace && leading == 1 && (first || at.start == 0) {
		leading = 0
	}
	for ; leading > 0; leading-- {
		_, width := utf8.DecodeRuneInString(text[at.start:at.end])
		at.start += width
	}
	for ; trailing > 0; trailing-- {
		_, width := utf8.DecodeLastRuneInString(text[at.start:at.end])
		at.end -= width
	}
	return at
}
