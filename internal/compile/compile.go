// Package compile turns a graph into a plan: a sequence of a backend's kernels over one arena.
//
// Each pass has a file, and takes about linear time:
//
//	simplify   folds constants, shares equal nodes, drops dead ones, and makes writes depend on checks
//	demand     finds what the users of each node need of it
//	lower      turns views into strides and elementwise work into expressions, and decides what is stored
//	repeat     compiles the body of a loop by these same passes, into steps that run at moving offsets
//	join       puts a copy between the many writers and the many readers of an array
//	fuse       gathers the resulting tasks into groups, one for each kernel
//	recompute  repeats cheap tasks in later groups, where that saves memory or traffic
//	emit       writes each group as a backend.Kernel
//	schedule   orders the kernels so that Vars can be overwritten in place
//	arena      gives temporaries their offsets
//
// The package imports only backend and internal packages below it.
package compile

import (
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Options configure a Compiler.
type Options struct {
	// Fallback, if set, runs the kernels that the backend declines in every form.
	Fallback backend.Backend
	// Literal gives each operation its own kernel and each temporary its own memory.
	Literal bool
	// Host computes the nodes that [graph.Host] marks: it fills out, which is zeros, from in. Arrays are row-major.
	Host func(in, out [][]byte)
}

// A Compiler makes plans for one backend, which share their kernels. It is safe for concurrent use.
type Compiler struct {
	Options
	info     backend.Info
	recorder backend.Recorder // nil if the backend is none
	flusher  backend.Flusher  // likewise
	kernels  kernelCache
}

// New returns a compiler for b.
func New(b backend.Backend, options Options) *Compiler {
	c := &Compiler{Options: options, info: b.Info()}
	c.recorder, _ = b.(backend.Recorder)
	c.flusher, _ = b.(backend.Flusher)
	c.kernels.backend, c.kernels.fallback, c.kernels.host = b, options.Fallback, options.Host
	return c
}

// Close frees all kernels. Compile fails afterwards, and no plan may run.
func (c *Compiler) Close() { c.kernels.close() }

// Compile makes the plan for g.
func (c *Compiler) Compile(g *graph.Graph) (*Plan, error) {
	return c.link(c.steps(simplify(g, c.Literal), nil), g.Scalars)
}

// steps returns the kernels of a simplified graph, in order. Its inputs are row-major, but for those in layouts.
func (c *Compiler) steps(g *graph.Graph, layouts map[int]access) []*step {
	groups := fuse(c.lower(g, layouts), c.limits())
	e := newEmitter()
	for _, group := range groups {
		group.step = e.emit(group)
	}
	return inline(schedule(groups, c.Literal))
}

// Accepts reports whether the backend has a kernel for the last of nodes, a heavy operation whose
// inputs are all the others.
func (c *Compiler) Accepts(nodes []graph.Node) bool {
	l := c.newLowering(&graph.Graph{Nodes: nodes})
	for id := range nodes {
		l.node(graph.ID(id))
	}
	return !l.declined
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
