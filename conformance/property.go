package conformance

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/conformance/internal/judge"
	"github.com/weft-ml/weft/ops"
)

// A property is a claim that is tried on a number of cases.
type property struct {
	name  string  // "group/subject"
	cases float64 // at an effort of 1
	limit int     // how many different cases there are, or 0 if there is no end to them
	try   func(b *bench, c trial) error

	needs func(backend.Info) bool // if set, other devices get no cases
}

// A trial identifies one case of a property.
type trial struct {
	index int
	seed  uint64
}

// replayRounds is enough rounds for a plan to be recorded, and then replayed with new arguments.
const replayRounds = 7

// parts is how many properties each kind of random graph is, so that shards can share them.
const parts = 16

// properties returns the whole suite.
func properties() []property {
	var all []property
	add := func(name string, cases int, try func(*bench, trial) error) {
		all = append(all, property{name: name, cases: float64(cases), try: try})
	}
	graphs := func(group string, cases int, s style, write func(*gen)) {
		for part := range parts {
			add(fmt.Sprintf("%s/%d", group, part), cases, func(b *bench, c trial) error {
				return b.search(c, s, write, b.agrees(c, true))
			})
		}
	}
	graphs("graphs", 20, style{sizes: graphSizes, limit: 300}, drawGraph)
	graphs("replay", 2, style{sizes: graphSizes, limit: 100, rounds: replayRounds}, drawGraph)
	graphs("updates", 5, style{sizes: graphSizes, limit: 100, rounds: replayRounds}, drawUpdates)
	graphs("scans", 1, style{sizes: graphSizes, limit: 300, rounds: replayRounds}, drawScan)
	graphs("models", 1, style{rounds: 3}, drawModel)
	for part := range parts {
		add(fmt.Sprintf("sizes/%d", part), 4, func(b *bench, c trial) error {
			writers := []func(*gen){drawGraph, drawUpdates, drawScan, drawModel}
			return b.resized(c, style{rounds: 2}, writers[c.index%len(writers)])
		})
	}
	graphs("large-graphs", 1, style{sizes: largeSizes, limit: 20000, fill: true}, drawGraph)
	graphs("large-updates", 1, style{sizes: largeSizes, limit: 12000, fill: true, rounds: 2}, drawUpdates)
	all = slices.Concat(all, fullProperties(), scaleProperties(), numberProperties(), packedProperties(), kernelProperties())
	for _, r := range table {
		single := func(group string, cases int, s style, textures ...texture) {
			if r.is(central) {
				cases *= 4
			}
			add(group+"/"+r.name(), cases, func(b *bench, c trial) error {
				s := s
				s.data = textures[c.seed%uint64(len(textures))]
				gradients := s.data < spiked
				if s.fill && c.index%6 == 2 { // The reference is too slow to differentiate the largest.
					s.limit, gradients = 6*s.limit, false
				}
				return b.search(c, s, r.alone(r.typeOf(c.index, s.fill), gradients), b.agrees(c, gradients))
			})
		}
		edges, special := style{sizes: edgeSizes, limit: 800}, spiked
		if r.is(anyBits) {
			special = extreme
		}
		if r.is(tuned) {
			single("large", 3, style{sizes: largeSizes, limit: 24000, fill: true}, smooth, smooth, smooth, coarse)
		}
		single("agreement", max(len(r.types), 6), edges, smooth, coarse)
		single("special", len(r.types), edges, special)
		edges.views = true
		single("views", 4, edges, smooth)
		add("cache/"+r.name(), 5, r.tryTwins)
		add("sizes/"+r.name(), 2, func(b *bench, c trial) error {
			return b.resized(c, style{views: c.index%2 == 1}, r.alone(r.typeOf(c.index, false), true))
		})
		if slices.Contains(r.types, ops.F64) && !r.is(opaque) {
			add("gradient/"+r.name(), 3, r.tryGradient)
		}
		if !r.is(random) {
			all = append(all, r.oracleProperty())
		}
	}
	for _, t := range allTypes {
		add("casts/"+t.String(), len(allTypes), func(b *bench, c trial) error {
			return b.search(c, style{}, castsOf(t, allTypes[c.index%len(allTypes)]), b.agrees(c, false))
		})
	}
	return slices.Concat(all, limitProperties())
}

// tryTwins runs cases that differ in little but an axis, an offset or a number, and that a cache
// could take for one another. The reference starts afresh each time, so that it cannot do the same.
func (r row) tryTwins(b *bench, c trial) error {
	b.judge.Close()
	b.judge = judge.New()
	return b.search(c, style{sizes: []int{3}, limit: 27, rank: 2}, r.alone(r.types[0], false), b.agrees(c, false))
}

// resized makes the same draws from each list of resizings. That mostly gives one graph at several sizes, all of
// which run the plan that was compiled for the first.
func (b *bench) resized(c trial, s style, write func(*gen)) error {
	target := b.target
	defer func() { b.target = target }()
	b.target.Device = ops.NewDevice(b.probe.Generalist(), ops.WithFallback(cpu.Reference()))
	defer b.target.Device.Close()

	s.limit = 1 << 12
	for i := range resizings {
		s.sizes, s.stretch = resizings[i], i
		if err := b.search(c, s, write, b.agrees(c, true)); err != nil {
			return fmt.Errorf("at size %d of %d: %w", i+1, len(resizings), err)
		}
	}
	return nil
}

// typeOf returns the type for a case, so that all types get their turn. Among few large cases, F32
// gets every other one.
func (r row) typeOf(index int, large bool) ops.DType {
	if large && index%2 == 0 {
		return r.types[0]
	} else if large {
		index = index/2 + 1
	}
	return r.types[index%len(r.types)]
}

// alone returns the writer of a program that applies the operation once and reads its results, and
// maybe its gradients by all inputs.
func (r row) alone(t ops.DType, gradients bool) func(*gen) {
	return func(g *gen) {
		g.dtype = t
		results := r.draw(g)
		var grads []tensor
		if floats, wrt := floatsOf(results), g.floatInputs(); gradients && len(floats) > 0 && len(wrt) > 0 {
			grads = g.differentiate(g.loss(floats), wrt)
		}
		g.effect(ops.Eval, results, grads)
		for _, y := range results {
			g.read(y, r.is(exact))
		}
		for _, grad := range grads {
			g.read(grad, false)
		}
	}
}

// castsOf returns the writer of a program that casts ordinary values, halves and any bits at all.
func castsOf(from, to ops.DType) func(*gen) {
	return func(g *gen) {
		for _, g.data = range []texture{smooth, coarse, extreme} {
			g.read(g.do(method.Cast, g.input(from, wide, 515), to), true)
		}
		if from.IsFloat() && to.IsFloat() {
			g.read(g.do(method.Cast, g.nearTies(from, to, 515), to), true)
		}
	}
}

func floatsOf(tensors []tensor) []tensor {
	return slices.DeleteFunc(slices.Clone(tensors), func(x tensor) bool { return !x.DType.IsFloat() })
}

func (g *gen) floatInputs() (inputs []tensor) {
	for _, s := range g.program.Statements {
		if s.Input != nil {
			inputs = append(inputs, s.Results...)
		}
	}
	return floatsOf(inputs)
}
