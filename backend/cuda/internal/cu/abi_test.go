package cu

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// compile has the C compiler check source against the vendor's headers.
func compile(t *testing.T, source string, flags ...string) {
	t.Helper()
	home := os.Getenv("CUDA_HOME")
	dirs := below([]string{home}, "include/cublasLt.h", "targets/*/include/cublasLt.h")
	cc, err := exec.LookPath("cc")
	if len(dirs) == 0 || err != nil {
		t.Skip("needs cc, and cuda.h and cublasLt.h under CUDA_HOME")
	}
	cmd := exec.Command(cc, append(flags, "-fsyntax-only", "-Werror=implicit-function-declaration",
		"-I", filepath.Dir(dirs[0]), "-x", "c", "-")...)
	cmd.Stdin = strings.NewReader("#include <stddef.h>\n#include <cuda.h>\n#include <cublasLt.h>\n" + source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestConstantsAndLayoutsMatchHeaders(t *testing.T) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "abi.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	comments := map[int]string{}
	for _, group := range file.Comments {
		comments[files.Position(group.Pos()).Line] = strings.TrimSpace(group.Text())
	}
	nameInC := func(n ast.Node) string { return comments[files.Position(n.Pos()).Line] }
	structs := map[string]reflect.Type{
		"Launch": reflect.TypeFor[Launch](), "edgeData": reflect.TypeFor[edgeData](), "Algorithm": reflect.TypeFor[Algorithm](),
		"LaunchConfig": reflect.TypeFor[LaunchConfig](), "launchAttribute": reflect.TypeFor[launchAttribute](),
	}

	var source strings.Builder
	equal := func(c string, value any) { fmt.Fprintf(&source, "_Static_assert(%s == %v, %[1]q);\n", c, value) }
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.ValueSpec:
			equal(nameInC(n), n.Values[0].(*ast.BasicLit).Value)
		case *ast.TypeSpec:
			typ := structs[n.Name.Name]
			equal("sizeof("+nameInC(n)+")", typ.Size())
			for i, field := range n.Type.(*ast.StructType).Fields.List[1:] {
				equal("offsetof("+nameInC(n)+", "+nameInC(field)+")", typ.Field(i+1).Offset)
			}
		}
		return true
	})
	compile(t, source.String())
}

func TestSymbolsMatchHeaders(t *testing.T) {
	// The header renames these to versions that CUDA 12.0 lacks, and still declares ours for the driver's own build.
	older := []string{"cuEventElapsedTime"}
	var current, superseded strings.Builder
	for i, p := range slices.Concat(driverProcs, blasProcs) {
		call := fmt.Sprintf("int call%d = sizeof(%s(%s));\n", i, p.symbol, strings.Join(slices.Repeat([]string{"0"}, p.arity), ", "))
		if slices.Contains(older, p.symbol) {
			superseded.WriteString(call)
			continue
		}
		// The plain name must stand for the very version that we ask for.
		plain, _, _ := strings.Cut(p.symbol, "_v")
		fmt.Fprintf(&current, "_Static_assert(&%s == &%s, %[1]q);\n#ifdef %[1]s\n#error %[1]s is renamed\n#endif\n%[3]s", p.symbol, plain, call)
	}
	compile(t, current.String())
	compile(t, superseded.String(), "-D__CUDA_API_VERSION_INTERNAL")
}
