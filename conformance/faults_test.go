package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
)

const f32, i64, boolean = backend.F32, backend.I64, backend.Bool

func innermost(l *backend.Loop) *backend.Axis {
	if len(l.Axes) == 0 {
		return &backend.Axis{Size: 1}
	}
	return &l.Axes[len(l.Axes)-1]
}

var flushing = around(func(_ *backend.Loop, v []view, run func()) {
	run()
	if out := v[len(v)-1]; out.Written && out.DType == f32 {
		x := out.floats()
		out.set(func(i int) float64 {
			if math.Abs(x[i]) < 0x1p-126 {
				return math.Copysign(0, x[i])
			}
			return x[i]
		})
	}
})

type admitsFlushing struct{ backend.Backend }

func (a admitsFlushing) Info() backend.Info {
	info := a.Backend.Info()
	info.FlushesDenormals = true
	return info
}

// misreading changes, where rows may be rounded, one byte of a quantised weight: the first of a field of its first block.
func misreading(field func(backend.Format) backend.Field, change func(byte) byte) Opener {
	return around(func(k *backend.Linear, v []view, run func()) {
		if k.Round {
			at := 4 * (k.W.Offset + field(k.Format).Word*backend.Band)
			right := v[1].bytes()[at]
			v[1].write(at, []byte{change(right)})
			defer v[1].write(at, []byte{right})
		}
		run()
	})
}

// blindAtFirst leaves DQ zero for the first 31 of 300 or more causal queries of one type.
func blindAtFirst(t backend.DType) Opener {
	return around(func(k *backend.AttentionGrad, v []view, run func()) {
		if run(); k.Causal && k.Queries >= 300 && k.Q.DType == t {
			dq := v[len(v)-3].floats()
			v[len(v)-3].set(func(i int) float64 {
				if i/k.Dim%k.Queries < 31 {
					return 0
				}
				return dq[i]
			})
		}
	})
}

// baked has a loop keep something of the first one that had the same operations, if that was no larger, so that
// it stays within its arrays.
func baked(keep func(l, first *backend.Loop)) Opener {
	return func() (backend.Backend, error) {
		var firsts sync.Map
		return altered(func(l *backend.Loop) {
			key := fmt.Sprint(len(l.Axes), len(l.Args))
			for _, in := range l.Body {
				key += fmt.Sprint(in.Op, in.Type, in.Args, in.Index)
			}
			for _, o := range l.Args {
				for axis, stride := range o.Strides {
					key += fmt.Sprint(l.Axes[axis].Reduced, cmp.Compare(stride, 0))
				}
			}
			own := *l
			own.Args = slices.Clone(l.Args)
			v, _ := firsts.LoadOrStore(key, &own)
			first := v.(*backend.Loop)
			for i, o := range first.Args {
				for axis, stride := range o.Strides {
					if first.Axes[axis].Size > l.Axes[axis].Size || stride < 0 || stride > l.Args[i].Strides[axis] {
						return
					}
				}
			}
			keep(l, first)
		})()
	}
}

