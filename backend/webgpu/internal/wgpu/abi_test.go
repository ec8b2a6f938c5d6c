package wgpu

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

// cc runs the C compiler on source.
func cc(t *testing.T, source string, flags ...string) {
	t.Helper()
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command("cc", append(flags, "-x", "c", "-")...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// withHeaders runs a C program that includes the headers that are installed beside the library.
func withHeaders(t *testing.T, source string) {
	t.Helper()
	for _, path := range places() {
		include := filepath.Join(filepath.Dir(path), "..", "include")
		if _, err := os.Stat(filepath.Join(include, "webgpu.h")); err == nil {
			program := filepath.Join(t.TempDir(), "check")
			cc(t, "#include <stddef.h>\n#include <stdio.h>\n#include <wgpu.h>\n"+source, "-I", include, "-o", program)
			if out, err := exec.Command(program).CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			}
			return
		}
	}
	t.Skip("needs conda-forge's wgpu-native and webgpu-headers, and WEFT_WGPU")
}

func TestConstantsAndLayoutsMatchHeaders(t *testing.T) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "abi.go", nil, parser.ParseComments)
	testenv.Must(t, err)
	comments := map[int][]string{}
	for _, group := range file.Comments {
		comments[files.Position(group.Pos()).Line] = strings.Fields(group.Text())
	}
	namesInC := func(n ast.Node) []string { return comments[files.Position(n.Pos()).Line] }
	types := map[string]reflect.Type{}
	for _, v := range []any{
		stringView{}, goString{}, chain{}, instanceDescriptor{}, instanceExtras{}, adapterInfo{}, Limits{}, callbackInfo{},
		deviceDescriptor{}, bufferDescriptor{}, layoutEntry{}, groupLayoutDescriptor{}, pipelineLayoutDescriptor{},
		groupEntry{}, groupDescriptor{}, shaderSource{}, shaderDescriptor{}, pipelineDescriptor{},
	} {
		types[reflect.TypeOf(v).Name()] = reflect.TypeOf(v)
	}

	// Flags are variables in C, so the program has to run to compare them.
	var source strings.Builder
	equal := func(c string, value any) {
		fmt.Fprintf(&source, "if (%s != %v) { fprintf(stderr, \"%[1]s is not %[2]v\\n\"); wrong = 1; }\n", c, value)
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.ValueSpec:
			equal(namesInC(n)[0], n.Values[0].(*ast.BasicLit).Value)
		case *ast.TypeSpec:
			for _, c := range namesInC(n) {
				equal("sizeof("+c+")", types[n.Name.Name].Size())
				for _, fields := range n.Type.(*ast.StructType).Fields.List {
					for i, name := range fields.Names {
						if field, _ := types[n.Name.Name].FieldByName(name.Name); name.Name != "_" {
							equal("offsetof("+c+", "+namesInC(fields)[i]+")", field.Offset)
						}
					}
				}
			}
		}
		return true
	})
	withHeaders(t, "int main(void) {\nint wrong = 0;\n"+source.String()+"return wrong;\n}\n")
}
