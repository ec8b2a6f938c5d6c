package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm/tokenizer"
)

// examples have a schema, and texts that it must allow and, after a "!", must not.
var examples = [][]string{
	{`true`, `1`, `{"a": [null, -1.5e3, {}]}`, `"é\n😀"`, "!", `{"a"}`, `01`, "\"\n\"", "\"\xff\"", "\"\xed\xa0\x80\"", `[1,]`},
	{`{"type":"object","properties":{"b":{"type":"integer"},"a":{"type":"boolean"},"c":{"type":"null"}},"required":["a"]}`,
		`{"a":true}`, `{"b": 1, "a": false}`, `{"a":true,"c":null}`, "!", `{}`, `{"b":1}`, `{,"a":true}`, `{"b":1.5,"a":true}`},
	{`{"type":"object","additionalProperties":{"type":"integer"}}`, `{}`, `{"x":1,"y":2}`, "!", `{"x":"1"}`},
	{`{"type":"array","items":{"enum":["a","b\u00e9",1]},"minItems":2,"maxItems":3}`, `["a",1]`, `[1,1,"bé"]`, "!", `[]`, `[1]`, `[1,1,1,1]`},
	{`{"type":"array","prefixItems":[{"const":1},{"type":"string"}],"items":false}`, `[]`, `[1]`, `[1,""]`, "!", `[1,"",2]`, `[""]`},
	{`{"type":"array","maxItems":0}`, `[]`, "!", `[1]`},
	{`{"type":"string","minLength":2,"maxLength":3}`, `"éé"`, `"\"\\\n"`, "!", `"é"`, `"abcd"`},
	{`{"type":"string","pattern":"^[A-Z]{2}-\\d+$","maxLength":5}`, `"AB-1"`, `"AB-12"`, "!", `"AB-123"`, `"ab-1"`},
	{`{"type":"string","pattern":"a\"[é-ü]"}`, `"xa\"ñy"`, "!", `"a\"e"`},
	{`{"type":"string","pattern":"^a$|^(?i)bc$"}`, `"a"`, `"Bc"`, "!", `"abc"`},
	{`{"type":"string","format":"date"}`, `"2024-02-29"`, `"1999-12-31"`, "!", `"2023-02-29"`, `"2024-04-31"`},
	{`{"type":["string","null"],"enum":["x",null,3]}`, `"x"`, `null`, "!", `3`},
	{`{"type":"number","enum":[1e-05,0.3333333333333333,1,-1,"1"],"minimum":0,"exclusiveMaximum":1}`, `1e-05`, `0.3333333333333333`, "!", `1`, `-1`, `"1"`},
	{`{"type":"integer","enum":[1234567890123456,2.0,2.5]}`, `1234567890123456`, `2.0`, "!", `2.5`},
	{`{"type":"string","enum":["a\u001bb",1]}`, `"a\u001bb"`, "!", `1`},
	{`{"type":"object","properties":{},"additionalProperties":true}`, `{}`, `{"a":1}`},
	{`{"type":"number","exclusiveMinimum":0,"maximum":1}`, `1`, `1.0`, `0.5`, `0.001`, "!", `0`, `0.0`, `1.01`, `-0.5`, `0.`},
	{`{"type":"number","minimum":-2.5,"exclusiveMaximum":-1e-12}`, `-2.5`, `-0.1`, `-2`, "!", `-2.51`, `0`, `-0`},
	{`{"type":"integer","minimum":0}`, `0`, `123456789012`, "!", `-1`, `00`},
	{`{"$defs":{"t":{"type":"object","properties":{"k":{"type":"array","items":{"$ref":"#/$defs/t"}}},"required":["k"]}},"$ref":"#/$defs/t"}`,
		`{"k":[{"k":[]},{"k":[{"k":[]}]}]}`, "!", `{"k":[{}]}`},
	{`{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#"},{"type":"null"}]}},"required":["next"]}`, `{"next":{"next":null}}`, "!", `{"next":{}}`},
	{`{"type":"object","properties":{"never":false,"a":{"$ref":"#/properties/b","maximum":3},"b":{"type":"integer","minimum":2}}}`,
		`{"a":3,"b":9}`, "!", `{"a":4}`, `{"a":1}`, `{"never":1}`},
	{`{"allOf":[{"properties":{"a":{"type":"number"}},"required":["a"]},{"properties":{"a":{"type":"integer"},"b":{"const":1}},"required":["b"]}]}`,
		`{"a":1,"b":1}`, "!", `{"a":1.5,"b":1}`, `{"a":1}`},
	{`{"allOf":[{"properties":{"a":{"const":1}},"additionalProperties":false},{"properties":{"b":{"const":1}}}]}`, `{"a":1}`, "!", `{"a":1,"b":1}`},
	{`{"type":"object","required":["is"],"oneOf":[{"properties":{"is":{"const":"cat"}}},{"properties":{"is":{"const":"dog"},"n":{"type":"integer"}}}]}`,
		`{"is":"cat"}`, `{"is":"dog","n":1}`, "!", `{"is":"cow"}`},
}

