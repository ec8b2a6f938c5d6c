package cpu_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
	kt "github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
)

// The test gives up executable memory as systemd's MemoryDenyWriteExecute does. That cannot be undone, so it runs in a process of its own.
func TestSameBitsWithoutExecutableMemory(t *testing.T) {
	const inChild = "WEFT_TEST_REFUSES_EXECUTION"
	set := cpu.InstructionSets()[0]
	if simd.New(set).Chains == nil {
		t.Skip("no chains are compiled here")
	}
	if _, err := unix.PrctlRetInt(unix.PR_GET_MDWE, 0, 0, 0, 0); err != nil {
		t.Skip("needs Linux 6.3: ", err)
	}
	if os.Getenv(inChild) == "" {
		child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		if out, err := child.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS")) {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}

	open := func() backend.Backend { return cpu.New(cpu.InstructionSet(set)) }
	results := func(d backend.Backend) (all []byte) {
		for _, c := range []kt.Case{
			kt.Chain(f32, 37, 301), kt.GELU(backend.BF16, 5, 77), kt.AdamW(f32, 5003), kt.Softmax(f32, 33, 65), kt.LayerNorm(f32, 19, 130, true),
			kt.LayerNormGrad(f32, 19, 130), {Name: "epilogue", Kernel: kt.Fuse(kt.MatMul(f32, "nt", 1, 50, 70, 33), true, kt.BiasGELU)},
		} {
			f, err := kt.NewFixture(c)
			testenv.Must(t, err)
			result, err := f.Result(d)
			testenv.Must(t, err)
			all = append(all, result...)
		}
		return all
	}
	want, early := results(open()), open()
	testenv.Must(t, unix.Prctl(unix.PR_SET_MDWE, unix.PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))
	if simd.New(set).Chains != nil {
		t.Fatal("memory can still be made executable")
	}
	if !bytes.Equal(results(early), want) {
		t.Error("a device that was opened before the refusal gives other bits")
	}
	if !bytes.Equal(results(open()), want) {
		t.Error("a device that was opened after the refusal gives other bits")
	}
}
