//go:build linux && (amd64 || arm64) && !weft_cpu

package mpi

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func cc(t *testing.T, source string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command("cc", append(args, "-Werror=implicit-function-declaration", "-x", "c", "-")...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestConstantsAndFunctionsMatchTheHeader(t *testing.T) {
	headers, _ := filepath.Glob("/usr/include/*/mpich/mpi.h")
	if len(headers) == 0 {
		t.Skip("install libmpich-dev")
	}
	abi, err := os.ReadFile("abi.go")
	testenv.Must(t, err)
	source := fmt.Sprintf("#include %q\nint mpich = sizeof(&%s);\n", headers[0], mpichSymbol)
	constants := regexp.MustCompile(`= (\w+) +// (.+)`).FindAllStringSubmatch(string(abi), -1)
	if len(constants) != len(regexp.MustCompile(`= \d`).FindAll(abi, -1)) {
		t.Error("a constant has no name in C")
	}
	for _, c := range constants {
		source += fmt.Sprintf("_Static_assert((unsigned long)(%s) == %s, %[1]q);\n", c[2], c[1])
	}
	for symbol, arity := range arities {
		source += fmt.Sprintf("int call%s = sizeof(%[1]s(%s));\n", symbol, strings.Join(slices.Repeat([]string{"0"}, arity), ", "))
	}
	cc(t, source+"_Static_assert(sizeof(MPI_Comm) + sizeof(MPI_Datatype) + sizeof(MPI_Op) == 12, \"handles\");\n", "-fsyntax-only", "-I", filepath.Dir(headers[0]))
}

func TestTheWrongLibraryIsNamed(t *testing.T) {
	source := "#include <string.h>\nint MPI_Get_library_version(char* s, int* n) { strcpy(s, \"Other MPI v5\\nbuilt today\"); return 0; }\n"
	partial, other := filepath.Join(t.TempDir(), "partial.so"), filepath.Join(t.TempDir(), "other.so")
	cc(t, source, "-shared", "-fPIC", "-o", partial)
	for symbol := range arities {
		if !strings.Contains(source, symbol) {
			source += "int " + symbol + "(void) { return 1; }\n"
		}
	}
	cc(t, source, "-shared", "-fPIC", "-o", other)
	for name, want := range map[string]string{
		"libnone.so": "install MPICH, or name one of its ABI in WEFT_MPI_LIBRARY:\nlibnone.so",
		partial:      "partial.so is not a library of MPI 3: it lacks MPI_Comm_rank",
		other:        `other.so is "Other MPI v5", which does not have MPICH's ABI`,
	} {
		t.Setenv("WEFT_MPI_LIBRARY", name)
		_, err := Start(0, 2, time.Second)
		testenv.WantError(t, err, want)
	}
}

func TestMeet(t *testing.T) {
	rank, err := strconv.Atoi(os.Getenv("PMI_RANK"))
	if err != nil {
		if out, err := testenv.MPIExec(t, 2, "-test.run=^TestMeet$").CombinedOutput(); err != nil || strings.Count(string(out), "PASS") != 2 {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	w, err := Start(rank, 2, time.Minute)
	testenv.Must(t, err)
	id := []byte(fmt.Sprint("rank ", rank))
	together, leave, err := w.Meet(id)
	testenv.Must(t, err)
	defer leave()
	if string(id) != "rank 0" {
		t.Errorf("the name is %q", id)
	}
	if rank == 0 {
		<-together.Done()
		testenv.WantError(t, context.Cause(together), "rank 1 has ended")
	}
}
