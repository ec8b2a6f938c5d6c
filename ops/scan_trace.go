package ops

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A turn is the traced body of a Scan, and the note on its Repeat.
type turn struct {
	lazy.Body
	length int
	since  uint64 // the clock before the body was built
	rules  []rule // by value
	index  map[*lazy.Node]int32
	checks []*lazy.Node // the status words of its checks on data
	nan    int32        // the value that is the status word of a NaN, or -1
}

// A tracer finds the body of a Scan among the nodes built since it began. Those that vary from step to step
// are the body, and what they use of the others are its invariants, which so are computed before the loop.
type tracer struct {
	*turn
	dev     *Device
	forward *loop // the one that this is the gradient of, or nil

	built  map[*lazy.Node]step
	varies map[*lazy.Node]bool

	carries, sequences []*lazy.Node
	whole              map[*lazy.Node]*Tensor // for each of those, the input of the Repeat
	steps              []step
}

func (d *Device) newTracer(since uint64, length int, reverse bool) *tracer {
	return &tracer{
		turn: &turn{Body: lazy.Body{Reverse: reverse}, length: length, since: since, index: map[*lazy.Node]int32{}, nan: -1},
		dev:  d, built: map[*lazy.Node]step{}, varies: map[*lazy.Node]bool{}, whole: map[*lazy.Node]*Tensor{},
	}
}

// carry returns a new carry, which starts as first.
func (t *tracer) carry(first *Tensor) *Tensor {
	x := t.dev.formal(first.dtype, first.shape)
	t.hold(x.node(), first)
	return x
}

// hold has the body read n from a carry.
func (t *tracer) hold(n *lazy.Node, first *Tensor) {
	t.carries, t.whole[n], t.varies[n] = append(t.carries, n), first, true
}

// element returns what stands for each position on the first axis of all.
func (t *tracer) element(all *Tensor) *Tensor {
	x := t.dev.formal(all.dtype, all.shape[1:]).bounded(all.bounds())
	t.feed(x.node(), all)
	return x
}

// feed has the body read n from a sequence.
func (t *tracer) feed(n *lazy.Node, all *Tensor) {
	t.sequences, t.whole[n], t.varies[n] = append(t.sequences, n), all, true
}

// visit reports whether n varies from step to step, and adds it to the body if it does.
func (t *tracer) visit(n *lazy.Node) bool {
	if varies, seen := t.varies[n]; seen {
		return varies
	}
	s, ok := t.built[n]
	if !ok {
		return false
	}
	if n.Role == lazy.Write && t.forward == nil {
		panic(writeInScan(n.Var()))
	}
	if all := t.precomputed(s); all != nil {
		t.feed(n, all)
		return true
	}
	varies := false
	for _, in := range s.in {
		varies = t.visit(in) || varies
	}
	if t.varies[n] = varies; varies {
		if n.Kind == graph.Collective {
			panic(mistake("Scan").because("the body has a collective, %s", n.Name))
		}
		t.steps = append(t.steps, s)
	}
	return varies
}

func writeInScan(v *lazy.Var) *Error {
	return mistake("Scan").because("the body writes to %v, as a layer with running statistics does; make that a carry", v)
}

// precomputed returns the values of a node in all steps, if they are to be had before the loop, and otherwise nil.
func (t *tracer) precomputed(s step) *Tensor {
	n := s.node
	if t.forward != nil && t.forward.keeps(s) {
		return t.forward.stacked(n)
	}
	if _, ok := n.Note.(lazy.Seed); ok {
		return stepSeeds(t.dev.tensor(n), t.length)
	}
	if _, ok := n.Note.(projection); !ok || n.Order > 0 || len(s.in) == 0 || slices.ContainsFunc(s.in[1:], t.visit) {
		return nil
	}
	x := s.in[0]
	if from := t.built[x].castOf(); from != nil {
		x = from
	}
	if !slices.Contains(t.sequences, x) {
		return nil
	}
	op, in := n.Op, t.dev.tensors(s.in)
	op.Shape, in[0] = checkShape("Scan", t.stackedShape(n)), t.whole[x].Cast(in[0].dtype)
	return node(op, derivative, in...)
}

// castOf returns the node that s is a Cast of, or nil.
func (s step) castOf() *lazy.Node {
	if len(s.in) == 1 && s.node.Kind == graph.Map && s.node.Code == backend.Cast {
		return s.in[0]
	}
	return nil
}

// record notes the nodes behind the roots as they are now, and returns them, oldest first.
func (t *tracer) record(roots []*lazy.Node) (steps []step) {
	t.dev.evaluator().Revise(t.since, roots, func(n *lazy.Node, in []*lazy.Node, opaque any) any {
		if _, known := t.built[n]; !known {
			grad, _ := opaque.(rule)
			t.built[n] = step{n, slices.Clone(in), grad}
			steps = append(steps, t.built[n])
		}
		return opaque
	})
	return steps
}

