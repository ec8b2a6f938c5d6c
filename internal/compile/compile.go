// Package compile turns a graph into a plan: a sequence of a backend's kernels over one arena.
//
// Each pass has a file, and takes about linear time:
//
//	pattern    finds the template of a graph like one seen before, without the next three passes
//	calls      replaces each call by its body
//	guard      makes writes depend on checks
//	generalise replaces sizes by symbols, and so finds the template that the next passes made for other sizes
//	simplify   folds constants, shares equal nodes and drops dead ones
//	rotate     moves the matmul that ends a turn of a loop to the start of the next, where it has an epilogue
//	demand     finds what the users of each node need of it
//	lower      turns views into strides and elementwise work into expressions, and decides what is stored
//	repeat     compiles the body of a loop by these same passes, into steps that run at moving offsets
//	join       puts a copy between the many writers and the many readers of an array
//	fuse       gathers the resulting tasks into groups, one for each kernel
//	recompute  repeats cheap tasks in later groups, where that saves memory or traffic
//	columnsums moves the sums of columns into the kernels that have their terms at hand
//	emit       writes each group as a backend.Kernel
//	schedule   orders the kernels so that Vars can be overwritten in place
//	wavefront  cuts the kernels between two loops into pieces, so that the loops can run side by side
//	bind       gives a template its sizes, and has the backend compile its kernels
//	place      gives temporaries their memory: in an arena, or in an output that is yet to be written
//
// The package imports only backend and internal packages below it.
package compile

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Options configure a Compiler.
type Options struct {
	// Fallback, if set, runs the kernels that the backend declines in every form.
	Fallback backend.Backend
	// Literal gives each operation its own kernel, each temporary its own memory and each size its own template.
	Literal bool
	// Host computes the nodes that [graph.Host] marks: it fills out, which is zeros, from in. Arrays are row-major.
	Host func(in, out [][]byte)
}

// A Compiler makes plans for one backend, which share their kernels. It is safe for concurrent use.
type Compiler struct {
	Options
	info      backend.Info
	recorder  backend.Recorder // nil if the backend is none
	flusher   backend.Flusher  // likewise
	kernels   kernelCache
	templates templateCache

	sumsColumns func() bool // whether the backend takes any [backend.ColumnSums]

	generaliser atomic.Pointer[generaliser]  // for its buffers
	nodeList    atomic.Pointer[[]graph.Node] // room for the next graph to be expanded in
}

// New returns a compiler for b.
func New(b backend.Backend, options Options) *Compiler {
	c := &Compiler{Options: options, info: b.Info()}
	c.recorder, _ = b.(backend.Recorder)
	c.flusher, _ = b.(backend.Flusher)
	c.kernels.generalist, _ = b.(backend.Generalist)
	c.kernels.backend, c.kernels.fallback, c.kernels.host = b, options.Fallback, options.Host
	c.sumsColumns = sync.OnceValue(func() bool { return c.kernels.accepts(sampleColumnSums()) })
	return c
}

// Close frees all kernels. Compile fails afterwards, and no plan may run.
func (c *Compiler) Close() {
	c.kernels.close()
	c.templates.clear()
}

// Specialising a plan tunes its kernels, which takes as long as hundreds of runs. The first sizes of a graph are
// likely to be its only ones, and are specialised at once. The more sizes a graph has had, the more often one
// must repeat, up to this many times.
const maxPatience = 256

// Compile makes the plan for g, which it neither changes nor keeps. If a graph that differs only in its sizes has been
// compiled, the passes seldom have to run. Unless its sizes are known to recur, the plan then has general kernels.
func (c *Compiler) Compile(g *graph.Graph, recurs bool) (*Plan, error) {
	var pattern *pattern
	if c.info.Autotunes && !c.Literal && !recurs {
		pattern = newPattern(g)
		if key, arguments := c.templates.match(pattern); arguments != nil {
			if p, _, err := c.reuse(key, arguments, recurs); p != nil || err != nil {
				return p, err
			}
		}
	}
	room := cmp.Or(c.nodeList.Swap(nil), new([]graph.Node))
	g = expand(g, *room)
	defer func() {
		if clear(g.Nodes); len(g.Nodes) <= maxRetained {
			*room = g.Nodes[:0]
			c.nodeList.Store(room)
		}
	}()
	general := c.generalise(guard(g), c.Literal)
	key := string(general.key)
	p, patience, err := c.reuse(key, general.arguments, recurs)
	if p == nil && err == nil {
		t := c.newTemplate(general)
		if p, err = c.bind(t, t.sizes, patience); err == nil {
			t.bound = true
			c.templates.add(key, t)
		}
	}
	if err == nil && pattern != nil {
		c.templates.addRecipe(key, pattern, newRecipe(pattern, general))
	}
	return p, err
}

// reuse binds one of a family's templates. It returns no plan if the arguments suit none, but still the patience that one would have.
func (c *Compiler) reuse(key string, arguments []int, recurs bool) (_ *Plan, patience int, _ error) {
	templates, earlier := c.templates.find(key)
	if c.kernels.generalist != nil && !recurs {
		patience = min(earlier*earlier, maxPatience)
	}
	for _, t := range templates {
		if z := t.sizes.with(arguments, patience == 0 || !c.info.Autotunes); z != nil {
			if patience > 0 {
				z.first = t.sizes.values
			}
			if p, err := c.bind(t, z, patience); !errors.Is(err, errOtherSupport) {
				return p, patience, err
			}
		}
	}
	return nil, patience, nil
}

// steps returns the kernels of a simplified graph, in order. Its inputs are row-major, but for those in layouts.
func (c *compilation) steps(g *graph.Graph, layouts map[int]access) []*step {
	groups := fuser{c.limits(), c}.fuse(c.lower(g, layouts))
	e := newEmitter(c.sizes)
	for _, group := range groups {
		group.step = e.emit(group)
	}
	return c.inline(c.schedule(groups))
}

// Accepts reports whether the backend has a kernel for the last of nodes, a heavy operation whose
// inputs are all the others.
func (c *Compiler) Accepts(nodes []graph.Node) bool {
	g := c.generalise(&graph.Graph{Nodes: nodes}, true)
	l := (&compilation{Compiler: c, sizes: g.sizes()}).newLowering(g.Graph)
	for id := range nodes {
		l.node(graph.ID(id))
	}
	return !l.fallsBack
}

// limits bounds the size of a loop, which keeps compiling linear and a GPU's registers sufficient.
type limits struct {
	operands, instructions int
}

func (c *Compiler) limits() limits {
	if c.Literal {
		return limits{}
	}
	l := limits{operands: 40, instructions: 320}
	if c.info.MaxOperands > 0 {
		l.operands = min(l.operands, c.info.MaxOperands)
	}
	return l
}
