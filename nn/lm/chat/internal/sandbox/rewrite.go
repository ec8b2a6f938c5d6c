package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A rewriter turns a template into one that does the same, but through the functions of a [run], whose names begin with _weft.
type rewriter struct {
	literal   func(text string, joined bool) string
	constants map[string]jinja.Value
	out       []string
	loops     []loop
}

// A loop is a for that has not ended yet.
type loop struct {
	before, inside int      // places in rewriter.out
	names, set     []string // its own variables, and those that its body sets
}

func (w *rewriter) constant(text string, joined bool) string {
	name := fmt.Sprint("_weft", len(w.constants))
	w.constants[name] = jinja.NewString(w.literal(text, joined))
	return name
}

func (w *rewriter) emit(format string, args ...any) {
	w.out = append(w.out, fmt.Sprintf(format, args...))
}

func (w *rewriter) tag(t tag) {
	switch {
	case t.kind == '%':
		w.statement(t.tokens[0], t.tokens[1:])
	case t.kind == '{':
		w.emit("{{ _weftOut((%s)) }}", w.expression(t.tokens))
	case t.text != "":
		w.emit("{{ _weftOut(%s) }}", w.constant(t.text, true))
	}
}

func (w *rewriter) statement(keyword string, tokens []string) {
	equals := slices.Index(tokens, "=")
	if n := len(w.loops); n > 0 && keyword == "set" && (equals == 1 || len(tokens) == 1) {
		w.loops[n-1].set = append(w.loops[n-1].set, tokens[0])
	}
	switch {
	case keyword == "set" && equals > 0:
		holder := "none"
		if equals > 1 {
			holder = tokens[0]
		}
		w.emit("{%% set %s = _weftKeep((%s), %s) %%}", strings.Join(tokens[:equals], ""), w.expression(tokens[equals+1:]), holder)
	case keyword == "for" && slices.Contains(tokens, "in"):
		w.enter(tokens)
	case keyword == "endfor" && len(w.loops) > 0:
		w.leave()
	case keyword == "macro" || keyword == "call":
		w.emit("{%% %s %s %%}{{ _weftEnter() }}", keyword, w.expression(tokens))
	case keyword == "endmacro" || keyword == "endcall":
		w.emit("{{ _weftLeave() }}{%% %s %%}", keyword)
	default:
		w.emit("{%% %s %s %%}", keyword, w.expression(tokens))
	}
}

func (w *rewriter) enter(tokens []string) {
	in := slices.Index(tokens, "in")
	names := slices.DeleteFunc(slices.Clone(tokens[:in]), func(t string) bool { return t == "," || nesting(t) != 0 })
	rest := slices.Clone(tokens[in+1:])
	// In the condition of a loop over pairs, the library gives the second name the whole pair.
	for i := extent(rest, func(t string) bool { return t == "if" }); i < len(rest) && len(names) == 2; i++ {
		if side := slices.Index(names, rest[i]); side >= 0 && rest[i-1] != "." {
			rest[i] = fmt.Sprintf("%s[%d]", names[1], side)
		}
	}
	w.loops = append(w.loops, loop{before: len(w.out), inside: len(w.out) + 1, names: names})
	w.out = append(w.out, "")
	w.emit("{%% for %s in %s %%}{{ _weftOut() }}", strings.Join(names, ", "), w.expression(rest))
}

// leave has each turn of a loop start from the variables outside it, where the library would keep those of the turn before.
func (w *rewriter) leave() {
	l := w.loops[len(w.loops)-1]
	w.loops = w.loops[:len(w.loops)-1]
	for _, name := range slices.Compact(slices.Sorted(slices.Values(l.set))) {
		if !slices.Contains(l.names, name) {
			w.out[l.before] += fmt.Sprintf("{%% set _weftOuter%d%s = %[2]s %%}", l.before, name)
			w.out[l.inside] += fmt.Sprintf("{%% set %[2]s = _weftOuter%[1]d%[2]s %%}", l.before, name)
		}
	}
	w.emit("{%% endfor %%}")
}

