package ptx_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ptx"
)

// linearCases returns the shared cases whose operands can be read in vectors, and one for each height of tile.
func linearCases() []kerneltest.Case {
	cases := slices.DeleteFunc(kerneltest.LinearCases(), func(c kerneltest.Case) bool {
		k := c.Kernel.(*backend.Linear)
		return k.In%8 != 0 || k.X.Offset != 0
	})
	for _, rows := range []int{3, 7, 9, 17, 32, 40, 70} {
		cases = append(cases, kerneltest.LinearCase(backend.BF16, quant.Q4_1, kerneltest.LinearShape{Rows: rows, Out: 70, In: 1056}))
	}
	return cases
}

func TestLinear(t *testing.T) {
	for i, arch := range []string{"sm_90a", "sm_75", "sm_80"} {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			var cases []kerneltest.Case
			for some := range slices.Chunk(linearCases(), 1+6*i) {
				k := *some[0].Kernel.(*backend.Linear)
				k.Round, some[0].Kernel = false, &k // A GPU does not, so it is held to the closer bound.
				cases = append(cases, some[0])
			}
			var last string
			checkPrograms(t, architectures[arch], cases, func(p ptx.Program) bool { // Those that end in a GEMM differ only in that.
				defer func() { last = p.Launches[0].Source }()
				return p.Launches[0].Entry != "linear_dequantize" || p.Launches[0].Source != last
			})
		})
	}
}

func TestGEMV(t *testing.T) {
	t.Parallel()
	cases := kerneltest.GEMVCases()
	checkPrograms(t, architectures["sm_90a"], cases, func(p ptx.Program) bool { return p.Name == "gemv" })
}

func TestLinearByWarpgroups(t *testing.T) {
	t.Parallel()
	checkPrograms(t, architectures["sm_90a"], kerneltest.BatchCases(), func(p ptx.Program) bool { return strings.HasPrefix(p.Name, "wgmma") })
}

func TestLinearDeclinesUnalignedRows(t *testing.T) {
	k := kerneltest.Linear(backend.BF16, quant.Q4_0, kerneltest.LinearShape{Rows: 2, Out: 16, In: 64})
	k.X.Strides[0]++
	if _, err := ptx.Generate(k, architectures["sm_80"]); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

// A sketch leaves out most of the code, and so must note all that it depends on.
func TestLinearGetsItsOwnSource(t *testing.T) {
	for arch, cases := range map[string][]kerneltest.Case{"sm_89": linearCases(), "sm_90a": append(kerneltest.GEMVCases(), kerneltest.BatchCases()...)} {
		target := architectures[arch]
		target.Deterministic = true // It then has no choice.
		g := ptx.NewGenerator(target)
		for _, c := range cases {
			got, err := g.General(c.Kernel)
			testenv.Must(t, err)
			want, err := ptx.Generate(c.Kernel, target)
			testenv.Must(t, err)
			if !slices.EqualFunc(got.Launches, want[0].Launches, func(a, b ptx.Launch) bool { return a.Source == b.Source }) {
				t.Errorf("on %s, %s has the source of another kernel", arch, c.Name)
			}
		}
	}
}

func TestLinearHasFewSources(t *testing.T) {
	for _, experts := range []int{0, 16} {
		sources, g := map[string]bool{}, ptx.NewGenerator(architectures["sm_80"])
		for rows := 1; rows <= 250; rows += 1 + rows/20 {
			p, err := g.General(kerneltest.Linear(backend.BF16, quant.Q4_0, kerneltest.LinearShape{Rows: rows, Out: 512 + 16*rows, In: 1024, Experts: experts}))
			testenv.Must(t, err)
			sources[p.Launches[len(p.Launches)-1].Source] = true
		}
		if len(sources) > 8 {
			t.Errorf("with %d experts there are %d sources", experts, len(sources))
		}
	}
}
