package llamacpp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weft-ml/weft/encoding/gguf"
)

type object = map[string]any

const (
	vocabularyPrefix = "tokenizer.ggml."
	templateKey      = "tokenizer.chat_template" // and for further templates, with a dot and a name
	space            = "▁"                       // as SentencePiece writes it
)

// The kinds of tokens.
const (
	normal int32 = 1 + iota
	unknown
	control
	userDefined
	unused
	byteToken
)

// turnEnds end a text whether or not the metadata says so, which has room for few.
var turnEnds = strings.Fields(`<|endoftext|> <|end_of_text|> <|eot_id|> <|eom_id|> <|im_end|> <|end|> <end_of_turn> <eos> </s> <EOT>`)

// A vocabulary is a tokenizer in the terms of a GGUF file.
type vocabulary struct {
	*keys
	tokens []string
	kinds  []int32
	ids    map[string]int
}

// readVocabulary returns nil if the file has none.
func readVocabulary(m gguf.Metadata) (*vocabulary, error) {
	v := &vocabulary{keys: newKeys(m, vocabularyPrefix)}
	if model := value(v.keys, "model", "none"); model == "none" || model == "no_vocab" {
		return nil, v.err
	}
	v.need("tokens")
	v.tokens = slices.Clone(value[[]string](v.keys, "tokens", nil))
	v.kinds = slices.Clone(value(v.keys, "token_type", slices.Repeat([]int32{normal}, len(v.tokens))))
	if len(v.kinds) < len(v.tokens) {
		return nil, fmt.Errorf("it has %d tokens, and the types of %d", len(v.tokens), len(v.kinds))
	}
	for n := len(v.tokens); n > 0 && v.kinds[n-1] == unused; n-- { // These fill up the embedding, and stand for no text.
		v.tokens = v.tokens[:n-1]
	}
	v.ids = make(map[string]int, len(v.tokens))
	for id, token := range v.tokens {
		if token == "" {
			token, v.kinds[id] = fmt.Sprintf("[EMPTY_%d]", id), unused
		}
		if _, twice := v.ids[token]; twice || !utf8.ValidString(token) {
			return nil, fmt.Errorf("token %d, %.40q, is there twice or is not UTF-8", id, token)
		}
		v.tokens[id], v.ids[token] = token, id
	}
	return v, v.err
}

// role returns the id of a special token, such as "bos", or -1.
func (v *vocabulary) role(name string) int {
	usual := -1
	if value(v.keys, "model", "") == "llama" {
		usual = slices.Index([]string{"unknown", "bos", "eos"}, name)
	}
	if id := v.int(name+"_token_id", usual); id < len(v.tokens) {
		return id
	}
	return -1
}

// stops returns the tokens that end a text.
func (v *vocabulary) stops() []int {
	all := []int{v.role("eos"), v.role("eot"), v.role("eom")}
	for _, token := range turnEnds {
		if id, ok := v.ids[token]; ok && v.kinds[id] != normal {
			all = append(all, id)
		}
	}
	stops := []int{}
	for _, id := range all {
		if id >= 0 && !slices.Contains(stops, id) {
			stops = append(stops, id)
		}
	}
	return stops
}

// tokenizer returns a tokenizer.json that gives the ids that llama.cpp gives.
func (v *vocabulary) tokenizer() ([]byte, error) {
	file := object{"version": "1.0", "added_tokens": v.added()}
	model := object{"type": "BPE", "vocab": v.ids}
	opens := true
	switch kind := value(v.keys, "model", ""); kind {
	case "llama":
		v.sentencePiece(file, model)
	case "gpt2":
		opens = v.byteLevel(file, model)
	default:
		v.fail(only(unsupported("the tokenizer %.40q", kind), []string{"gpt2", "llama"}))
	}
	for _, key := range []string{"remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents"} { //nolint:misspell
		if value(v.keys, key, false) {
			v.fail(unsupported("%s", v.prefix+key))
		}
	}
	file["model"], file["post_processor"] = model, v.template(value(v.keys, "add_bos_token", opens), value(v.keys, "add_eos_token", false))
	if v.err != nil {
		return nil, v.err
	}
	return json.Marshal(file)
}

// added returns the tokens that are cut out of a text before the rest is split.
func (v *vocabulary) added() []object {
	name, _ := v.metadata["general.name"].(string)
	name = strings.ToLower(name)
	isPhi3 := strings.Contains(name, "phi-3") || strings.Contains(name, "phi3") // No key says that its tokens take the space after them.
	all, stops := []object{}, v.stops()
	for id, token := range v.tokens {
		if kind := v.kinds[id]; kind == unknown || kind == control || kind == userDefined {
			all = append(all, object{
				"id": id, "content": token, "special": kind != userDefined || slices.Contains(stops, id),
				"rstrip": isPhi3 && !slices.Contains(phi3Unstripped, token), "lstrip": false, "single_word": false, "normalized": false, //nolint:misspell
			})
		}
	}
	return all
}

var phi3Unstripped = []string{"<unk>", "<s>", "<|endoftext|>"}

