package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// A config is what the files beside a tokenizer.json say of it. Transformers lets them overrule it.
type config struct {
	Class        string             `json:"tokenizer_class"` // once it is read, its family
	Added        map[int]namedToken `json:"added_tokens_decoder"`
	SplitSpecial bool               `json:"split_special_tokens"`
	ChatTemplate any                `json:"chat_template"` // one, or a list of them with names

	CutSide string `json:"truncation_side"`
	PadSide string `json:"padding_side"`

	LowerCase    *bool `json:"do_lower_case"` // BERT
	Chinese      *bool `json:"tokenize_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	PrefixSpace  *bool `json:"add_prefix_space"` // GPT-2, RoBERTa, XLM-R and Llama
	TrimOffsets  *bool `json:"trim_offsets"`     // RoBERTa
	Legacy       bool  `json:"legacy"`           // Llama

	named    []namedToken // such as bos_token, in the order in which new ones get ids
	isNamed  map[string]bool
	roles    map[string]string // the token that bos_token and its like name, or "" for null
	template string            // the text of the chat templates
	older    bool              // Added is from added_tokens.json, and yields to tokenizer.json
}

// A namedToken is written as a string or as an object, which need not say whether it is normalised.
type namedToken struct {
	addedToken
	Normalised *bool `json:"normalized"` //nolint:misspell
}

func (n *namedToken) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		return json.Unmarshal(text, &n.Content)
	}
	type fields namedToken
	return json.Unmarshal(text, (*fields)(n))
}

func (n namedToken) token(special bool) addedToken {
	n.Special = n.Special || special
	n.addedToken.Normalised = or(n.Normalised, !n.Special)
	return n.addedToken
}

// kin has the classes that are another in all but name. A model_type is spelt as its class is.
var kin = map[string]string{
	"distilbert": "bert", "mobilebert": "bert", "squeezebert": "bert", "convbert": "bert", "electra": "bert",
	"bart": "roberta", "longformer": "roberta", "xlm-roberta": "xlmroberta", "qwen3": "qwen2", "qwen2_moe": "qwen2", "qwen3_moe": "qwen2",
}

// family returns "llama" for LlamaTokenizer, LlamaTokenizerFast or the early LLaMATokenizer, and so on.
func family(class string) string {
	name, _, _ := strings.Cut(strings.ToLower(normalForms["NFKC"].apply(class)), "tokenizer")
	name = strings.TrimSpace(name)
	return cmp.Or(kin[name], name)
}

// readConfig takes a folder whose vocabulary has been read, if it has that in place of a tokenizer.json.
func readConfig(f jsonfile.Folder) (*config, error) {
	const infoName, chatName = "tokenizer_config.json", "chat_template.jinja"
	c, keys, needsClass := new(config), jsonfile.Object{}, len(f.Files) > 0
	if err := cmp.Or(f.ReadOptional(infoName, chatName), f.Decode(infoName, c, &keys)); err != nil {
		return nil, err
	}
	for key, side := range map[string]string{"truncation_side": c.CutSide, "padding_side": c.PadSide} {
		if side != "" && side != "left" && side != "right" {
			return nil, f.Named(infoName, fmt.Errorf(`%s is %.40q, and must be "left" or "right"`, key, side))
		}
	}
	if (f.Files[infoName] != nil || needsClass) && c.Class == "" {
		var model struct {
			Type  string `json:"model_type"`
			Class string `json:"tokenizer_class"`
		}
		if err := cmp.Or(f.ReadOptional("config.json"), f.Decode("config.json", &model)); err != nil {
			return nil, err
		}
		if c.Class = model.Class; model.Type != "llama" || needsClass { // Models of that type have tokenizers of every kind.
			c.Class = cmp.Or(c.Class, model.Type)
		}
	}
	c.Class, c.template = family(c.Class), fmt.Sprintf("%s %v", f.Files[chatName], c.ChatTemplate)
	if err := c.readNamed(keys); err != nil || c.Added != nil {
		return c, f.Named(infoName, err)
	}

	// Two older files did the work of added_tokens_decoder.
	const mapName, addedName = "special_tokens_map.json", "added_tokens.json"
	var ids map[string]int
	err := cmp.Or(f.ReadOptional(mapName, addedName), f.Decode(mapName, &keys), f.Decode(addedName, &ids))
	err = cmp.Or(err, f.Named(mapName, c.readNamed(keys)))
	c.older, c.Added = true, map[int]namedToken{}
	for _, content := range slices.Sorted(maps.Keys(ids)) {
		c.Added[ids[content]] = namedToken{addedToken: addedToken{Content: content, Special: c.isNamed[content]}}
	}
	return c, err
}

var roles = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// readNamed finds the special tokens among a file's keys.
func (c *config) readNamed(keys jsonfile.Object) error {
	order := slices.Clone(roles)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if strings.HasSuffix(key, "_token") && !slices.Contains(roles, key) && keys[key][0] == '"' { // unlike add_bos_token
			order = append(order, key)
		}
	}
	c.named, c.isNamed, c.roles = nil, map[string]bool{}, map[string]string{}
	for _, key := range append(order, "extra_special_tokens", "additional_special_tokens") {
		var tokens []namedToken
		var err error
		switch value := keys[key]; {
		case value == nil:
		case strings.HasSuffix(key, "_token"):
			err = json.Unmarshal(fmt.Appendf(nil, "[%s]", value), &tokens)
		case value[0] == '{':
			var byRole map[string]namedToken
			err = json.Unmarshal(value, &byRole)
			for _, role := range slices.Sorted(maps.Keys(byRole)) {
				tokens = append(tokens, byRole[role])
			}
		default:
			err = json.Unmarshal(value, &tokens)
		}
		if err != nil {
			return fmt.Errorf(`%s must give each token as a string, or as an object with its "content"`, key)
		}
		for _, token := range tokens {
			c.named, c.isNamed[token.Content] = append(c.named, token), true
			c.roles[key] = token.Content
		}
	}
	return nil
}

// defaultTokens has what each class takes for its roles, in their order.
var defaultTokens = map[string][7]string{
	"bert":       {"", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"},
	"mpnet":      {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"},
	"roberta":    {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
	"xlmroberta": {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
	"t5":         {"", "</s>", "<unk>", "", "<pad>"},
	"gpt2":       {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"},
	"qwen2":      {"", "<|endoftext|>", "<|endoftext|>", "", "<|endoftext|>"},
}

// role returns the token that the files, or else the class, name for a role such as pad_token.
func (c *config) role(name string) string {
	if token, given := c.roles[name]; given {
		return token
	}
	return defaultTokens[c.Class][slices.Index(roles, name)]
}

// nameDefaults makes special tokens of those that the class names, which a tokenizer.json would have listed.
func (c *config) nameDefaults() {
	for _, name := range roles {
		if token := c.role(name); token != "" && !c.isNamed[token] {
			added := addedToken{Content: token, LStrip: name == "mask_token" && c.Class == "mpnet"}
			c.named, c.isNamed[token] = append(c.named, namedToken{addedToken: added}), true
		}
	}
}

// setFlag changes a key that is true or false wherever a part has it.
func setFlag(part []byte, key string, value bool) []byte {
	return regexp.MustCompile(`("`+key+`"\s*:\s*)\w+`).ReplaceAll(part, fmt.Appendf(nil, "${1}%t", value))
}

// amend changes a file as transformers 5 does.
func (c *config) amend(f *file) {
	c.amendTokens(f)
	switch model := f.Model.kind(); {
	case model == "WordPiece" && (strings.HasSuffix(c.Class, "bert") || c.Class == "mpnet"):
		accents, _ := json.Marshal(c.StripAccents)
		f.Normalizer = fmt.Appendf(nil, `{"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": %t, "strip_accents": %s, "lowercase": %t}`,
			or(c.Chinese, true), accents, or(c.LowerCase, true))
	case model == "BPE" && !f.Model.ByteFallback && (c.Class == "gpt2" || c.Class == "qwen2"):
		f.PreTokenizer = setFlag(f.PreTokenizer, "add_prefix_space", or(c.PrefixSpace, false))
	case model == "BPE" && c.Class == "roberta":
		f.PreTokenizer = setFlag(f.PreTokenizer, "add_prefix_space", or(c.PrefixSpace, false))
		f.PostProcessor = setFlag(setFlag(f.PostProcessor, "add_prefix_space", or(c.PrefixSpace, false)), "trim_offsets", or(c.TrimOffsets, true))
	case model == "Unigram" && (c.Class == "xlmroberta" || c.Class == "t5"):
		scheme := "always"
		if c.Class != "t5" && !or(c.PrefixSpace, true) {
			scheme = "never"
		}
		f.Decoder = fmt.Appendf(nil, `{"type": "Metaspace", "replacement": "▁", "prepend_scheme": %q, "split": true}`, scheme)
		f.PreTokenizer = fmt.Appendf(nil, `{"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, %s]}`, f.Decoder)
	case c.Class == "llama" && f.Model.ByteFallback:
		c.amendLlama(f)
	}
}

