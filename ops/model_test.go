package ops_test

// Random programs of operations, reads, writes, updates, gradients and frees, in any order, must give the
// values of a plain eager interpreter or an error that the manual allows, within the device's budget.

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/ops"
)

var (
	programs     = flag.Int("programs", 1500, "how many random programs TestRandomPrograms runs")
	firstProgram = flag.Int("programs.seed", 1, "the seed of the first of them")
)

const (
	width       = 256 // of every tensor
	smallBudget = 96 << 10
)

// An eager is a tensor as the interpreter has it.
type eager struct {
	data     []float64
	in       []*eager
	backward func(g []float64, i int) []float64 // nil if no gradient passes
	of       *eagerVar                          // if it is a version of a Var
	version  int
	write    bool

	bad       bool // whether it has an index out of range
	freed     bool
	detached  bool
	excused   bool // whether it may have failed with other work
	evaluated bool // whether the program has evaluated it
	shared    bool // whether it has been behind anything that the program evaluated or wrote
	updated   bool // whether it was a result of an update
}

type eagerVar struct {
	*ops.Var
	data     []float64
	version  int
	previous int    // how many versions it keeps
	last     *eager // its latest deferred write, unless it has been assigned since
}

type pair struct {
	*ops.Tensor
	want *eager
}

type program struct {
	*rand.Rand
	dev    *ops.Device
	tight  bool // whether the budget is small
	held   []pair
	vars   []*eagerVar
	script string // what it has done
}

// behind returns x and all that it is computed from, each after its inputs.
func behind(roots ...*eager) (all []*eager) {
	seen := map[*eager]bool{}
	var visit func(*eager)
	visit = func(x *eager) {
		if !seen[x] {
			seen[x] = true
			for _, in := range x.in {
				visit(in)
			}
			all = append(all, x)
		}
	}
	for _, x := range roots {
		visit(x)
	}
	return all
}

func tabulate(f func(i int) float64) []float64 {
	data := make([]float64, width)
	for i := range data {
		data[i] = f(i)
	}
	return data
}

func (p *program) failf(format string, args ...any) {
	panic(fmt.Errorf("%s, after:%s", fmt.Sprintf(format, args...), p.script))
}

func (p *program) logf(format string, args ...any) {
	p.script += fmt.Sprintf(format, args...)
}

func (p *program) pick() pair {
	i := max(p.IntN(len(p.held)), p.IntN(len(p.held)))
	p.logf(" t%d", i)
	return p.held[i]
}

func (p *program) variable() *eagerVar {
	i := p.IntN(len(p.vars))
	p.logf(" v%d", i)
	return p.vars[i]
}

func (p *program) input() pair {
	data := tabulate(func(int) float64 { return p.Float64()*2 - 1 })
	return pair{ops.FromSlice(p.dev, data), &eager{data: data, evaluated: true}}
}

func (v *eagerVar) read() pair {
	want := &eager{data: v.data, of: v, version: v.version}
	if v.last != nil { // It has that write's value, or its error.
		want.in = []*eager{v.last}
	}
	return pair{v.Tensor(), want}
}

// mix is tanh(x·y/2 + x reversed), which keeps values and their errors small.
func mix(x, y pair) pair {
	a, b := x.want.data, y.want.data
	out := tabulate(func(i int) float64 { return math.Tanh(a[i]*b[i]/2+a[width-1-i]) / 2 })
	return pair{x.Mul(y.Tensor).Div(2).Add(x.Flip(0)).Tanh().Div(2), &eager{data: out, in: []*eager{x.want, y.want}, backward: func(g []float64, input int) []float64 {
		inner := tabulate(func(i int) float64 { return g[i] * (1 - 4*out[i]*out[i]) / 2 })
		if input == 1 {
			return tabulate(func(i int) float64 { return inner[i] * a[i] / 2 })
		}
		return tabulate(func(i int) float64 { return inner[i]*b[i]/2 + inner[width-1-i] })
	}}}
}

