package cuda

import (
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/internal/test/kerneltest"
)

func TestTuningIsOnceForAClassAndHarmsNothing(t *testing.T) {
	f := newFake(t)
	d := f.open()
	residual := func(k int) kerneltest.Case {
		head := kerneltest.MatMul(backend.F32, "nn", 1, 3, 4, k)
		return kerneltest.Case{Kernel: kerneltest.Fuse(head, false, kerneltest.BiasResidual), InPlace: map[int]int{6: 5}}
	}
	check(t, kerneltest.Compare(d, residual(33)))
	if f.count("cuEventElapsedTime") != 0 || f.count("cublasLtCreate") != 0 {
		t.Error("a kernel that ran once was tuned")
	}
	check(t, kerneltest.Compare(tuning(d), residual(33)))
	timings, loads := f.count("cuEventElapsedTime"), f.count("cuModuleLoadData")
	if timings == 0 {
		t.Fatal("nothing was timed")
	}
	check(t, kerneltest.Compare(tuning(d), residual(35)))
	if f.count("cuEventElapsedTime") != timings || f.count("cuModuleLoadData") != loads {
		t.Error("a neighbouring size was timed or compiled anew")
	}
}

func TestOptionsKeepTheLibraryOut(t *testing.T) {
	for name, option := range map[string]Option{"Deterministic": Deterministic(), "DriverOnly": DriverOnly(), "environment": func(*config) {}} {
		t.Run(name, func(t *testing.T) {
			if name == "environment" {
				t.Setenv("WEFT_CUDA_DRIVER_ONLY", "1")
			}
			f := newFake(t)
			check(t, kerneltest.Compare(tuning(f.open(option)), kerneltest.MatMulCase(backend.F32, "nn", 1, 9, 10, 11)))
			if f.count("cublasLtCreate") != 0 {
				t.Error("cuBLASLt was loaded")
			}
			if name == "Deterministic" && f.count("cuEventElapsedTime") != 0 {
				t.Error("kernels were timed")
			}
		})
	}
}

func TestCompileLoadsNothing(t *testing.T) {
	f := newFake(t)
	must(f.open().Compile(kerneltest.MatMul(backend.F32, "nn", 1, 9, 10, 11)))(t)
	if n := f.count("cuModuleLoadData") + f.count("cublasLtCreate"); n != 0 {
		t.Errorf("%d modules or libraries were loaded", n)
	}
}

func TestIdleModulesAreBounded(t *testing.T) {
	f := newFake(t)
	d := f.open()
	for i := range maxIdleModules + 20 {
		b := kerneltest.NewLoop(1)
		v := b.Load(backend.I32)
		for bit := range 9 { // a different source each time
			v = b.Op([]backend.Op{backend.Neg, backend.Not}[i>>bit&1], v)
		}
		b.Store(v)
		check(t, kerneltest.Compare(d, kerneltest.Case{Kernel: b.Loop}))
	}
	loads := f.count("cuModuleLoadData")
	if kept := loads - f.count("cuModuleUnload"); loads <= maxIdleModules || kept > maxIdleModules {
		t.Errorf("%d of %d modules are kept", kept, loads)
	}
}

// The fake follows cuBLASLt's manual, so this checks how problems are put to it.
func TestProblemsForTheLibrary(t *testing.T) {
	f := newFake(t)
	f.size = 4 << 20
	d := f.open()
	forms := map[string]int{}
	for _, c := range append(kerneltest.MatMulCases(), kerneltest.FusedCases()...) {
		plan, arrays := d.vendor.plan(c.Kernel), spec.Arrays(c.Kernel)
		if plan == nil || arrays[0].Len()*arrays[1].Shape[2] > 1<<16 {
			continue
		}
		for _, form := range plan.forms {
			forms[form.name]++
			only := &vendorPlan{forms: []vendorForm{form}, workspace: 256, scratch: 256}
			b := compileWith{d, func(k backend.Kernel) (backend.Executable, error) {
				e, err := d.newExecutable(k, nil, only)
				e.class = class(len(forms)<<20 + forms[form.name])
				return e, err
			}}
			if err := kerneltest.Compare(b, c); err != nil {
				t.Errorf("%s, %s: %v", c.Name, form.name, err)
			}
		}
	}
	if forms["plain"] < 50 || forms["whole"] < 10 {
		t.Errorf("the forms tried were %v", forms)
	}
}
