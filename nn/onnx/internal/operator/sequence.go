package operator

import (
	"slices"

	"github.com/weft-ml/weft/nn/internal/onnx/wire"
)

var sequences = table{
	"SequenceEmpty": {"", 1, func(a *Attributes) Kernel {
		t := a.dtype("dtype", wire.F32)
		return func(c *Call) { c.put(Sequence(t, nil)) }
	}, View},
	"SequenceConstruct": {"x*", 1, plain(func(c *Call) { c.put(Sequence(c.sameTypes(c.In...), slices.Clone(c.In))) }), View},
	"SequenceLength":    {"o", 1, plain(func(c *Call) { c.put(fromInts(wire.I64, nil, len(c.items(0)))) }), Measures},
	"SequenceAt":        {"os", 1, plain(func(c *Call) { c.put(c.items(0)[c.position(1, len(c.items(0))-1)]) }), View},
	"SequenceInsert": {"ox|s", 1, plain(func(c *Call) {
		items := c.items(0)
		c.put(Sequence(c.In[1].Type, slices.Insert(slices.Clone(items), c.position(2, len(items)), c.In[1])))
	}), View},
	"SequenceErase": {"o|s", 1, plain(func(c *Call) {
		i := c.position(1, len(c.items(0))-1)
		c.put(Sequence(c.In[0].Type, slices.Delete(slices.Clone(c.items(0)), i, i+1)))
	}), View},
	"ConcatFromSequence": {"o", 1, func(a *Attributes) Kernel {
		a.require("axis")
		axis, join := a.int("axis", 0), concat
		if a.bool("new_axis", false) {
			join = stack
		}
		return func(c *Call) {
			if len(c.items(0)) == 0 {
				fail("the sequence is empty")
			}
			c.put(join(c.Device(), axis, c.items(0)))
		}
	}, 0},
	"SplitToSequence": {"x|s", 1, splitToSequence, View},

	"Optional": {"|o", 1, func(a *Attributes) Kernel {
		a.take("type", wire.KindType) // An empty one has no use for it.
		return func(c *Call) {
			if c.has(0) {
				c.put(c.In[0])
			} else {
				c.put(None())
			}
		}
	}, View},
	"OptionalHasElement": {"|o", 1, plain(func(c *Call) { c.put(truth(c.has(0) && !c.In[0].empty())) }), Measures},
	"OptionalGetElement": {"o", 1, plain(func(c *Call) {
		if c.In[0].empty() {
			fail("the optional is empty")
		}
		c.put(c.In[0])
	}), View},
}

func (v *Value) empty() bool { return !v.IsTensor() && v.Items == nil }

func truth(ok bool) *Value {
	if ok {
		return fromInts(wire.Bool, nil, 1)
	}
	return fromInts(wire.Bool, nil, 0)
}

func (c *Call) items(i int) []*Value {
	if c.In[i].Items == nil {
		fail("input %d is not a sequence", i)
	}
	return c.In[i].Items
}

// position returns input i as one in the first input, up to last, which is the default.
func (c *Call) position(i, last int) int {
	given := c.int(i, last)
	at := given
	if at < 0 {
		at += len(c.items(0))
	}
	if at < 0 || at > last {
		fail("there is no position %d in a sequence of %d", given, len(c.items(0)))
	}
	return at
}

func splitToSequence(a *Attributes) Kernel {
	given, keep := a.int("axis", 0), a.bool("keepdims", true)
	return func(c *Call) {
		const maxItems = 1 << 24
		v, parts := c.In[0], c.ints(1, 1)
		axis := axisOf(given, len(v.Shape()))
		if n := v.Shape()[axis]; !c.has(1) || len(c.In[1].Shape()) == 0 {
			step := parts[0]
			if step <= 0 || n/step > maxItems {
				fail("an axis of %d cannot be split into parts of %d", n, step)
			}
			if parts = repeat(step, n/step); n%step > 0 {
				parts = append(parts, n%step)
			}
		}
		items := v.split(axis, parts)
		if !keep && !c.has(1) {
			for i, item := range items {
				items[i] = item.entry(axis, 0)
			}
		}
		c.put(Sequence(v.Type, items))
	}
}
