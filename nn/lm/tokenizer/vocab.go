package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"unicode"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// The files that a model has in place of a tokenizer.json. All else follows from the tokenizer's class.
const (
	wordPieceName = "vocab.txt"
	vocabName     = "vocab.json"
	mergesName    = "merges.txt"
)

type object = map[string]any

// fromWordPieces returns the tokenizer.json for a vocab.txt, which has a token in each line.
func fromWordPieces(f jsonfile.Folder, c *config) (object, error) {
	if c.Class = cmp.Or(c.Class, "bert"); c.Class != "bert" && c.Class != "mpnet" {
		return nil, f.Named(wordPieceName, c.needsFile())
	}
	c.nameDefaults()
	tokens, err := lines(f, wordPieceName)
	if err != nil {
		return nil, err
	}
	vocab := make(map[string]int, len(tokens))
	for id, token := range tokens {
		vocab[token] = id
	}
	ends, err := c.ends(vocab)
	if ends["type"] = "BertProcessing"; c.Class == "mpnet" {
		ends["type"], ends["trim_offsets"], ends["add_prefix_space"] = "RobertaProcessing", true, false
	}
	return object{
		"pre_tokenizer":  object{"type": "BertPreTokenizer"},
		"post_processor": ends,
		"decoder":        object{"type": "WordPiece", "prefix": "##", "cleanup": true},
		"model":          object{"type": "WordPiece", "vocab": vocab, "unk_token": c.role("unk_token"), "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
	}, f.Named(wordPieceName, err)
}

// fromMerges returns the tokenizer.json for a vocab.json and a merges.txt, which has two tokens in each line.
func fromMerges(f jsonfile.Folder, c *config) (object, error) {
	var vocab map[string]int
	if err := cmp.Or(f.Read(mergesName), f.Decode(vocabName, &vocab)); err != nil {
		return nil, err
	}
	all, err := lines(f, mergesName)
	if err != nil {
		return nil, err
	}
	merges := make([][]string, 0, len(all))
	for i, line := range all {
		if line == "" || strings.HasPrefix(line, "#version") {
			continue
		}
		if merges = append(merges, strings.Split(line, " ")); len(merges[len(merges)-1]) != 2 {
			return nil, f.Named(mergesName, fmt.Errorf("line %d is %.80q, and must be two tokens with a space between them", i+1, line))
		}
	}
	byteLevel := func(regex bool) object {
		return object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": regex}
	}
	whole := object{"pre_tokenizer": byteLevel(true), "decoder": byteLevel(true), "model": object{"type": "BPE", "vocab": vocab, "merges": merges}}
	c.Class = cmp.Or(c.Class, "gpt2")
	c.nameDefaults()
	switch c.Class {
	case "gpt2":
	case "qwen2":
		split := object{"type": "Split", "pattern": object{"Regex": qwen2Pattern}, "behavior": "Isolated", "invert": false} //nolint:misspell
		whole["normalizer"], whole["pre_tokenizer"] = object{"type": "NFC"}, object{"type": "Sequence", "pretokenizers": []object{split, byteLevel(false)}}
	case "roberta":
		var ends object
		ends, err = c.ends(vocab)
		ends["type"], ends["trim_offsets"], ends["add_prefix_space"] = "RobertaProcessing", true, false
		whole["post_processor"] = ends
	default:
		err = c.needsFile()
	}
	return whole, f.Named(vocabName, err)
}

// ends returns the tokens that go around a text, as fields of a post-processor.
func (c *config) ends(vocab map[string]int) (fields object, err error) {
	fields = object{}
	for _, role := range []string{"cls", "sep"} {
		token := c.role(role + "_token")
		id, ok := vocab[token]
		if fields[role] = []any{token, id}; !ok {
			err = fmt.Errorf("it lacks the %s_token %q", role, token)
		}
	}
	return fields, err
}

func (c *config) needsFile() error {
	return fmt.Errorf("without a %s (%w), a %.40q tokenizer is %w; transformers' save_pretrained writes one", fileName, fs.ErrNotExist, c.Class, errNotImplemented)
}

// lines returns those of a file that has been read, without white space at their ends or at its own.
func lines(f jsonfile.Folder, name string) ([]string, error) {
	if err := jsonfile.CheckText(f.Files[name]); err != nil {
		return nil, f.Named(name, err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(f.Files[name]))
	all := strings.Split(strings.TrimRight(text, " \t\n"), "\n")
	for i, line := range all {
		all[i] = strings.TrimRightFunc(line, unicode.IsSpace)
	}
	return all, nil
}

// fromVocabulary returns the tokenizer.json that transformers would make of a folder without one, and the name of the
// file that it is made of.
func fromVocabulary(f jsonfile.Folder, c *config) (source []byte, name string, err error) {
	var whole object
	if _, ok := f.Files[vocabName]; ok {
		name = vocabName
		whole, err = fromMerges(f, c)
	} else {
		name = wordPieceName
		whole, err = fromWordPieces(f, c)
	}
	if err != nil {
		return nil, name, err
	}
	whole["version"] = "1.0"
	source, err = json.Marshal(whole)
	return source, name, err
}