func (c *config) amendTokens(f *file) {
	place := map[string]int{}
	for i, token := range f.AddedTokens {
		place[token.Content] = i
	}
	add := func(token addedToken, replace bool) {
		if i, known := place[token.Content]; !known && token.Content != "" {
			place[token.Content], f.AddedTokens = len(f.AddedTokens), append(f.AddedTokens, token)
		} else if known && replace {
			token.Special = token.Special || f.AddedTokens[i].Special
			f.AddedTokens[i] = token
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.Added)) {
		add(c.Added[id].token(c.isNamed[c.Added[id].Content]), !c.older)
	}
	for _, n := range c.named {
		add(n.token(true), false)
	}
}

// controls reports whether only trusted text may spell a token. Qwen's <tool_call> and <think> are not
// special, so that decoding keeps them, but its chat template shows them to be markup. Phi-4-mini's <|tool_call|> is in no
// template, and only its bars show that.
func (c *config) controls(token addedToken) bool {
	text := token.Content
	barred := strings.HasPrefix(text, "<|") && strings.HasSuffix(text, "|>") || strings.HasPrefix(text, "<｜") && strings.HasSuffix(text, "｜>")
	return token.Special || c.isNamed[text] || barred || inBrackets(text) && strings.Contains(c.template, text)
}

func inBrackets(s string) bool {
	return strings.HasPrefix(s, "<") && strings.HasSuffix(s, ">") || strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]")
}

// amendLlama decides where SentencePiece's space goes: before the text, also after each added token, or nowhere.
func (c *config) amendLlama(f *file) {
	scheme, strip := "first", `, {"type": "Strip", "content": " ", "start": 1, "stop": 0}`
	if !or(c.PrefixSpace, true) {
		scheme, strip = "never", ""
	} else if c.Legacy {
		scheme = "always"
	}
	f.Normalizer = []byte("null")
	f.PreTokenizer = fmt.Appendf(nil, `{"type": "Metaspace", "replacement": "▁", "prepend_scheme": %q, "split": false}`, scheme)
	f.Decoder = fmt.Appendf(nil, `{"type": "Sequence", "decoders": [
		{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}%s]}`, strip)
}
