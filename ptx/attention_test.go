package ptx_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/internal/test/ptxsim"
	"github.com/weft-ml/weft/ptx"
)

// checkPrograms interprets every program that wanted accepts for each case.
func checkPrograms(t *testing.T, target ptx.Target, cases []kerneltest.Case, wanted func(ptx.Program) bool) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			programs, err := ptx.Generate(c.Kernel, target)
			if err != nil {
				t.Fatal(err)
			}
			fixture, err := kerneltest.NewFixture(c)
			if err != nil {
				t.Fatal(err)
			}
			programs = slices.DeleteFunc(programs, func(p ptx.Program) bool { return !wanted(p) })
			if len(programs) == 0 {
				t.Error("no such program")
			}
			for _, p := range programs {
				if err := fixture.Compare(ptxsim.WithProgram(target, p)); err != nil {
					t.Errorf("%s: %v", p.Name, err)
				}
			}
		})
	}
}

var attentionAll = flag.Bool("attention-all", false, "interpret each case of attention on all devices, and not on half")

func TestAttention(t *testing.T) {
	// Each engine has two devices or more. With no multiprocessors to fill, these cases get the largest tiles.
	for i, device := range []struct {
		dtype                             backend.DType
		capability, multiprocessors, kibi int
	}{
		{backend.BF16, 75, 0, 64}, {backend.F32, 90, 132, 227},
		{backend.BF16, 90, 132, 227}, {backend.F16, 90, 0, 227},
		{backend.F16, 80, 108, 163}, {backend.BF16, 89, 0, 99},
		{backend.F16, 75, 40, 64},
	} {
		target := ptx.Target{Capability: device.capability, Multiprocessors: device.multiprocessors, SharedBytes: device.kibi << 10}
		t.Run(fmt.Sprintf("sm_%d×%d", device.capability, device.multiprocessors), func(t *testing.T) {
			t.Parallel()
			var cases []kerneltest.Case
			for n, c := range kerneltest.AttentionCases(device.dtype) {
				k := spec.Extend(spec.Unwrap(c.Kernel))
				if declined := k.K.Strides[3] != 1 || k.Dim > 128 && device.kibi == 64; !declined && (*attentionAll || n/2%2 == i%2) {
					cases = append(cases, c)
				}
			}
			checkPrograms(t, target, cases, func(ptx.Program) bool { return true })
		})
	}
}

func TestAttentionDeclines(t *testing.T) {
	plain := kerneltest.AttentionShape{Batch: 1, Heads: 1, KVHeads: 1, Queries: 8, Keys: 8, Dim: 8, ValueDim: 8}
	large, long := plain, plain
	large.ValueDim, long.Keys = 257, 1<<21
	gaps := kerneltest.NewAttention(backend.F32, plain, false)
	gaps.K = kerneltest.Strided(backend.F32, 64, 64, 1, 8)
	for name, k := range map[string]*backend.AttentionGrad{
		"f64":         kerneltest.NewAttention(backend.F64, plain, false),
		"large heads": kerneltest.NewAttention(backend.BF16, large, false),
		"many keys":   kerneltest.NewAttention(backend.BF16, long, false),
		"gaps":        gaps,
	} {
		for _, kernel := range []backend.Kernel{k, &k.Attention} {
			if _, err := ptx.Generate(kernel, smallHopper); !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("%s, %T: got %v, want a refusal", name, kernel, err)
			}
		}
	}
}

func TestAttentionSourceIgnoresSizes(t *testing.T) {
	source := func(dtype backend.DType, batch, heads, length int) []byte {
		shape := kerneltest.AttentionShape{Batch: batch, Heads: heads, KVHeads: heads, Queries: length, Keys: length, Dim: 64, ValueDim: 64}
		k := kerneltest.NewAttention(dtype, shape, true)
		var all []byte
		for _, kernel := range []backend.Kernel{k, &k.Attention} {
			programs, err := ptx.Generate(kernel, smallHopper)
			if err != nil {
				t.Fatal(err)
			}
			for _, l := range programs[0].Launches {
				all = append(all, l.Source...)
			}
		}
		return all
	}
	for _, dtype := range []backend.DType{backend.F32, backend.BF16} {
		if !bytes.Equal(source(dtype, 16, 12, 1024), source(dtype, 5, 7, 777)) {
			t.Errorf("%v: other sizes need other code", dtype)
		}
	}
}

func TestPagedAttention(t *testing.T) {
	target := ptx.Target{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10}
	many := func(c kerneltest.Case) bool { return spec.Extend(c.Kernel).Queries > 16 }
	for _, dtype := range []backend.DType{backend.F32, backend.BF16} {
		checkPrograms(t, target, slices.DeleteFunc(kerneltest.PagedAttentionCases(dtype), many), func(ptx.Program) bool { return true })
	}
}
