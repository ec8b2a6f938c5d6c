package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// A template is the ids that go around those of a text.
type template struct{ before, after []int }

// finish returns ids, which start with t.before, with t.after appended. If the text itself spells t.before in control tokens, it has
// been written out in full, and gets no second one; nor a second t.after.
func (t template) finish(ids []int, firstControl int) []int {
	own := ids[len(t.before):]
	if len(t.before) == 0 || firstControl != len(t.before) || len(own) < len(t.before) || !slices.Equal(own[:len(t.before)], t.before) {
		return append(ids, t.after...)
	}
	if rest := own[len(t.before):]; len(rest) >= len(t.after) && slices.Equal(rest[len(rest)-len(t.after):], t.after) {
		return own
	}
	return append(own, t.after...)
}

// addTemplate puts a post-processor's ids around those of the post-processors before it.
func (t *Tokenizer) addTemplate(p *part) (err error) {
	var outer template
	switch p.Type {
	case "ByteLevel": // It changes only offsets.
	case "BertProcessing", "RobertaProcessing":
		cls, hasCls := p.Cls[1].(float64)
		sep, hasSep := p.Sep[1].(float64)
		if !hasCls || !hasSep {
			return errors.New("cls and sep must each be a token and its id")
		}
		outer = template{[]int{int(cls)}, []int{int(sep)}}
	case "TemplateProcessing":
		if outer, err = singleTemplate(p); err != nil {
			return err
		}
	default:
		return errNotImplemented
	}
	for _, id := range slices.Concat(outer.before, outer.after) {
		if err := t.checkID(id); err != nil {
			return err
		}
	}
	t.template = template{slices.Concat(outer.before, t.template.before), slices.Concat(t.template.after, outer.after)}
	return nil
}

const maxTemplateIDs = 1 << 12

// singleTemplate reads the template for one text, as opposed to a pair.
func singleTemplate(p *part) (template, error) {
	var t template
	side, texts := &t.before, 0
	for _, item := range p.Single {
		switch {
		case item.Sequence != nil && item.Sequence.ID == "A":
			side = &t.after
			texts++
		case item.SpecialToken != nil:
			token, ok := p.SpecialTokens[item.SpecialToken.ID]
			if !ok {
				return t, fmt.Errorf("%q is not among its special_tokens", item.SpecialToken.ID)
			}
			if len(t.before)+len(t.after)+len(token.IDs) > maxTemplateIDs {
				return t, fmt.Errorf("it may add at most %d ids", maxTemplateIDs)
			}
			*side = append(*side, token.IDs...)
		default:
			return t, errors.New("single may hold only special tokens and the sequence A")
		}
	}
	if texts != 1 {
		return t, fmt.Errorf("a template that holds the text %d times is %w", texts, errNotImplemented)
	}
	return t, nil
}
