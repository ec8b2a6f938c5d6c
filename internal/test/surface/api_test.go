package surface

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

var update = flag.Bool("update", false, "write api.txt anew")

func TestAPIIsOnRecord(t *testing.T) {
	var now []string
	for _, p := range load(t).public {
		now = append(now, features(p)...)
	}
	slices.Sort(now)
	const file = root + "/api.txt"
	if *update {
		testenv.Must(t, os.WriteFile(file, []byte(strings.Join(now, "\n")+"\n"), 0o666))
	}
	recorded := strings.Split(strings.TrimSpace(read(t, file)), "\n")
	for _, line := range recorded {
		if _, kept := slices.BinarySearch(now, line); !kept {
			t.Errorf("removed or changed, which needs make api and perhaps an upgrade step: %s", line)
		}
	}
	for _, feature := range now {
		if _, known := slices.BinarySearch(recorded, feature); !known {
			t.Errorf("added, which needs make api: %s", feature)
		}
		if strings.Contains(feature, "purego.") || strings.Contains(feature, "rapid.") {
			t.Errorf("a dependency shows: %s", feature)
		}
	}
}

// features returns a line for each thing in p that a program can depend on. A change that could break
// such a program changes a line, and any other at most adds some.
func features(p *types.Package) (lines []string) {
	add := func(format string, args ...any) {
		for i, arg := range args {
			if t, ok := arg.(types.Type); ok {
				args[i] = spell(p, t)
			}
		}
		path := strings.TrimPrefix(strings.Replace(p.Path(), module, "weft", 1), "weft/")
		lines = append(lines, path+": "+fmt.Sprintf(format, args...))
	}
	for _, name := range p.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := p.Scope().Lookup(name).(type) {
		case *types.Const:
			add("const %s %s = %s", name, o.Type(), o.Val().ExactString())
		case *types.Var:
			add("var %s %s", name, o.Type())
		case *types.Func:
			add("func %s%s", name, strings.TrimPrefix(spell(p, o.Type()), "func"))
		case *types.TypeName:
			describeType(p, o, add)
		}
	}
	return lines
}

func describeType(p *types.Package, o *types.TypeName, add func(string, ...any)) {
	t, name := types.Unalias(o.Type()), o.Name()
	if named, ok := t.(*types.Named); !ok || o.IsAlias() && !internal(named.Obj().Pkg().Path()) {
		add("type %s = %s", name, t)
		return
	}
	if parameters := t.(*types.Named).TypeParams(); parameters.Len() > 0 {
		name += typeParameters(p, parameters)
	}
	switch u := t.Underlying().(type) {
	case *types.Interface: // It is one line, as a method more breaks whatever implements it.
		add("type %s %s", name, u)
		return
	case *types.Struct:
		add("type %s struct", name)
		for _, f := range fields(u) {
			add("field %s.%s %s", name, f.Name(), f.Type())
		}
	default:
		if spelt := spell(p, u); hidden.MatchString(spelt) {
			add("type %s", name)
		} else {
			add("type %s %s", name, spelt)
		}
	}
	onValue := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if receiver := "*" + name; m.Obj().Exported() {
			if onValue.Lookup(p, m.Obj().Name()) != nil {
				receiver = name
			}
			add("method (%s) %s%s", receiver, m.Obj().Name(), strings.TrimPrefix(spell(p, m.Obj().Type()), "func"))
		}
	}
}

// fields returns the exported fields of s, with those that a hidden embedded struct lends it.
func fields(s *types.Struct) (all []*types.Var) {
	for f := range s.Fields() {
		t := f.Type()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem()
		}
		if inner, ok := t.Underlying().(*types.Struct); f.Exported() {
			all = append(all, f)
		} else if ok && f.Embedded() {
			all = append(all, fields(inner)...)
		}
	}
	return all
}

// hidden matches the type of an option, whose argument no program can name.
var hidden = regexp.MustCompile(`^func\(\*(self|internal)\.`)

// spell writes a type without the names of parameters, which may change.
func spell(p *types.Package, t types.Type) string {
	text := types.TypeString(anonymous(t), func(other *types.Package) string {
		switch {
		case other == p:
			return "self"
		case internal(other.Path()):
			return "internal"
		default:
			return other.Name()
		}
	})
	if s, ok := t.(*types.Signature); ok && s.TypeParams().Len() > 0 {
		text = "func" + typeParameters(p, s.TypeParams()) + strings.TrimPrefix(text, "func")
	}
	return ownName.ReplaceAllString(text, "$1")
}

var ownName = regexp.MustCompile(`\bself\.([A-Z])`)

func typeParameters(p *types.Package, list *types.TypeParamList) string {
	var all []string
	for parameter := range list.TypeParams() {
		all = append(all, parameter.Obj().Name()+" "+spell(p, parameter.Constraint()))
	}
	return "[" + strings.Join(all, ", ") + "]"
}

func anonymous(t types.Type) types.Type {
	switch t := t.(type) {
	case *types.Signature:
		var tuples [2][]*types.Var
		for i, tuple := range []*types.Tuple{t.Params(), t.Results()} {
			for v := range tuple.Variables() {
				tuples[i] = append(tuples[i], types.NewParam(token.NoPos, nil, "", anonymous(v.Type())))
			}
		}
		return types.NewSignatureType(nil, nil, nil, types.NewTuple(tuples[0]...), types.NewTuple(tuples[1]...), t.Variadic())
	case *types.Interface:
		if t.NumMethods() == 0 {
			return t
		}
		var methods []*types.Func
		for m := range t.Methods() {
			methods = append(methods, types.NewFunc(token.NoPos, m.Pkg(), m.Name(), anonymous(m.Type()).(*types.Signature)))
		}
		return types.NewInterfaceType(methods, nil)
	default:
		return t
	}
}

func TestWhatCountsAsABreak(t *testing.T) {
	const before = `package p
		type T struct { A int; b bool; inner }
		type inner struct { Lent int }
		func (T) M(x int) {}
		type I interface { N(n int) }
		type Option func(*settings)
		type settings struct{}
		func F[E any](e E, f func(step int)) {}
		const C = 1`
	list := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "p.go", source, 0)
		testenv.Must(t, err)
		p, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
		testenv.Must(t, err)
		return features(p)
	}
	for _, c := range []struct {
		old, new string
		breaks   bool
	}{
		{"A int", "A, B int", false}, {"b bool", "c int", false}, {"x int", "y int", false}, {"n int", "m int", false},
		{"step", "i", false}, {"settings", "config", false}, {"const C = 1", "const C, D = 1, 2", false},
		{"A int", "A int64", true}, {"Lent", "lent", true}, {"(T) M", "(*T) M", true}, {"x int", "x ...int", true},
		{"N(n int)", "N(n int); O()", true}, {"E any", "E comparable", true}, {"C = 1", "C = 2", true}, {"func F", "func f", true},
	} {
		after := list(strings.ReplaceAll(before, c.old, c.new))
		if broken := slices.ContainsFunc(list(before), func(line string) bool { return !slices.Contains(after, line) }); broken != c.breaks {
			t.Errorf("%q for %q: counted as a break: %v\n%s", c.new, c.old, broken, strings.Join(after, "\n"))
		}
	}
}