// carryHalves makes a carry of each cast of a carry to F16 or BF16, and returns the next carries with those. The
// kernel that computes a state then rounds it too, where the next step's matmul would need a kernel for that.
func (t *tracer) carryHalves(next, outputs []*Tensor) []*Tensor {
	for _, s := range t.record(nodesOf(slices.Concat(next, outputs))) {
		n := s.node
		if i := slices.Index(t.carries, s.castOf()); i >= 0 && n.DType.IsFloat() && n.DType != n.DType.Compute() {
			t.hold(n, t.whole[t.carries[i]].Cast(n.DType))
			next = append(slices.Clip(next), next[i].Cast(n.DType))
		}
	}
	return next
}

func (t *turn) stackedShape(n *lazy.Node) []int { return append([]int{t.length}, n.Shape...) }

// finish returns the loop whose body computes the next carries, and the outputs.
func (t *tracer) finish(next, outputs []*Tensor) *loop {
	e, roots := t.dev.evaluator(), nodesOf(slices.Concat(next, outputs))
	var nan *lazy.Node
	if t.dev.nanCheck {
		if check := e.Frontend().Watch(roots); check != nil {
			nan = e.Inputs(check)[0]
			roots = append(roots, nan)
		}
	}
	t.record(roots)
	for _, n := range roots {
		t.visit(n)
	}
	in := t.number(roots)
	for _, n := range roots[:len(next)] {
		t.Next = append(t.Next, t.index[n])
	}
	if nan != nil && t.varies[nan] {
		t.nan = t.index[nan]
	}
	t.Seal()
	op := lazy.Op{Name: "Scan", Kind: graph.Repeat, DType: F32, Attr: []int{t.length}, Note: t.turn}
	return newLoop(node(op, scanGradient, in...), in)
}

// number lists the values of the body, and returns the inputs of its Repeat.
func (t *tracer) number(roots []*lazy.Node) (in []*Tensor) {
	add := func(s step) {
		v := lazy.BodyValue{Node: s.node}
		for _, x := range s.in {
			v.In = append(v.In, t.index[x])
		}
		t.index[s.node], t.Values, t.rules = int32(len(t.Values)), append(t.Values, v), append(t.rules, s.grad)
	}
	for _, n := range slices.Concat(t.carries, t.sequences) {
		add(step{node: n})
		in = append(in, t.whole[n])
	}
	slices.SortFunc(t.steps, func(a, b step) int { return lazy.Compare(a.node, b.node) })
	used := slices.Clone(roots)
	for _, s := range t.steps {
		used = append(used, s.in...)
	}
	for _, n := range used {
		if _, listed := t.index[n]; !listed && !t.varies[n] {
			add(step{node: n})
			in = append(in, t.dev.tensor(n))
		}
	}
	t.Sequences, t.Parameters = len(t.sequences), len(in)
	for _, s := range t.steps {
		if add(s); s.node.Role == lazy.Checked {
			t.checks = append(t.checks, s.in[1])
		}
	}
	return in
}

// A loop gives the results of a Repeat. It can stack any value of the body, and the compiler
// stores only those that are asked for, so a forward pass keeps just what a backward pass uses.
type loop struct {
	*turn
	repeat *Tensor
	in     []*Tensor
	status *Tensor // the greatest status word of any step, or nil
}

func newLoop(repeat *Tensor, in []*Tensor) *loop {
	l := &loop{turn: repeat.node().Note.(*turn), repeat: repeat, in: in}
	var words []*Tensor
	for _, word := range l.checks {
		words = append(words, l.stacked(word))
	}
	if words != nil {
		l.status = Concat(0, words...).Max()
	}
	return l
}

// field returns a result of the Repeat, which fails if a check in the body does.
func (l *loop) field(index int, dtype DType, shape []int) *Tensor {
	t := node(lazy.Op{Name: "Scan", Kind: graph.Field, DType: dtype, Shape: shape, Attr: []int{index}}, seedScan, l.repeat)
	if l.status == nil {
		return t
	}
	return t.as("Scan", lazy.Checked, passOn, l.status)
}

// last returns a carry after the last step.
func (l *loop) last(i int) *Tensor { return l.field(i, l.in[i].dtype, l.in[i].shape) }

// stacked returns the values that a node of the body has in all steps.
func (l *loop) stacked(n *lazy.Node) *Tensor {
	switch i := int(l.index[n]); {
	case i < len(l.Next) || i >= l.Parameters:
		return l.field(len(l.Next)+i, n.DType, l.stackedShape(n)).bounded(n.Bounds)
	case i < len(l.Next)+l.Sequences:
		return l.in[i]
	default:
		return l.in[i].expand(l.stackedShape(n))
	}
}

// keeps reports whether a backward pass reads a node from the forward one. It takes a view again, and
// repeats a kernel or a loop, which has no one value.
func (l *loop) keeps(s step) bool {
	i, ok := l.index[s.node]
	if !ok || int(i) < l.Parameters {
		return ok && int(i) < len(l.Next)+l.Sequences
	}
	kind := s.node.Kind
	return len(s.in) == 0 || s.node.Role != 0 || kind.Computes() && kind != graph.Kernel && kind != graph.Repeat
}
