package sandbox

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/weft-ml/weft/internal/test/testenv"
)

func render(ctx context.Context, source string) (string, error) {
	template, err := Compile(source, func(text string, _ bool) string { return text })
	if err != nil {
		return "", err
	}
	x, _ := FromJSON([]byte(`{"b": [1, 2.0, 1e-7, null], "a": "it's <é>\u2028\u0001", "c": {}}`))
	return template.Render(ctx, map[string]jinja.Value{"x": x})
}

// The answers are those of Jinja 3.1 with the settings and the tojson of transformers.
var answers = map[string]string{
	"a\n  {% if true %}\n  b\n  {% endif %}\n{# c #}\nd\n":        "a\n  b\nd",
	"a \n {%- if true -%} \n b {{- 1 }} {{ 2 -}} \n{% endif %}":   "ab1 2",
	"  {%+ if true +%}\n{% endif %}\r\nx":                         "  \nx",
	"{% raw %}{{ a }}{% if %}{% endraw %}{{ {'a': {'b': 1}} }}":   "{{ a }}{% if %}{'a': {'b': 1}}",
	`{{ 'a\r\u00e9\d' "}}" }} {{ none }} {{ nothing }} {{ 2.0 }}`: "a\ré\\d}} None  2.0",
	`{{ x }}`:                           `{'b': [1, 2.0, 1e-07, None], 'a': "it's <é>\u2028\x01", 'c': {}}`,
	`{{ x | tojson }}`:                  "{\"b\": [1, 2.0, 1e-07, null], \"a\": \"it's <é>\u2028\\u0001\", \"c\": {}}",
	`{{ [x.c, [1]]|tojson(indent=1) }}`: "[\n {},\n [\n  1\n ]\n]",
	`{% for k, v in x.items() if k != 'a' %}{{ k }}{{ v|length }}{% endfor %}`:                                                                        "b4c0",
	`{% set n = 1 %}{% for i in range(3) %}{{ n }}{% set n = n + i + 1 %}{% endfor %}{{ n }}`:                                                         "1111",
	`{{ 'ab' * 2 + 'c' }} {{ 7 % 4 * 2 }} {{ 1 + 2 * -3 * (1 + 1) }} {{ 2 * 'x' }} {{ -2 * 3 }}`:                                                      "ababc 6 -11 xx -6",
	`{{ 'a b'.replace(' ', '-').upper() }} {{ [1, 'a']|join(', ') }} {{ 'a\n\nb'|indent(2) }}`:                                                        "A-B 1, a a\n\n  b",
	`{% set d = {'items': 1, 'get': [2], 'strip': 3} %}{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}{{ d.keys()|list }}{{ d.values()|list }}`: "items1get[2]strip3['items', 'get', 'strip'][1, [2], 3]",
	`{{ {'get': [2]}.get('get')[0] * 2 }} {{ x.get('z') }} {{ not x.get('z', 0) }} {{ ' a\x1c'.strip() }}{{ 'xax'.strip('x') }}`:                      "4 None True aa",
	`{{ true is sameas true }} {{ 1 is not eq 2 and x is defined }} {{ 'a' is eq 'a' if x is not none else 0 }}`:                                      "True True True",
	`{% macro m(a, b='x,y') %}{{ a }}{{ b }}{% endmacro %}{{ m(1) }}`:                                                                                 "1x,y",
}

func TestRendersAsPythonDoes(t *testing.T) {
	for source, want := range answers {
		if got, err := render(t.Context(), source); got != want || err != nil {
			t.Errorf("%q gave %q (%v), want %q", source, got, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	const ns = `{% set ns = namespace(s='aaaa') %}`
	for source, want := range map[string]string{
		`{% for i in range(10**12) %}{% endfor %}`: "a range may have",
		`{{ 'a' * 99999999999 }}`:                  "MiB", `{{ ['a'] * 99999999 }}`: "MiB",
		`{{ ('a' * 1000000).replace('a', 'b' * 1000000) }}`:                      "MiB",
		`{{ range(100000)|join('a' * 1000000) }}`:                                "MiB",
		`{% for i in range(100000) %}{{ 'a' * 100000 }}{% endfor %}`:             "MiB",
		ns + `{% for i in range(99) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}`:  "MiB",
		ns + `{% for i in range(99) %}{% set ns.s = [ns.s, ns.s] %}{% endfor %}`: "MiB",
		ns + `{% set ns.s = [ns] %}{{ ns }}`:                                     "deep",
		`{% macro m(s) %}{{ m(s) }}{% endmacro %}{{ m(1) }}`:                     "deep",
		`{% set l = [] %}{{ l.append(l) }}{{ l }}`:                               "not callable",
		`{{ raise_exception('roles must alternate') }}`:                          "roles must alternate",
		"\n{{ a ": "line 2", `{% if a %}`: "", `{% include 'other' %}`: "include",
	} {
		_, err := render(t.Context(), source)
		testenv.WantError(t, err, want)
	}
}

func TestALongLoopEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	const loop = `{% for i in r %}`
	_, err := render(ctx, `{% set r = range(99999) %}`+loop+loop+loop+`{% endfor %}{% endfor %}{% endfor %}`)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func FuzzRender(f *testing.F) {
	for source := range answers {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) { _, _ = render(t.Context(), source) })
}