func compiled(t *testing.T, schema string) *Rule {
	t.Helper()
	rule, err := FromSchema([]byte(schema))
	testenv.Must(t, err)
	return rule
}

func TestSchemasAllowAndRefuse(t *testing.T) {
	for _, e := range examples {
		rule, valid := compiled(t, e[0]), true
		for _, text := range e[1:] {
			if text == "!" {
				valid = false
			} else if rule.Matches(text) != valid {
				t.Errorf("%s: matching %s is not %v", e[0], text, valid)
			}
		}
	}
}

func TestBoundsAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		low := random.IntN(2400) - 1200
		high := low + 1 + random.IntN(1500)
		m := NewMatcher(compiled(t, fmt.Sprintf(`{"type":"number","minimum":%v,"exclusiveMaximum":%v}`, float64(low)/100, float64(high)/100)))
		start := m.now
		for n := -3000; n < 3000; n++ {
			m.now = start
			if got := m.Take(fmt.Append(nil, float64(n)/100)) && m.Complete(); got != (low <= n && n < high) {
				t.Fatalf("%d hundredths from %d up to %d: %v", n, low, high, got)
			}
		}
	}
}

// wander takes random tokens of [everyByte] that the guide allows, and so finds any state from which the text cannot be finished.
func wander(t *testing.T, rule *Rule, tok *tokenizer.Tokenizer, random *rand.Rand) (text []byte, ended bool) {
	g, logits := NewGuide(rule, tok), make([]float32, tok.Size())
	for range 400 {
		for id := range logits {
			if logits[id] = random.Float32(); id == '"' || id == ']' || id == '}' {
				logits[id] += 0.1
			}
		}
		complete, err := g.Mask(logits)
		testenv.Must(t, err)
		if complete && (g.Done() || random.IntN(3) == 0) {
			return text, true
		}
		best := slices.Max(logits)
		if math.IsInf(float64(best), -1) {
			t.Fatalf("nothing may follow %q", text)
		}
		_, err = g.Add(slices.Index(logits, best))
		testenv.Must(t, err)
		text = append(text, tok.TokenBytes(slices.Index(logits, best))...)
	}
	return text, false
}

func everyByte() *tokenizer.Tokenizer {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return tokenizer.Bytes(all)
}

func TestWhatIsGeneratedIsValid(t *testing.T) {
	tok, random, ended := everyByte(), rand.New(rand.NewPCG(3, 4)), 0
	for _, e := range examples {
		var schema jsonschema.Schema
		testenv.Must(t, json.Unmarshal([]byte(e[0]), &schema))
		validator, err := schema.Resolve(nil)
		testenv.Must(t, err)
		rule := compiled(t, e[0])
		for range 40 {
			var value any
			if text, ok := wander(t, rule, tok, random); ok {
				if ended++; json.Unmarshal(text, &value) != nil || validator.Validate(value) != nil {
					t.Errorf("%s gave %s", e[0], text)
				}
			}
		}
	}
	if ended < 30*len(examples) {
		t.Errorf("only %d texts ended", ended)
	}
}

