package compile

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
)

// Join has g run the collectives. It comes before any plan is compiled.
func (c *Compiler) Join(g backend.Group) { c.kernels.group = g }

// collective copies the input and exchanges the copy. Where the input is not needed afterwards, the
// two get the same memory and the copy is dropped.
func (l *lowering) collective(n graph.Node) *expr {
	result := l.storeAs(l.value(n.In[0]), n.Shape, rowMajor(len(n.Shape)))
	t := &task{
		build: func(s *sizes) backend.Kernel {
			return &backend.Collective{Kind: backend.Exchange(n.Attr[0]), Root: n.Attr[1], DType: n.DType, N: s.value(result.array.size)}
		},
		args: []*array{result.array}, writes: []access{result}, after: result.array.writers[0],
	}
	t.after.alone = true
	for _, earlier := range n.In[1:] { // It waits as if it read that one's result, but holds on to no memory.
		t.reads = append(t.reads, l.values[earlier].access)
	}
	l.add(t)
	return l.load(result)
}

func isCollective(k backend.Kernel) bool {
	_, ok := k.(*backend.Collective)
	return ok
}

func (g *group) isCollective() bool { return g.head != nil && isCollective(g.head.kernel) }

// hasten has each collective, and the loops that lead to nothing else, go as soon as they can. A
// program gathers its gradients after the backward pass, but their exchange should run beside it.
func hasten(all map[*group]*pending, groups []*group) {
	var urgent []*pending
	for _, g := range groups {
		if g.isCollective() {
			copied := all[g.head.after.group]
			all[g].rank, copied.rank, urgent = -1, -1, append(urgent, copied)
		}
	}
	for ; len(urgent) > 0; urgent = urgent[1:] {
		for _, before := range urgent[0].before {
			p := all[before.find()]
			if p.rank >= 0 && p.head == nil && !p.awaitsCollective() &&
				!slices.ContainsFunc(p.next, func(q *pending) bool { return q.rank >= 0 }) {
				p.rank, urgent = -1, append(urgent, p)
			}
		}
	}
}

// awaitsCollective reports whether g needs the result of one. It is then not to go ahead of its turn,
// as all after it would wait too.
func (g *group) awaitsCollective() bool {
	return slices.ContainsFunc(g.before, func(p *group) bool { return p.find().isCollective() })
}

// recorder returns what can record the plan's steps, or nil.
func (p *Plan) recorder() backend.Recorder {
	if !p.collective {
		return p.compiler.recorder
	}
	recorder, _ := p.compiler.kernels.group.(backend.Recorder)
	return recorder
}