var (
	keywords = strings.Fields("and or not in is if else recursive")

	// guarded are the filters and methods that can make a large result of small arguments, or that the library has otherwise than Python.
	guarded = map[string]string{
		"|tojson": "_weftJSON", "|replace": "_weftReplace", ".replace": "_weftReplace", "|join": "_weftJoin",
		"|string": "_weftString", "|indent": "_weftIndent", "|trim": "_weftTrim", ".strip": "_weftTrim",
	}

	// The library would take a key of the same name for one of these methods of a dict.
	dictMethods = []string{"items", "keys", "values", "get"}
)

// extent returns how many tokens come before the first one outside brackets that ends them, or before a bracket that they did not open.
func extent(tokens []string, ends func(string) bool) int {
	depth := 0
	for i, t := range tokens {
		if depth += nesting(t); depth < 0 || depth == 0 && ends(t) {
			return i
		}
	}
	return len(tokens)
}

// endsFactor reports whether a token binds no tighter than * does.
func endsFactor(t string) bool {
	return slices.Contains(keywords, t) || t != "**" && strings.ContainsAny(t[:1], "-+*/%~,:=!<>")
}

// isAtom reports whether a token is a name, a number or a string.
func isAtom(t string) bool {
	return !endsFactor(t) && nesting(t) == 0 && t != "**" && t != "|" && t != "."
}

func (w *rewriter) expression(tokens []string) string {
	var out []string
	numeric := map[int]bool{} // by depth: whether the product so far has a division, and so is a number
	for i, depth := 0, 0; i < len(tokens); i++ {
		t, next := tokens[i], ""
		if i+1 < len(tokens) {
			next = tokens[i+1]
		}
		called := i+2 < len(tokens) && tokens[i+2] == "("
		binary := i > 0 && !endsFactor(tokens[i-1]) && nesting(tokens[i-1]) <= 0 && tokens[i-1] != "**"
		switch depth += nesting(t); {
		case i > 1 && (tokens[i-2] == "is" || i > 2 && tokens[i-3] == "is" && tokens[i-2] == "not") && tokens[i-1] != "not" && isAtom(t):
			t = "(" + w.expression([]string{t}) + ")" // The library wants brackets around the argument of a test.
		case isString(t):
			text := unquote(t)
			for ; i+1 < len(tokens) && isString(tokens[i+1]); i++ {
				text += unquote(tokens[i+1])
			}
			t = w.constant(text, i+1 < len(tokens) && (tokens[i+1] == "+" || tokens[i+1] == "~"))
		case guarded[t+next] != "" && (t == "|" || called):
			t, i = "| "+guarded[t+next], i+1
		case t == "." && slices.Contains(dictMethods, next) && called:
			t, i, depth = fmt.Sprintf("| _weftMethod(%q,", next), i+2, depth+1
			numeric[depth] = false
		case t == "." && (next == "append" || next == "insert" || next == "update"): // As in transformers, nothing can be changed in place.
			t, i = "['"+next+"']", i+1
		case t == "*" && binary && next != "" && !numeric[depth]:
			n := 1 + extent(tokens[i+2:], endsFactor) // The first may be a sign.
			if nesting(next) > 0 {
				n = extent(tokens[i+1:], endsFactor)
			}
			t, i = "| _weftTimes("+w.expression(tokens[i+1:i+1+n])+")", i+n
		case (t == "+" || t == "~") && binary:
			t, numeric[depth] = "| _weftCopy "+t, false
		case t != "*" && (endsFactor(t) || t == "**" || nesting(t) > 0):
			numeric[depth] = t == "/" || t == "//" || t == "%" || t == "**"
		}
		out = append(out, t)
	}
	return strings.Join(out, " ")
}