// summary is the mean of x, everywhere: a small tensor behind a view.
func summary(x pair) pair {
	mean := func(xs []float64) []float64 {
		sum := 0.0
		for _, x := range xs {
			sum += x
		}
		return slices.Repeat([]float64{sum / width}, width)
	}
	return pair{x.Mean().Expand(width), &eager{data: mean(x.want.data), in: []*eager{x.want}, backward: func(g []float64, _ int) []float64 { return mean(g) }}}
}

func detach(x pair) pair {
	x.want.detached = true
	return pair{x.Detach(), &eager{data: x.want.data, in: []*eager{x.want}}}
}

// start returns a position of which the host knows no bounds, and whether it is out of range.
func (p *program) start() (at int, tensor *ops.Tensor, bad bool) {
	if at, bad = p.IntN(width-8), p.IntN(8) == 0; bad {
		at += width
	}
	p.logf(" at %d", at)
	return at, ops.FromSlice(p.dev, []float64{float64(at)}).Cast(ops.I64), bad
}

// judge checks the error of evaluating the roots, and reports whether there was none.
func (p *program) judge(err error, update bool, roots ...*eager) bool {
	var bad, freed, stale, excused bool
	all := behind(roots...)
	for _, x := range all {
		bad, freed, excused = bad || x.bad, freed || x.freed, excused || x.excused
		stale = stale || x.of != nil && x.shared && x.version < x.of.version-x.of.previous
	}
	stale = stale && slices.ContainsFunc(roots, func(x *eager) bool { return !x.evaluated })
	for _, x := range all {
		x.shared = true
	}
	switch {
	case err == nil && bad && !slices.ContainsFunc(all, func(x *eager) bool { return x.write && x.excused }): // After passes over a write that is done with.
		p.failf("an index out of range gave no error")
	case err == nil:
		for _, x := range roots {
			x.evaluated = true
		}
		return true
	case excused, errors.Is(err, ops.ErrIndex) && bad, errors.Is(err, ops.ErrFreed) && freed, errors.Is(err, ops.ErrStale) && stale:
	default:
		p.failf("there is no cause for %v", err)
	}
	// The program has been told, so the writes of this evaluation need not have happened, and what it kept has its error.
	for _, x := range all {
		x.excused = x.excused || x.write || x.detached && update || slices.Contains(roots, x) && !x.evaluated
		if x.write {
			p.excuse(x.of)
		}
	}
	return false
}

// excuse gives v a known value again.
func (p *program) excuse(v *eagerVar) {
	x := p.input()
	if err := v.Assign(x.Tensor); err != nil {
		p.failf("assigning: %v", err)
	}
	v.data, v.version, v.last = x.want.data, v.version+1, nil
}

func (p *program) check(x pair) {
	got, err := ops.ToSlice[float64](x.Tensor)
	if p.judge(err, false, x.want) && !slices.EqualFunc(got, x.want.data, func(a, b float64) bool { return math.Abs(a-b) <= 1e-9 }) {
		p.failf("got %.4v, want %.4v", got[:8], x.want.data[:8])
	}
}

func (p *program) update() {
	var assignments []ops.Assignment
	var results []*ops.Tensor
	var wanted []*eager
	values := map[*eagerVar]*eager{}
	for range 1 + p.IntN(2) {
		if v := p.variable(); values[v] == nil {
			x := summary(p.pick())
			if v.last == nil {
				x = mix(v.read(), x)
			} else {
				x = mix(x, x) // A new tensor, which is no result.
			}
			assignments, values[v], wanted = append(assignments, ops.Assignment{Var: v.Var, Value: x.Tensor}), x.want, append(wanted, x.want)
		}
	}
	if p.IntN(2) == 0 {
		x := p.pick()
		results, wanted, x.want.updated = append(results, x.Tensor), append(wanted, x.want), true
	}
	for v := range values {
		v.version++ // Its pending write may be stale by now, if the update fails.
	}
	err := ops.Update(assignments, results...)
	if err == nil {
		err = assignments[0].Var.Err() // A GPU finds out later.
	}
	ok := p.judge(err, true, wanted...)
	for _, v := range p.vars {
		if x := values[v]; x != nil && ok {
			v.data, v.last = x.data, nil
		} else if x != nil || !ok && v.last != nil { // A pending write that shares its work fails with it.
			if v.last != nil {
				v.last.excused = true
			}
			p.excuse(v)
		}
	}
}