// faults are the mistakes that backends make, most of them on one path only. The hint is part of the
// names of the properties to try first; it saves time and nothing else.
var faults = []struct {
	name, hint string
	open       Opener
}{
	{"a loop's sizes baked in", "sizes", baked(func(l, first *backend.Loop) { l.Axes = first.Axes })},
	{"a loop's strides baked in", "sizes", baked(func(l, first *backend.Loop) {
		for i := range l.Args {
			l.Args[i].Strides = first.Args[i].Strides
		}
	})},
	{"an offset baked in", "sizes", baked(func(l, first *backend.Loop) {
		for i := range l.Args {
			l.Args[i].Offset = min(l.Args[i].Offset, first.Args[i].Offset)
		}
	})},
	{"a mean's count baked in", "sizes", baked(func(l, first *backend.Loop) { l.Body = first.Body })},
	{"a dropped tail", "agreement", altered(func(l *backend.Loop) {
		if a := innermost(l); a.Size > 64 && !a.Reduced {
			a.Size -= a.Size % 16
		}
	})},
	{"a split reduction that loses its last block", "scale/Sum", altered(func(l *backend.Loop) {
		perRow := func(o backend.Operand) bool { return o.Strides[len(o.Strides)-1] == 0 }
		if a := innermost(l); a.Size > 4096 && a.Reduced && perRow(l.Args[len(l.Args)-1]) {
			a.Size -= a.Size % 1024
		}
	})},
	{"an ignored stride", "views", altered(func(l *backend.Loop) {
		if o := &l.Args[0]; innermost(l).Size >= 8 && o.Strides[len(o.Strides)-1] == 3 {
			o.Strides = with(o.Strides, len(o.Strides)-1, 1)
		}
	})},
	{"an offset rounded down to a vector", "views/MatMul", altered(func(k *backend.MatMul) {
		if slices.Min(k.B.Strides) >= 0 {
			k.B.Offset &^= 3
		}
	})},
	{"a dropped edge of a product's tiles", "scale", altered(func(k *backend.MatMul) {
		if k.M > 64 && k.N > 64 {
			k.N -= k.N % 8
		}
	})},
	{"a half-precision accumulator", "agreement/MatMul", product(backend.BF16, func(sum, a, b float64) float64 {
		return rounded(backend.BF16, sum+a*b)
	})},
	{"TF32 that nobody asked for", "agreement/MatMul", product(f32, func(sum, a, b float64) float64 {
		return sum + rounded(backend.F16, a)*rounded(backend.F16, b)
	})},
	{"a product that skips zeros, even beside a NaN", "special/MatMul", product(f32, func(sum, a, b float64) float64 {
		if a == 0 {
			return sum
		}
		return sum + a*b
	})},
	{"a product that adds zero times its output", "MatMul", around(func(k *backend.MatMul, v []view, run func()) {
		old := v[2].floats()
		if run(); k.C.DType == f32 {
			c := v[2].floats()
			v[2].set(func(i int) float64 { return c[i] + 0*old[i] })
		}
	})},
	{"one running total for a long sum", "accuracy", around(func(l *backend.Loop, v []view, run func()) {
		if run(); len(l.Axes) == 1 && len(l.Body) == 3 && l.Body[1].Op == backend.ReduceSum && l.Body[1].Type == f32 {
			total := float32(0)
			for _, x := range v[0].floats() {
				total += float32(x)
			}
			v[1].set(func(int) float64 { return float64(total) })
		}
	})},
	{"a write past the end", "agreement", around(func(l *backend.Loop, v []view, run func()) {
		if run(); innermost(l).Size%8 == 7 {
			out := v[len(v)-1]
			out.write(out.Bytes(), []byte{0x5a})
		}
	})},
	{"an input used as scratch", "Conv", around(func(k *backend.Conv, v []view, run func()) {
		if run(); k.Result == backend.ConvW {
			v[2].set(func(int) float64 { return 0 })
		}
	})},
	{"a stale scalar", "replay", planted(func(b backend.Backend, k backend.Kernel) (backend.Executable, error) {
		e, err := b.Compile(k)
		single := slices.IndexFunc(k.Operands(), func(o backend.Operand) bool {
			return len(o.Strides) > 1 && o.Extent == 0 && slices.Min(o.Strides) == 0 && slices.Max(o.Strides) == 0
		})
		if l, ok := k.(*backend.Loop); err != nil || !ok || single < 0 || slices.ContainsFunc(l.Axes, func(a backend.Axis) bool { return a.Reduced }) {
			return e, err
		}
		var first backend.Buffer
		return wrapped{e, func(args []backend.Span) error {
			span := args[single]
			if first == nil {
				data := make([]byte, span.Size)
				first, _ = b.Alloc(span.Size + backend.Align)
				if err := errors.Join(span.Buffer.Read(span.Offset, data), first.Write(0, data)); err != nil {
					return err
				}
			}
			return e.Run(slices.Replace(slices.Clone(args), single, single+1, backend.Span{Buffer: first, Size: span.Size}))
		}}, nil
	})},
	{"a replay that keeps its first addresses", "replay", recorded(func() func([]backend.Span) []backend.Span {
		var first []backend.Span
		return func(bindings []backend.Span) []backend.Span {
			if first == nil {
				first = slices.Clone(bindings)
			}
			return first
		}
	})},
	{"a replay that gives a repeated kernel its first arguments", "scans", func() (backend.Backend, error) {
		return forgetful{cpu.New(cpu.Threads(1))}, nil
	}},
	{"a cache of kernels that ignores offsets", "graphs", func() (backend.Backend, error) {
		seen := map[string]backend.Kernel{}
		return planted(func(b backend.Backend, k backend.Kernel) (backend.Executable, error) {
			if l, ok := k.(*backend.Loop); ok {
				key := fmt.Sprint(l.Axes, l.Body)
				for _, o := range l.Args {
					key += fmt.Sprint(o.Strides, o.Extent, o.IndexStride)
				}
				if seen[key] == nil {
					seen[key] = k
				}
				k = seen[key]
			}
			return b.Compile(k)
		})()
	}},
	{"a maximum that ignores NaN", "special", rewritten(backend.Max, f32, func(emit emitter, _ func(float64) int, x []int) int {
		return emit(backend.Select, f32, emit(backend.Lt, boolean, x[1], x[0]), x[0], x[1])
	})},
	{"a maximum that starts from zero", "Max", rewritten(backend.ReduceMax, f32, func(emit emitter, constant func(float64) int, x []int) int {
		return emit(backend.Max, f32, emit(backend.ReduceMax, f32, x[0]), constant(0))
	})},
	{"a negation that loses -0", "Neg", rewritten(backend.Neg, f32, func(emit emitter, constant func(float64) int, x []int) int {
		return emit(backend.Sub, f32, constant(0), x[0])
	})},
	{"halves rounded up", "Round", rewritten(backend.Round, f32, func(emit emitter, constant func(float64) int, x []int) int {
		return emit(backend.Floor, f32, emit(backend.Add, f32, x[0], constant(0.5)))
	})},
	{"an exponential that is off by 32 ULPs", "Exp", rewritten(backend.Exp, f32, func(emit emitter, constant func(float64) int, x []int) int {
		return emit(backend.Mul, f32, emit(backend.Exp, f32, x[0]), constant(1+0x1p-18))
	})},
	{"log1p as log(1+x)", "Log1p", rewritten(backend.Log1p, f32, func(emit emitter, constant func(float64) int, x []int) int {
		return emit(backend.Log, f32, emit(backend.Add, f32, x[0], constant(1)))
	})},
	{"division by a reciprocal", "Div", rewritten(backend.Div, f32, func(emit emitter, constant func(float64) int, x []int) int {
		return emit(backend.Mul, f32, x[0], emit(backend.Div, f32, constant(1), x[1]))
	})},
	{"an F64 function computed in F32", "Tanh", rewritten(backend.Tanh, backend.F64, func(emit emitter, _ func(float64) int, x []int) int {
		return emit(backend.Cast, backend.F64, emit(backend.Tanh, f32, emit(backend.Cast, f32, x[0])))
	})},
	{"I64 products in 32 bits", "Mul", rewritten(backend.Mul, i64, func(emit emitter, _ func(float64) int, x []int) int {
		return emit(backend.Cast, i64, emit(backend.Cast, backend.I32, emit(backend.Mul, i64, x...)))
	})},
	{"BF16 by truncation", "casts", around(func(l *backend.Loop, v []view, run func()) {
		if run(); len(l.Body) == 3 && v[0].DType == f32 && v[len(v)-1].DType == backend.BF16 {
			x := v[0].floats()
			v[1].set(func(i int) float64 { return math.Float64frombits(math.Float64bits(x[i]) &^ (1<<45 - 1)) })
		}
	})},
	{"denormals flushed to zero", "special", flushing},
	{"copies that flush denormals, where only arithmetic may", "special", func() (backend.Backend, error) {
		b, err := flushing()
		return admitsFlushing{b}, err
	}},
	{"repeated indices that overwrite", "Add", altered(func(k *backend.Scatter) { k.Add = k.Scale.Present() })},
	{"a scatter that checks no upper bound", "indices", around(func(k *backend.Scatter, v []view, run func()) {
		if run(); slices.Contains(v[0].floats(), float64(k.Dst.Extent)) {
			dst := v[len(v)-1]
			dst.write(dst.Bytes(), []byte{0x5a})
		}
	})},
	{"a sort that is not stable", "Sort", around(func(k *backend.Sort, v []view, run func()) {
		run()
		keys, order := v[0].floats(), v[1].floats()
		if k.N > 16 && keys[int(order[0])] == keys[int(order[1])] {
			order[0], order[1] = order[1], order[0]
			v[1].set(func(i int) float64 { return order[i] })
		}
	})},
	{"a scan that drops the carry between blocks", "CumSum", around(func(k *backend.Scan, v []view, run func()) {
		if run(); k.N > 1024 {
			sums := v[1].floats()
			v[1].set(func(i int) float64 {
				if i%k.N >= 1024 {
					return sums[i] - sums[i-i%k.N+1023]
				}
				return sums[i]
			})
		}
	})},
	{"no causal mask with a cache of keys", "scale/Attention", altered(func(k *backend.Attention) {
		k.Causal = k.Causal && k.Queries >= k.Keys
	})},
	{"no soft cap", "scale/AttentionOptions", altered(func(k *backend.ExtendedAttention) { k.SoftCap = 0 })},
	{"a gradient without the soft cap", "scale/AttentionOptions", altered(func(k *backend.ExtendedAttentionGrad) { k.SoftCap = 0 })},
	{"the first query's range of keys for all", "scale/AttentionOptions", altered(func(k *backend.ExtendedAttention) {
		if k.Ranges.Present() {
			k.Ranges.Strides = []int{k.Ranges.Strides[0], 0, k.Ranges.Strides[2]}
		}
	})},
	{"a gradient with half the dropout", "scale/AttentionOptions", altered(func(k *backend.ExtendedAttentionGrad) { k.Dropout /= 2 })},
	{"a gradient by a bias that leaves out the first key", "scale/AttentionOptions", around(func(k *backend.ExtendedAttentionGrad, v []view, run func()) {
		if run(); k.DMask.Present() {
			dMask := v[len(v)-1].floats()
			v[len(v)-1].set(func(i int) float64 { return dMask[i] * float64(min(i%k.Keys, 1)) })
		}
	})},
	{"one page table for all batches", "scale/AttentionOptions", planted(func(b backend.Backend, k backend.Kernel) (backend.Executable, error) {
		paged, ok := k.(*backend.ExtendedAttention)
		if !ok || !paged.Pages.Present() {
			return b.Compile(k)
		}
		changed := *paged
		changed.Pages.Strides = []int{0, paged.Pages.Strides[1]}
		return cpu.Reference().Compile(&changed)
	})},
	{"an attention gradient with 5% too little scale", "scale/Attention", altered(func(k *backend.AttentionGrad) {
		if k.Q.DType == backend.BF16 {
			k.Scale *= 0.95
		}
	})},
	{"no gradient for the first causal queries of many", "scale/Attention", blindAtFirst(backend.F32)},
	{"the same, only in BF16", "scale/Attention", blindAtFirst(backend.BF16)},
	{"an attention gradient that trusts a large LogSum", "numbers", around(func(k *backend.AttentionGrad, v []view, run func()) {
		run()
		if logSum := v[len(k.Attention.Operands())-1].floats()[0]; logSum > 1<<24 {
			dv := v[len(v)-1].floats()
			v[len(v)-1].set(func(i int) float64 { return dv[i] * float64(k.Keys) })
		}
	})},
	{"sums in F32 that have been rounded to halves", "numbers", around(func(k *backend.Mixed, v []view, run func()) {
		if run(); k.Operands()[len(v)-1].DType == f32 && len(v) == 3 {
			sums := v[2].floats()
			v[2].set(func(i int) float64 { return rounded(v[0].DType, sums[i]) })
		}
	})},
	{"a weight gradient that ignores the last image", "Conv", altered(func(k *backend.Conv) {
		if k.Result == backend.ConvW && k.Batch > 2 {
			k.Batch--
		}
	})},
	{"a scale that is off in its last bit", "packed", misreading(backend.Format.Floats, func(b byte) byte { return b ^ 1 })},
	{"two swapped nibbles", "packed", misreading(backend.Format.Codes, func(b byte) byte { return b<<4 | b>>4 })},
	{"rounding rows without leave", "packed", altered(func(k *backend.Linear) { k.Round = k.Format.Quantized() })},
	{"a last expert that is never chosen", "ExpertLinear", altered(func(k *backend.Linear) { k.Experts = max(k.Experts-1, 1) })},
	{"an epilogue that never keeps the product", "graphs", altered(func(k *backend.Fused) { k.Keep = false })},
	{"declining everything", "graphs", planted(func(backend.Backend, backend.Kernel) (backend.Executable, error) {
		return nil, errors.ErrUnsupported
	})},
}

