package cuda

import (
	"strings"
	"testing"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/test/kerneltest"
	"github.com/weft-ml/weft/ptx"
)

func TestLoadRunsAProgram(t *testing.T) {
	onBoth(t, 2<<20, func(t *testing.T, d *device) {
		c := kerneltest.Scan(backend.F32, 3, 50, false)
		program := must(ptx.Generate(c.Kernel, d.target))(t)[0]
		check(t, kerneltest.Compare(compileWith{d, func(k backend.Kernel) (backend.Executable, error) { return d.Load(k, program) }}, c))
	})
}

func TestLoadRefusesWhatTheDriverWouldTrust(t *testing.T) {
	d, kernel := newFake(t).open(), kerneltest.Scan(backend.F32, 3, 50, false).Kernel
	const source = `.visible .entry other() { ret; } // .entry gone()
		.visible .entry scan(.param .u64 .ptr .align 16 to, /* .param .u32 old, */ .param .align 4 .b8 size[4]) { ret; }`
	for want, spoil := range map[string]func(*ptx.Launch){
		"":                         func(*ptx.Launch) {},
		"no entry of that name":    func(l *ptx.Launch) { l.Entry = "gone" },
		"must have one entry":      func(l *ptx.Launch) { l.Source = strings.Replace(source, "ret;", "griddepcontrol.wait;", 1) },
		"a grid of [4 0 0]":        func(l *ptx.Launch) { l.Grid = [3]int{4} },
		"bytes of shared memory":   func(l *ptx.Launch) { l.Shared = 1 << 20 },
		"in span 2 of 2":           func(l *ptx.Launch) { l.Params[0].Span = 2 },
		"parameter 1 is a map":     func(l *ptx.Launch) { l.Params[1].Map = &ptx.TensorMap{} },
		"parameter 0 has 4 bytes":  func(l *ptx.Launch) { l.Params[0].Size = 4 },
		"parameter 1 has 0 bytes":  func(l *ptx.Launch) { l.Params[1].Size = 0 },
		"and the launch has [8]":   func(l *ptx.Launch) { l.Params = l.Params[:1] },
		"and the launch has [8 8]": func(l *ptx.Launch) { l.Params[1].Size = 8 },
	} {
		l := ptx.Launch{
			Source: source, Entry: "scan", Grid: [3]int{1, 1, 1}, Block: [3]int{32, 1, 1},
			Params: []ptx.Param{{Size: 8, Address: true, Span: 1}, {Size: 4}},
		}
		spoil(&l)
		if _, err := d.Load(kernel, ptx.Program{Launches: []ptx.Launch{l}}); want == "" {
			check(t, err)
		} else {
			wantError(t, err, want)
		}
	}
	_, err := d.Load(kernel, ptx.Program{Name: "empty"})
	wantError(t, err, `"empty": it has 0 launches`)
}