func (p *program) write() pair {
	v, x := p.variable(), p.pick()
	want := &eager{data: x.want.data, in: []*eager{x.want}, of: v, version: v.version + 1, write: true}
	var result *ops.Tensor
	if p.IntN(3) == 0 {
		result = v.Defer(x.Tensor)
	} else {
		at, start, bad := p.start()
		want.data, want.bad = slices.Clone(v.data), bad
		if v.last != nil {
			want.in = append(want.in, v.last)
		}
		copy(want.data[at%width:], x.want.data[:8])
		result = v.WriteAt(0, start, x.Narrow(0, 0, 8))
	}
	// The writes that it needs are made with it, or fail with it.
	all := behind(want)
	doubtful := slices.ContainsFunc(all, func(x *eager) bool { return x.bad })
	for _, x := range all {
		x.shared, x.excused = true, x.excused || doubtful && x.write && x != want
	}
	v.data, v.version, v.last = want.data, want.version, want
	return pair{result, want}
}

func (p *program) gradient() (g pair, ok bool) {
	y, v, x := p.pick(), p.variable(), p.pick()
	var by ops.Value = v.Var
	isTarget := func(e *eager) bool { return e.of == v }
	if p.IntN(2) == 0 && x.want.of == nil {
		by, isTarget = x.Tensor, func(e *eager) bool { return e == x.want }
	}
	all := behind(y.want)
	if err := ops.Try(func() { g.Tensor = ops.Pullback(y.Tensor, ops.OnesLike(y.Tensor), by)[0] }); err != nil {
		aged := slices.ContainsFunc(all, func(e *eager) bool { return e.updated || e.of != nil && e.version < e.of.version })
		if allowed := p.tight && strings.Contains(err.Error(), "HistoryBudget") || aged && strings.Contains(err.Error(), "updated twice"); !allowed {
			p.failf("there is no cause for %v", err)
		}
		return g, false
	}
	sums, total, reached := map[*eager][]float64{y.want: tabulate(func(int) float64 { return 1 })}, make([]float64, width), false
	add := func(to, g []float64) []float64 {
		if to == nil {
			return g
		}
		return tabulate(func(i int) float64 { return to[i] + g[i] })
	}
	for _, e := range slices.Backward(all) {
		if sums[e] != nil && isTarget(e) {
			total, reached = add(total, sums[e]), true
		}
		for i := 0; sums[e] != nil && e.backward != nil && i < len(e.in); i++ {
			sums[e.in[i]] = add(sums[e.in[i]], e.backward(sums[e], i))
		}
	}
	if reached != (g.Tensor != nil) {
		p.failf("the gradient is %v, and should there be one: %v", g.Tensor, reached)
	}
	if !reached || slices.ContainsFunc(all, func(e *eager) bool { return e.bad }) { // It need not depend on the bad part.
		return g, false
	}
	return pair{g.Detach(), &eager{data: total, in: []*eager{y.want}}}, true
}

// loop carries a state over many new inputs, in one of the ways that hold memory.
func (p *program) loop() pair {
	x, how := p.input(), p.IntN(5)
	p.logf(" in way %d", how)
	var kept []*ops.Tensor
	for range 150 {
		fresh := p.input()
		switch x = mix(x, fresh); how {
		case 1:
			p.check(x)
		case 2:
			p.check(summary(x))
		case 3, 4:
			if kept = append(kept, p.input().Sum()); how == 4 {
				p.judge(ops.Eval(kept[len(kept)-1]), false)
			}
		}
	}
	// Each held tensor and Var has a value or two, and the last few turns are young.
	runtime.GC()
	most := smallBudget*5/4 + len(kept)*256 + (2*len(p.held)+3*len(p.vars)+16)*width*8
	if s := p.dev.Stats(); s.InUse > most {
		p.failf("%d bytes are in use, of at most %d", s.InUse, most)
	}
	runtime.KeepAlive(kept)
	return x
}