// firstFailure runs the default suite, starting with the properties that have hint in their names,
// until one fails. It leaves out the single kernels, so that the operations have to do the catching.
func firstFailure(t *testing.T, open Opener, hint string, options ...Option) Result {
	c, all, err := configure(options)
	if err != nil {
		t.Fatal(err)
	}
	b, err := newBench(open, c)
	if err != nil {
		t.Fatal(err)
	}
	defer b.close()
	for _, hinted := range []bool{true, false} {
		for _, p := range all {
			if strings.Contains(p.name, hint) == hinted && !strings.HasPrefix(p.name, "kernels/") {
				if r := b.test(p); r.Err != nil {
					return r
				}
			}
		}
	}
	return Result{}
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			r := firstFailure(t, f.open, f.hint, ShrinkTime(0))
			if r.Err == nil {
				t.Fatal("the whole suite passes")
			}
			message, _, _ := strings.Cut(r.Err.Error(), "\n")
			if strings.Contains(message, "panic") || strings.Contains(r.Err.Error(), "reference backend fails") {
				t.Fatalf("%s fails for another reason: %v", r.Name, r.Err)
			}
			t.Logf("%s, case %d: %s", r.Name, r.Cases, message)
		})
	}
}

// A narrow backend takes few operands in a loop and no offsets elsewhere, and has no epilogues.
type narrow struct {
	backend.Backend
	operands int
}

