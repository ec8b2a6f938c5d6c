package compile

import (
	"container/list"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
)

// A template is a graph compiled for all sizes that meet its assumptions. Binding it to sizes gives a [Plan].
// Once it has been bound it does not change, and it holds nothing of the backend's.
type template struct {
	sizes    *sizes // those that it was compiled for
	steps    []*step
	order    []int    // of the steps that have a kernel, in which those are compiled
	arrays   []*array // the temporaries
	lenders  []lender // the one that is written first is first
	scalars  int
	bound    bool            // whether it has been bound, which tells it the steps that are native
	declined []kernelBuilder // the kernels that the passes would rather have used
}

// A kernelBuilder returns a kernel for given sizes.
type kernelBuilder func(*sizes) backend.Kernel

// A compilation is the making of a template.
type compilation struct {
	*Compiler
	*sizes
	declined []kernelBuilder
}

// accepts reports whether the backend itself runs a kernel. If not, the template assumes so.
func (c *compilation) accepts(build kernelBuilder) bool {
	ok := c.kernels.accepts(build(c.sizes))
	if !ok {
		c.declined = append(c.declined, build)
	}
	return ok
}

func (c *Compiler) newTemplate(g *general) *template {
	cc := &compilation{Compiler: c, sizes: g.sizes()}
	steps := cc.wavefront(cc.unfuseDeclined(cc.steps(cc.rotate(simplify(g.Graph, c.Literal)), nil)))
	t := &template{sizes: cc.sizes, steps: steps, order: slowestFirst(steps), scalars: g.Scalars, declined: cc.declined}
	if t.findLifetimes(c.Literal); !c.Literal {
		t.findLenders(g.Graph)
	}
	for _, s := range steps { // This lets the passes' tasks and expressions go.
		for _, a := range s.args {
			a.array.writers, a.array.readers, a.array.old = nil, nil, nil
		}
	}
	return t
}

// slowestFirst orders the steps that have a kernel for compiling side by side. Those that resemble an earlier one, as the layers
// of a model do, come last, since they would only wait for its code. Of the others, those that are more than a loop come first.
func slowestFirst(steps []*step) []int {
	type look struct{ operands, instructions, first, last int }
	var heavy, loops, similar []int
	seen := map[look]bool{}
	for i, s := range slices.Backward(steps) {
		if s.bracket != nil {
			continue
		}
		l := look{operands: len(s.args)}
		if len(s.args) > 0 {
			l.first, l.last = s.args[0].array.size, s.args[len(s.args)-1].array.size
		}
		if s.loop != nil {
			l.instructions = len(s.loop.Body)
		}
		switch {
		case seen[l]:
			similar = append(similar, i)
		case s.head != nil:
			heavy = append(heavy, i)
		default:
			loops = append(loops, i)
		}
		seen[l] = true
	}
	return slices.Concat(heavy, loops, similar)
}

// unfuseDeclined splits each matmul or convolution from its epilogue if the backend will not take them together.
func (c *compilation) unfuseDeclined(steps []*step) (split []*step) {
	for _, s := range steps {
		if s.head != nil && s.loop != nil && !s.sums && !c.accepts(s.kernel) {
			first, tail := s.firstLoopArg(), *s
			tail.head, tail.args = nil, s.args[first:]
			split, s = append(split, &step{head: s.head, args: s.args[:first], within: s.within}), &tail
		}
		split = append(split, s)
	}
	return split
}

// The cache of templates drops those of the least recently used graphs to stay within both bounds. A key
// takes about twelve bytes for each operation.
const (
	maxTemplates     = 256
	maxTemplateBytes = 16 << 20
)

// A templateCache finds templates by the whole key of their graph, so that a hit is never a collision.
type templateCache struct {
	mu       sync.Mutex
	families map[string]*list.Element
	recent   list.List // of *family, the latest first
	count    int
	bytes    int
	compiled int
}

// A family is the templates of one graph, which differ in what they assume.
type family struct {
	key       string
	templates []*template
	plans     int // how many it has been asked for
}

// find returns the templates for a key, and how often it was asked for before.
func (c *templateCache) find(key []byte) ([]*template, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.families[string(key)]
	if e == nil {
		return nil, 0
	}
	c.recent.MoveToFront(e)
	f := e.Value.(*family)
	f.plans++
	return slices.Clip(f.templates), f.plans
}

func (c *templateCache) add(key []byte, t *template) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.count > 0 && (c.count >= maxTemplates || c.bytes+len(key) > maxTemplateBytes) {
		f := c.recent.Remove(c.recent.Back()).(*family)
		delete(c.families, f.key)
		c.count, c.bytes = c.count-len(f.templates), c.bytes-len(f.templates)*len(f.key)
	}
	e := c.families[string(key)]
	if e == nil {
		if c.families == nil {
			c.families = map[string]*list.Element{}
		}
		f := &family{key: string(key)}
		e = c.recent.PushFront(f)
		c.families[f.key] = e
	}
	f := e.Value.(*family)
	f.templates = append(f.templates, t)
	c.count, c.bytes, c.compiled = c.count+1, c.bytes+len(key), c.compiled+1
}

func (c *templateCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.families, c.count, c.bytes = nil, 0, 0
	c.recent.Init()
}

// Templates returns how many graphs have been compiled, and how many of them are in the cache.
func (c *Compiler) Templates() (compiled, cached int) {
	c.templates.mu.Lock()
	defer c.templates.mu.Unlock()
	return c.templates.compiled, c.templates.count
}
