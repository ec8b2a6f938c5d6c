package ptxsim_test

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx"
)

// TestFindsFaults breaks a generated kernel in one way at a time.
func TestFindsFaults(t *testing.T) {
	target := ptx.Target{Capability: 90, Multiprocessors: 4, SharedBytes: 48 << 10, MaxCluster: 8, CUDA: 12010}
	c := kerneltest.Softmax(backend.F32, 2, 1000)
	for _, fault := range []struct{ old, new, want string }{
		{"bar.sync 0;", "", "a race"},
		{"setp.lt.u32", "setp.le.u32", "16 bytes at 8000, of 8000"},
		{"ld.global.v4.f32", "ld.global.v4.f64", "misaligned"},
		{"\tshfl.sync", "\tsetp.eq.u32 %p99, %laneid, 0;\n\t@%p99 shfl.sync", "take part"},
		{"bar.sync 0;", "bar.sync 0, 1024;", "deadlock"},
		{"ex2.approx", "ex3.approx", "unknown instruction"},
		{"ex2.approx", "lg2.approx", "elements are wrong"},
	} {
		programs, err := ptx.Generate(c.Kernel, target)
		if err != nil {
			t.Fatal(err)
		}
		l := &programs[0].Launches[0]
		l.Source = strings.ReplaceAll(l.Source, fault.old, fault.new)
		err = kerneltest.Compare(ptxsim.WithProgram(target, programs[0]), c)
		if err == nil || !strings.Contains(err.Error(), fault.want) {
			t.Errorf("with %q for %q: got %v, want %q", fault.new, fault.old, err, fault.want)
		}
	}
}