func TestDatesAndTimesParse(t *testing.T) {
	tok, random, rule := everyByte(), rand.New(rand.NewPCG(5, 6)), compiled(t, `{"format":"date-time"}`)
	for range 200 {
		text, _ := wander(t, rule, tok, random)
		testenv.Must(t, json.Unmarshal(text, new(time.Time)))
	}
}

func TestMasksAgreeWithTheMatcherOnWholeTokens(t *testing.T) {
	tok, err := tokenizer.Load(testenv.Data(t, "gpt2-tokenizer/tokenizer.json"))
	testenv.Must(t, err)
	rule := compiled(t, `{"properties":{"name":{"type":"string","maxLength":9}},"required":["name"]}`)
	for _, prefix := range []string{``, `{"name`, `{"name": "ab`, "{\"name\": \"\xe2"} {
		g, logits := NewGuide(rule, tok), make([]float32, tok.Size()+3)
		g.Take([]byte(prefix))
		_, err := g.Mask(logits)
		testenv.Must(t, err)
		m := NewMatcher(rule)
		m.Take([]byte(prefix))
		start := m.now
		for id, logit := range logits {
			if m.now = start; (logit == 0) != (id < tok.Size() && !tok.IsControl(id) && m.Take(tok.TokenBytes(id))) {
				t.Fatalf("after %q, token %d has the logit %v", prefix, id, logit)
			}
		}
	}
}

func TestWhatCannotBeEnforcedIsAnError(t *testing.T) {
	for schema, want := range map[string]string{
		`{"properties":{"a":{"type":"array","uniqueItems":true}}}`: `"#/properties/a": the keyword "uniqueItems"`,
		`{"multipleOf":3}`: "multipleOf", `{"not":{}}`: "not", `{"maxlength":3}`: "maxlength",
		`{"format":"colour"}`: "colour", `{"pattern":"(?=a)"}`: "Go's regexp", `{"pattern":"a\\b"}`: `\b`,
		`{"pattern":"^a+b+$","maxLength":4}`:               "state the length",
		`{"oneOf":[{"type":"number"},{"type":"integer"}]}`: "use anyOf",
		`{"$ref":"https://example.com/s.json"}`:            "within the schema",
	} {
		_, err := FromSchema([]byte(schema))
		if testenv.WantError(t, err, want); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%s: %v is no ErrUnsupported", schema, err)
		}
	}
	for schema, want := range map[string]string{
		``: "not JSON", `[]`: "an object", `{"type":"str"}`: "some of", `{"minItems":-1}`: "whole number", `{"$ref":"#/x"}`: "nowhere",
		`{"$ref":"#"}`: "too complex", `{"minimum":"1"}`: "a number", `{"required":"a"}`: "list of names", `{"minimum":2,"maximum":1}`: "no value",
		`{"properties":{"a":{"$ref":"#"}},"required":["a"]}`: "no value",
	} {
		_, err := FromSchema([]byte(schema))
		testenv.WantError(t, err, want)
	}
}

func TestAnAmbiguousSchemaEndsInAnError(t *testing.T) {
	branch := func(end int) string { return fmt.Sprintf(`{"prefixItems":[{"$ref":"#"},{"const":%d}]}`, end) }
	g := NewGuide(compiled(t, `{"anyOf":[`+branch(1)+`,`+branch(2)+`]}`), everyByte())
	var err error
	for i := 0; err == nil && i < 40; i++ {
		if _, err = g.Mask(make([]float32, 256)); err == nil {
			_, err = g.Add('[')
		}
	}
	testenv.WantError(t, err, "ways to read")
}

func FuzzFromSchema(f *testing.F) {
	for _, e := range examples {
		f.Add(e[0])
	}
	tok := everyByte()
	f.Fuzz(func(t *testing.T, schema string) {
		if rule, err := FromSchema([]byte(schema)); err == nil {
			if text, ended := wander(t, rule, tok, rand.New(rand.NewPCG(1, 1))); ended && !json.Valid(text) {
				t.Errorf("%s is not JSON", text)
			}
		}
	})
}
