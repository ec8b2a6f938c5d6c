package conformance

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// rowless says where the exported functions that give tensors, and have no row, are tested.
var rowless = map[string]string{
	"FromBytes": "every program", "Grad": "the gradient of every row", "Pullback": "the gradient of every row",
	"WriteAt": "updates", "AddAt": "updates", "Defer": "updates", "After": "updates", "Tensor": "updates",
	"FromReader": "package ops, as it runs no kernel",
	"FromSlice":  "indices and scale", "FromMatrix": "package ops, as it runs no kernel", "To": "package ops, as it runs no kernel",
	"WithGradient": "the row of Custom, which is its other name",
}

// operations returns the names of the exported functions and methods that return tensors.
func operations(t *testing.T, folders ...string) (names []string) {
	for _, folder := range folders {
		files, err := filepath.Glob(filepath.Join(folder, "*.go"))
		testenv.Must(t, err)
		for _, file := range files {
			if strings.HasSuffix(file, "_test.go") {
				continue
			}
			syntax, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
			testenv.Must(t, err)
			for _, decl := range syntax.Decls {
				if f, ok := decl.(*ast.FuncDecl); ok && isPublic(f) && f.Type.Results != nil && mentionsTensor(f.Type.Results) {
					names = append(names, f.Name.Name)
				}
			}
		}
	}
	return names
}

// isPublic reports whether f is exported, and so is the type of any receiver.
func isPublic(f *ast.FuncDecl) bool {
	return f.Name.IsExported() && (f.Recv == nil || ast.IsExported(strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*")))
}

func mentionsTensor(results ast.Node) bool {
	for node := range ast.Preorder(results) {
		if name, ok := node.(*ast.Ident); ok && name.Name == "Tensor" {
			return true
		}
	}
	return false
}

func TestEveryOperationHasARow(t *testing.T) {
	names := operations(t, "../ops", "../fft", "../linalg", "../autograd")
	for _, name := range names {
		rows := slices.DeleteFunc(slices.Clone(table), func(r row) bool { return !strings.EqualFold(r.name(), name) })
		if _, excused := rowless[name]; len(rows) != 1 && !excused {
			t.Errorf("%s has %d rows in the table, want one", name, len(rows))
		}
	}
	for name := range rowless {
		if !slices.Contains(names, name) {
			t.Errorf("%s is excused from having a row, but is no operation", name)
		}
	}
	if len(names) < len(table) {
		t.Errorf("found only %d operations for %d rows", len(names), len(table))
	}
}