func (p *program) step() {
	hold := func(x pair) {
		p.logf(" gives t%d", len(p.held))
		p.held = append(p.held, x)
	}
	actions := []string{"input", "read", "read", "mix", "mix", "mix", "mix", "summary", "detach", "index", "after",
		"check", "check", "check a Var", "update", "update", "update", "write", "write", "gradient", "gradient", "free", "loop"}
	action := actions[p.IntN(len(actions))]
	switch p.logf("\n%s", action); action {
	case "input":
		hold(p.input())
	case "read":
		hold(p.variable().read())
	case "mix":
		hold(mix(p.pick(), mix(p.pick(), p.variable().read())))
	case "summary":
		hold(summary(p.pick()))
	case "detach":
		hold(detach(p.pick()))
	case "index":
		x := p.pick()
		at, start, bad := p.start()
		picked := slices.Repeat([]float64{x.want.data[at%width]}, width)
		hold(pair{x.NarrowAt(0, start, 8).Narrow(0, 0, 1).Detach().Expand(width), &eager{data: picked, in: []*eager{x.want}, bad: bad}})
	case "after":
		x, w := p.pick(), p.write()
		hold(pair{x.After(w.Tensor), &eager{data: x.want.data, in: []*eager{x.want, w.want}, backward: func(g []float64, i int) []float64 {
			if i > 0 {
				return nil
			}
			return g
		}}})
	case "check":
		p.check(p.pick())
	case "check a Var":
		p.check(p.variable().read())
	case "update":
		p.update()
	case "write":
		hold(p.write())
	case "gradient":
		if g, ok := p.gradient(); ok {
			hold(g)
		}
	case "free":
		if x := p.pick(); p.IntN(3) == 0 && !x.want.write {
			x.Free()
			for e := x.want; e != nil; e = slices.Concat(e.in, []*eager{nil})[0] { // A Detach may share its memory.
				if e.freed = true; e.backward != nil {
					break
				}
			}
		}
	case "loop":
		if p.tight && p.IntN(8) == 0 {
			hold(p.loop())
		}
	}
}

func runProgram(t *testing.T, seed uint64) {
	p := &program{Rand: rand.New(rand.NewPCG(seed, 0))}
	options := []ops.DeviceOption{}
	if p.tight = p.IntN(4) == 0; p.tight {
		options = append(options, ops.HistoryBudget(smallBudget))
	}
	var err error
	p.dev, err = weft.Open("auto", weft.Threads(1), weft.With(options...))
	testenv.Must(t, err)
	defer p.dev.Close()
	defer func() {
		if r := recover(); r != nil {
			t.Fatalf("with -programs 1 -programs.seed %d: %v", seed, r)
		}
	}()
	for i := range 3 {
		x, kind := p.input(), [][]ops.VarOption{{ops.WithoutPrevious()}, nil, nil}[i]
		p.held = append(p.held, x)
		p.vars = append(p.vars, &eagerVar{Var: ops.NewVar(x.Tensor, kind...), data: x.want.data, previous: 1 - len(kind)})
	}
	for range 10 + p.IntN(30) {
		p.step()
	}
	for i, v := range p.vars {
		p.logf("\ncheck v%d", i)
		p.check(v.read())
	}
	for i, x := range p.held {
		p.logf("\ncheck t%d", i)
		p.check(x)
	}
}

func TestRandomPrograms(t *testing.T) {
	n := *programs
	if testing.Short() {
		n /= 10
	}
	for i := range n {
		runProgram(t, uint64(*firstProgram+i))
	}
}
