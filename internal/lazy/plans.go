package lazy

import (
	"container/list"

	"github.com/weft-ml/weft/internal/compile"
	"github.com/weft-ml/weft/internal/graph"
)

// The plan cache drops its least recently used plans to stay within both bounds. A key takes about
// eight bytes for each operation.
const (
	maxPlans    = 256
	maxKeyBytes = 8 << 20
)

// A planCache finds plans by the whole encoding of their graph, so that a hit is never a collision.
type planCache struct {
	byKey    map[string]*list.Element
	recent   list.List // of *cachedPlan, the latest first
	keyBytes int

	native map[string]bool // the answers of [Evaluator.Native]
}

type cachedPlan struct {
	key  string
	plan *compile.Plan
}

func (c *planCache) find(key []byte) *compile.Plan {
	e := c.byKey[string(key)]
	if e == nil {
		return nil
	}
	c.recent.MoveToFront(e)
	return e.Value.(*cachedPlan).plan
}

// add takes over a plan. No plan may be running, or about to, but the one in use, which may be nil.
func (c *planCache) add(key []byte, plan, inUse *compile.Plan) {
	if old := c.find(key); old != nil && (!old.Ripe() || old == inUse) { // Another goroutine compiled it meanwhile.
		plan.Free()
		return
	} else if old != nil {
		c.evict(c.recent.Front())
	}
	for e := c.recent.Back(); e != nil && (len(c.byKey) >= maxPlans || c.keyBytes+len(key) > maxKeyBytes); {
		oldest := e
		if e = e.Prev(); oldest.Value.(*cachedPlan).plan != inUse {
			c.evict(oldest)
		}
	}
	if c.byKey == nil {
		c.byKey = map[string]*list.Element{}
	}
	entry := &cachedPlan{string(key), plan}
	c.byKey[entry.key] = c.recent.PushFront(entry)
	c.keyBytes += len(key)
}

func (c *planCache) evict(e *list.Element) {
	entry := c.recent.Remove(e).(*cachedPlan)
	delete(c.byKey, entry.key)
	c.keyBytes -= len(entry.key)
	entry.plan.Free()
}

func (c *planCache) clear() {
	for len(c.byKey) > 0 {
		c.evict(c.recent.Back())
	}
}

// Native reports whether the backend has a kernel for a heavy operation on the given inputs. If not,
// the operation is built from its decomposition instead.
func (e *Evaluator) Native(op Op, in ...*Node) bool {
	last := op.describe()
	key := last.AppendKey(make([]byte, 0, 128))
	for _, x := range in {
		key = graph.AppendInts(append(key, byte(x.DType)), x.Shape)
	}
	e.graph.Lock()
	answer, known := e.plans.native[string(key)]
	e.graph.Unlock()
	if known {
		return answer
	}
	var nodes []graph.Node
	for i, x := range in {
		nodes = append(nodes, graph.Node{Kind: graph.Input, DType: x.DType, Shape: x.Shape, Attr: []int{i}})
		last.In = append(last.In, graph.ID(i))
	}
	answer = e.compiler.Accepts(append(nodes, last))
	e.graph.Lock()
	defer e.graph.Unlock()
	if e.plans.native == nil || len(e.plans.native) >= 16*maxPlans {
		e.plans.native = map[string]bool{}
	}
	e.plans.native[string(key)] = answer
	return answer
}
