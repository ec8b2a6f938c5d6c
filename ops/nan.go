package ops

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// NaNCheck makes it an [ErrNaN] for an evaluation to meet a NaN, even one that is masked later. The
// error names the first operation, or gradient of one, to give a NaN, and the line of the program that
// called it. It is reported as an [ErrIndex] is, so Vars keep their values. This is for debugging: it
// makes everything several times slower.
func NaNCheck() DeviceOption { return func(o *deviceOptions) { o.nanCheck = true } }

// An origin is the call that built a tensor. On one device, equal origins are one pointer.
type origin struct {
	site
	number int // its place in dev.origins.list
}

type site struct {
	op, file string
	line     int
}

// origins lists the calls that have built tensors on a device that checks for NaN.
type origins struct {
	mu     sync.Mutex
	list   []*origin
	bySite map[site]*origin
}

func (d *Device) originAt(s site) *origin {
	d.origins.mu.Lock()
	defer d.origins.mu.Unlock()
	o := &d.origins
	if o.bySite[s] == nil {
		if o.bySite == nil {
			o.bySite = map[site]*origin{}
		}
		o.list = append(o.list, &origin{s, len(o.list)})
		o.bySite[s] = o.list[len(o.list)-1]
	}
	return o.bySite[s]
}

// callSite returns the function of this package that was called from outside it, and the nearest line
// on the stack that is not the library's.
func callSite() (s site) {
	own := reflect.TypeFor[Tensor]().PkgPath()
	module := strings.TrimSuffix(own, "ops")
	var stack [64]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for inside, more := true, true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		name, library := strings.CutPrefix(f.Function, module)
		library = library && !strings.HasSuffix(f.File, "_test.go") &&
			(strings.HasPrefix(name, "ops.") || strings.HasPrefix(name, "autograd.") || strings.HasPrefix(name, "nn"))
		if !library {
			s.file, s.line = f.File, f.Line
			break
		}
		if inside = inside && !strings.HasPrefix(name, "nn"); inside {
			name = strings.TrimSuffix(name, "[...]")
			s.op = name[strings.LastIndex(name, ".")+1:]
		}
	}
	return s
}

// watch gives a new tensor its origin.
func (t *Tensor) watch() {
	s := callSite()
	if t.name == "Var" {
		s.op = "a Var"
	}
	t.origin = t.dev.originAt(s)
}

// blamed returns a rule that gives the tensors that grad builds the origin "the gradient of t".
func (t *Tensor) blamed(grad rule) rule {
	d, s := t.dev, t.origin.site
	s.op = "the gradient of " + s.op
	return func(c chain) *Tensor {
		since := d.clock.Load()
		g, o := grad(c), d.originAt(s)
		d.graph.Lock()
		defer d.graph.Unlock()
		for _, x := range builtSince(since, append(slices.Clip(*c.all), g)...) {
			x.origin = o
		}
		return g
	}
}

// suspects returns, oldest first, the floats that an evaluation of the roots passes from one call to
// another. What stays within an operation may be NaN by design.
func (d *Device) suspects(roots []*Tensor) ([]*Tensor, map[*Tensor]*origin) {
	d.graph.Lock()
	defer d.graph.Unlock()
	seen, passed := map[*Tensor]bool{}, map[*Tensor]*origin{}
	pass := func(t *Tensor) {
		if t.dtype.IsFloat() && t.kind != graph.Kernel {
			passed[t] = t.origin
		}
	}
	stack := slices.DeleteFunc(roots, func(t *Tensor) bool { return t.value.Load() != nil })
	for _, t := range stack {
		pass(t)
	}
	for len(stack) > 0 {
		t := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; seen[t] || t.value.Load() != nil {
			continue
		}
		in := t.in
		if seen[t] = true; t.role != 0 {
			in = in[:min(len(in), 1)]
		}
		for _, x := range in {
			if stack = append(stack, x); x.origin != t.origin {
				pass(x)
			}
		}
	}
	return slices.SortedFunc(maps.Keys(passed), func(a, b *Tensor) int { return cmp.Compare(a.seq, b.seq) }), passed
}

// withNaNCheck adds a result to r that makes a NaN a fault. Its status word has no name, so that an
// index out of range comes first, then a rank that is greatest for the oldest tensor, then the origin.
func (d *Device) withNaNCheck(r request) request {
	roots := slices.Clone(r.results)
	for _, a := range r.assignments {
		roots = append(roots, a.Value)
	}
	suspects, origins := d.suspects(roots)
	if len(suspects) == 0 {
		return r
	}
	words := make([]*Tensor, len(suspects))
	for i, t := range suspects {
		nan := d.source("IsNaN", graph.Map, Bool, t.shape) // Not by node, which would evaluate a spent t.
		nan.op, nan.in = backend.Ne, []*Tensor{t, t}
		words[i] = nan.Any().Cast(I64).Mul((len(suspects)-i)<<sizeShift | origins[t].number)
	}
	word := Stack(0, words...).Max()
	r.results = append(slices.Clip(r.results), word.as("IsNaN", roleChecked, nil, word))
	return r
}

func (d *Device) explainNaN(word int) error {
	d.origins.mu.Lock()
	defer d.origins.mu.Unlock()
	o := d.origins.list[word&fieldMask]
	return fmt.Errorf("%s:%d: %w came from %s", o.file, o.line, ErrNaN, o.op)
}
