//go:build linux && (amd64 || arm64)

package cu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestNCCLMatchesItsHeader(t *testing.T) {
	headers := below([]string{os.Getenv("NCCL_HOME"), os.Getenv("CUDA_HOME"), "/usr"}, "include/nccl.h")
	if len(headers) == 0 {
		t.Skip("needs nccl.h under NCCL_HOME")
	}
	abi, err := os.ReadFile("nccl_abi.go")
	testenv.Must(t, err)
	source := fmt.Sprintf("#include %q\n", headers[0])
	config := reflect.TypeFor[commConfig]()
	for i, name := range []string{"size", "magic", "version", "blocking", "cgaClusterSize"} {
		source += fmt.Sprintf("_Static_assert(offsetof(ncclConfig_t, %s) == %d, %[1]q);\n", name, config.Field(i+1).Offset)
	}
	constants := regexp.MustCompile(`= (-?\w+) +// (.+)`).FindAllStringSubmatch(string(abi), -1)
	if len(constants) != strings.Count(string(abi), " = ") {
		t.Error("a constant has no name in C")
	}
	for _, c := range constants {
		source += fmt.Sprintf("_Static_assert(%s == %s, %[1]q);\n", c[2], c[1])
	}
	for i, p := range slices.DeleteFunc(slices.Clone(ncclProcs), func(p *proc) bool { return p == commInitRank }) {
		source += fmt.Sprintf("int call%d = sizeof(%s(%s));\n", i, p.symbol, strings.Join(slices.Repeat([]string{"0"}, p.arity), ", "))
	}
	compile(t, source+"ncclResult_t ncclCommInitRankConfig(ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*);\n")
}

func TestTheIDArrivesByValue(t *testing.T) {
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip(err)
	}
	source := testenv.File(t, "stub.c", `
		typedef struct { char internal[128]; } ncclUniqueId;
		typedef struct { unsigned long size; unsigned magic, version; int blocking; } ncclConfig_t;
		int ncclCommInitRankConfig(long* comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t* c) {
			*comm = 1000 * ranks + 100 * rank + (c->size != sizeof *c || c->magic != 0xcafebeef || c->version != 21400 || c->blocking);
			for (int i = 0; i < 128; i++) *comm += id.internal[i] != 127 - i;
			return 7;
		}`)
	path := filepath.Join(t.TempDir(), "stub.so")
	if out, err := exec.Command("cc", "-shared", "-fPIC", "-o", path, source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	lib, err := open(path)
	testenv.Must(t, err)
	n := NCCL{make(table, len(ncclProcs))}
	n.table[commInitRank.index] = lib(commInitRank.symbol)
	var id ID
	for i := range id {
		id[i] = byte(127 - i)
	}
	c := n.NewComm()
	if err := c.Join(id, 3, 5); err != nil || c.handle != 5300 {
		t.Errorf("got %+v and %v, want the handle 5300", c, err)
	}
}