func (n narrow) Info() backend.Info {
	info := n.Backend.Info()
	info.MaxOperands = n.operands
	return info
}

func (n narrow) Compile(k backend.Kernel) (backend.Executable, error) {
	_, fused := k.(*backend.Fused)
	offset := slices.ContainsFunc(k.Operands(), func(o backend.Operand) bool { return o.Offset != 0 })
	if l, ok := k.(*backend.Loop); fused || !ok && offset || ok && len(l.Args) > n.operands {
		return nil, errors.ErrUnsupported
	}
	return n.Backend.Compile(k)
}

// The wrappers that plant the faults are right by themselves, and so are backends that do little.
func TestSoundBackendsPass(t *testing.T) {
	for name, open := range map[string]Opener{
		"altered":   altered(func(*backend.Loop) {}),
		"rewritten": rewritten(backend.Add, f32, func(emit emitter, _ func(float64) int, x []int) int { return emit(backend.Add, f32, x...) }),
		"product":   product(f32, func(sum, a, b float64) float64 { return rounded(f32, sum+a*b) }),
		"recorded": recorded(func() func([]backend.Span) []backend.Span {
			return func(bindings []backend.Span) []backend.Span { return bindings }
		}),
		"only 32-bit loops": planted(func(b backend.Backend, k backend.Kernel) (backend.Executable, error) {
			if l, ok := k.(*backend.Loop); !ok || slices.ContainsFunc(l.Body, func(in backend.Instr) bool { return in.Type == backend.F64 }) {
				return nil, errors.ErrUnsupported
			}
			return b.Compile(k)
		}),
		"five operands": func() (backend.Backend, error) { return narrow{cpu.New(cpu.Threads(1)), 5}, nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const only = `^(graphs|replay|updates|scans|models)/[0-3]$|^(agreement|special|views)/.*(MatMul|Conv2d|Attention|Add|Sort)$`
			if r := firstFailure(t, open, "", Only(only)); r.Err != nil {
				t.Errorf("%s: %v", r.Name, r.Err)
			}
		})
	}
}

func TestFailuresShrink(t *testing.T) {
	t.Parallel()
	open := rewritten(backend.Tanh, f32, func(emit emitter, _ func(float64) int, x []int) int { return emit(backend.Erf, f32, x...) })
	r := firstFailure(t, open, "", Only("^graphs/"), ShrinkTime(time.Minute))
	if r.Err == nil {
		t.Fatal("the graphs pass")
	}
	if _, program, _ := strings.Cut(r.Err.Error(), "\n\n"); strings.Count(program, "\n") > 4 || !strings.Contains(program, " := input(") {
		t.Errorf("the program is not small: %v", r.Err)
	}

	open = altered(func(l *backend.Loop) { innermost(l).Size = min(innermost(l).Size, 16) })
	if r = firstFailure(t, open, "", Only("^agreement/Neg$"), ShrinkTime(time.Minute)); r.Err == nil {
		t.Fatal("Neg passes")
	}
	if !regexp.MustCompile(`of (1[789]|2\d|3[0-4]) elements`).MatchString(r.Err.Error()) {
		t.Errorf("the input has not shrunk to little more than the 16 elements that work: %v", r.Err)
	}
}
