package surface

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// given is what a fragment of code may use without declaring it.
const given = `
var (
	ctx             context.Context
	err             error
	dir, path       string
	dev             *ops.Device
	rng             *ops.RNG
	x, y            *ops.Tensor
	ids, targets    *ops.Tensor
	model           nn.Sequence
	opt             *optim.Optimizer
	set             data.Dataset
	loader, heldOut *data.Loader
)`

// standard is what a fragment may use of the standard library without importing it.
var standard = []string{"context", "errors", "fmt", "io/fs", "log", "math", "net", "os", "testing"}

var (
	fenced     = regexp.MustCompile("(?ms)^(?:<!-- from (\\S+) -->\n)?```(\\w*)\n(.*?)^```$")
	inlineCode = regexp.MustCompile("`[^`]+`")
	qualified  = regexp.MustCompile(`(?:^|[^\w./])(\w+)\.([A-Z]\w*)`)
	link       = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	unanchored = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestManual(t *testing.T) {
	l := load(t)
	pages, err := filepath.Glob(root + "/docs/*.md")
	testenv.Must(t, err)
	readme := read(t, root+"/README.md")
	for _, page := range pages {
		if !strings.Contains(readme, "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	for _, page := range append(pages, root+"/README.md") {
		for _, problem := range l.checkPage(t, page, read(t, page)) {
			t.Error(problem)
		}
	}
}

func TestMistakesInAPageAreFound(t *testing.T) {
	for text, want := range map[string]string{
		"text\n```go\nz := x.Add(1)\nz.Plus(2)\n```":                 "page.md:4:3: z.Plus undefined",
		"```go\nfunc f() int { return ops.F32 }\n```":                "cannot use ops.F32",
		"```go\nif x {\n```":                                         "expected",
		"```go\npackage main\nimport \"os\"\nfunc main() {}\n```":    "not used",
		"<!-- from weft.go -->\n```go\nfunc Open(size int) {\n```\n": "not in weft.go",
		"Use `nn.NewLinear(ops.Wide())`.":                            "ops.Wide",
		"See [this](nothing.md).":                                    "nothing.md",
		"See [this](nn.md#nothing).":                                 "nn.md#nothing",
	} {
		if got := load(t).checkPage(t, root+"/docs/page.md", text); len(got) == 0 || !strings.Contains(got[0].Error(), want) {
			t.Errorf("%q: found %v, want %q", text, got, want)
		}
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func (l *library) checkPage(t *testing.T, page, text string) []error {
	prose := fenced.ReplaceAllString(text, "")
	return slices.Concat(l.checkCode(t, page, text), l.checkNames(page, prose), checkLinks(page, prose))
}

// checkCode compiles a page's Go. A block is an excerpt of the file that a comment above it names, a
// whole program, declarations, or statements. Statements see those of the blocks before them.
func (l *library) checkCode(t *testing.T, page, text string) (problems []error) {
	var declarations, statements, closing string
	for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
		code := text[at[6]:at[7]]
		placed := fmt.Sprintf("\n//line %s:%d:1\n%s", page, 1+strings.Count(text[:at[6]], "\n"), code)
		switch {
		case at[2] >= 0:
			if file := text[at[2]:at[3]]; !strings.Contains(unindent(read(t, root+"/"+file)), unindent(code)) {
				problems = append(problems, fmt.Errorf("%s: this is not in %s:\n%s", page, file, code))
			}
		case text[at[4]:at[5]] != "go":
		case strings.HasPrefix(code, "package "):
			problems = append(problems, l.compile(placed, false)...)
		case strings.HasPrefix(code, "type ") || strings.HasPrefix(code, "func "):
			declarations += placed
		default:
			statements, closing = statements+"{"+placed, closing+"}"
		}
	}
	header := "package page\n"
	for _, path := range standard {
		header += fmt.Sprintf("import %q\n", path)
	}
	for _, p := range l.public {
		header += fmt.Sprintf("import %q\n", p.Path())
	}
	return append(problems, l.compile(header+given+declarations+"\nfunc _() error {"+statements+closing+"\nreturn nil }", true)...)
}

func unindent(code string) string { return strings.ReplaceAll(code, "\t", "") }

// compile returns the errors in a file. A fragment need not use all that it declares and imports.
func (l *library) compile(source string, fragment bool) (problems []error) {
	file, err := parser.ParseFile(l.files, "", source, parser.SkipObjectResolution)
	if err != nil {
		return []error{err}
	}
	config := types.Config{Importer: l, Error: func(err error) {
		if !fragment || !strings.Contains(err.Error(), "and not used") {
			problems = append(problems, err)
		}
	}}
	_, _ = config.Check("page", l.files, []*ast.File{file}, nil) // Error has seen them all.
	return problems
}

// checkNames looks up what prose calls by a package's name, such as `ops.Keep`.
func (l *library) checkNames(page, prose string) (problems []error) {
	for _, code := range inlineCode.FindAllString(prose, -1) {
		for _, name := range qualified.FindAllStringSubmatch(code, -1) {
			i := slices.IndexFunc(l.public, func(p *types.Package) bool { return p.Name() == name[1] })
			if i >= 0 && l.public[i].Scope().Lookup(name[2]) == nil {
				problems = append(problems, fmt.Errorf("%s: there is no %s.%s", page, name[1], name[2]))
			}
		}
	}
	return problems
}

func checkLinks(page, prose string) (problems []error) {
	for _, l := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose, "code"), -1) {
		target := page
		if l[1] != "" {
			target = filepath.Join(filepath.Dir(page), l[1])
		}
		_, err := os.Stat(target)
		if err != nil || l[2] != "" && !slices.Contains(anchors(target), l[2]) {
			problems = append(problems, fmt.Errorf("%s: the link to %s leads nowhere", page, l[0][1:]))
		}
	}
	return problems
}

func anchors(page string) (all []string) {
	text, _ := os.ReadFile(page) // What cannot be read has none.
	for _, h := range heading.FindAllStringSubmatch(string(text), -1) {
		all = append(all, strings.ReplaceAll(unanchored.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return all
}