// byteLevel describes a tokenizer like GPT-2's, and reports whether its texts usually start with a token.
func (v *vocabulary) byteLevel(file, model object) bool {
	if v.need("merges"); !v.has("pre") {
		v.fail(errors.New("it does not name its pre-tokenizer, so its tokens would be a guess; convert the model again with a llama.cpp from after April 2024"))
	}
	pre, err := namedPreTokenizer(value(v.keys, "pre", ""))
	v.fail(err)
	if scheme := value(v.keys, "metaspace.prepend_scheme", "never"); scheme != "never" {
		v.fail(unsupported("%smetaspace.prepend_scheme = %.40q", v.prefix, scheme))
	}
	if value(v.keys, "normalizer.nfc", false) { //nolint:misspell
		file["normalizer"] = object{"type": "NFC"} //nolint:misspell
	}
	file["pre_tokenizer"], file["decoder"] = pre.part(), byteLevel
	model["merges"], model["ignore_merges"] = value(v.keys, "merges", []string{}), pre.wholeWords
	return pre.opens
}

// sentencePiece describes a tokenizer like Llama 2's.
func (v *vocabulary) sentencePiece(file, model object) {
	replace := func(from, to string) object {
		return object{"type": "Replace", "pattern": object{"String": from}, "content": to}
	}
	normalisers, decoders := []object{replace(" ", space)}, []object{replace(space, " "), {"type": "ByteFallback"}, {"type": "Fuse"}}
	if value(v.keys, "add_space_prefix", true) {
		normalisers = slices.Insert(normalisers, 0, object{"type": "Prepend", "prepend": space})
		decoders = append(decoders, object{"type": "Strip", "content": " ", "start": 1, "stop": 0})
	}
	file["normalizer"] = object{"type": "Sequence", "normalizers": normalisers} //nolint:misspell
	file["decoder"] = object{"type": "Sequence", "decoders": decoders}
	if model["merges"], model["byte_fallback"] = v.merges(), true; v.role("unknown") >= 0 {
		model["unk_token"], model["fuse_unk"] = v.tokens[v.role("unknown")], true
	}
}

// maxMerged is the most bytes in a token that merges make. Finding them takes the square of that.
const maxMerged = 512

// merges returns those that do what SentencePiece does with scores: it joins the two neighbours that make the best token,
// and of equals the leftmost. So a run of one character grows from its start, which the longer left parts going first brings about.
func (v *vocabulary) merges() [][2]string {
	scores := value(v.keys, "scores", make([]float32, len(v.tokens)))
	if len(scores) < len(v.tokens) {
		v.fail(fmt.Errorf("it has %d tokens, and the scores of %d", len(v.tokens), len(scores)))
		return nil
	}
	type merge struct{ id, cut int }
	var all []merge
	for id, token := range v.tokens {
		if v.kinds[id] != normal {
			continue
		}
		if len(token) > maxMerged {
			v.fail(fmt.Errorf("token %d has %d bytes, and the limit is %d", id, len(token), maxMerged))
			return nil
		}
		for cut := range token {
			_, left := v.ids[token[:cut]]
			if _, right := v.ids[token[cut:]]; left && right {
				all = append(all, merge{id, cut})
			}
		}
	}
	slices.SortFunc(all, func(a, b merge) int {
		return cmp.Or(cmp.Compare(scores[b.id], scores[a.id]), b.cut-a.cut, a.id-b.id)
	})
	pairs := make([][2]string, len(all))
	for i, m := range all {
		pairs[i] = [2]string{v.tokens[m.id][:m.cut], v.tokens[m.id][m.cut:]}
	}
	return pairs
}

// template returns the post-processor, which puts tokens around a text.
func (v *vocabulary) template(opens, closes bool) object {
	specials := object{}
	token := func(wanted bool, role string) []object {
		id := v.role(role)
		if !wanted {
			return nil
		} else if id < 0 {
			v.fail(fmt.Errorf("it wants a %s token in each text, and has no %s%[1]s_token_id", role, v.prefix))
			return nil
		}
		specials[v.tokens[id]] = object{"id": v.tokens[id], "ids": []int{id}, "tokens": []string{v.tokens[id]}}
		return []object{{"SpecialToken": object{"id": v.tokens[id], "type_id": 0}}}
	}
	text := func(name string) []object {
		return slices.Concat(token(opens, "bos"), []object{{"Sequence": object{"id": name, "type_id": 0}}}, token(closes, "eos"))
	}
	return object{"type": "TemplateProcessing", "single": text("A"), "pair": append(text("A"), text("B")...), "special_tokens": specials}
}

// infoRoles are the special tokens of tokenizer_config.json, by their names in a GGUF file.
var infoRoles = map[string]string{"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}

// addFiles adds the tokenizer, its settings and its chat templates to a folder's files.
func (v *vocabulary) addFiles(files map[string][]byte) (err error) {
	if files[TokenizerName], err = v.tokenizer(); err != nil {
		return err
	}
	info := object{"tokenizer_class": "PreTrainedTokenizerFast"}
	for role, name := range infoRoles {
		if id := v.role(role); id >= 0 && v.kinds[id] != normal { // Naming an ordinary token would make it a special one.
			info[name] = v.tokens[id]
		}
	}
	var templates []object
	for _, key := range slices.Sorted(maps.Keys(v.metadata)) {
		text, isText := v.metadata[key].(string)
		if name, ok := strings.CutPrefix(key+".", templateKey+"."); ok && isText {
			templates = append(templates, object{"name": cmp.Or(strings.TrimSuffix(name, "."), "default"), "template": text})
		}
	}
	if text, ok := v.metadata[templateKey].(string); ok && len(templates) == 1 {
		files[TemplateName] = []byte(text)
	} else if templates != nil {
		info["chat_template"] = templates
	}
	files[InfoName], err = json.Marshal(info)
	return cmp.Or(v.err, err)
}
