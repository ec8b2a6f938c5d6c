package ops

import (
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/internal/callsite"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// NaNCheck makes it an [ErrNaN] for an evaluation to meet a NaN, even one that is masked later. The
// error names the first operation, or gradient of one, to give a NaN, and the line of the program that
// called it. If that was given an infinity, it names the operation that made it too. It is reported as an
// [ErrIndex] is, so Vars keep their values. This is for debugging: it makes everything several times slower.
func NaNCheck() DeviceOption { return func(o *deviceOptions) { o.Watch = true } }

// blamed returns a rule that gives the tensors that grad builds the origin "the gradient of" a call.
func (d *Device) blamed(grad rule, call callsite.Line) rule {
	call.Op = "the gradient of " + call.Op
	return func(c chain) *Tensor {
		since := d.evaluator().Now()
		g, site := grad(c), d.origins.at(call, nil).site
		d.evaluator().Revise(since, nodesOf(append(slices.Clip(*c.all), g)), func(n *lazy.Node, _ []*lazy.Node, rule any) any {
			n.Site = site
			return rule
		})
		return g
	}
}

// A suspect is a tensor of floats that one call passes to another, or that is asked for. What stays within an
// operation may be NaN by design.
type suspect struct {
	node   *lazy.Node
	site   *callsite.Site
	causes []*suspect // those that its call computed it from
	inf    *Tensor    // the number of the origin of an infinity in it, or 0
}

// suspects returns those of an evaluation of the roots, each after its causes.
func (f frontend) suspects(roots []*lazy.Node) (all []*suspect) {
	found, behind := map[*lazy.Node]*suspect{}, map[*lazy.Node][]*suspect{}
	pass := func(n *lazy.Node) []*suspect {
		if !n.DType.IsFloat() || n.Kind == graph.Kernel || n.Kind == graph.Repeat {
			return behind[n]
		}
		if found[n] == nil {
			found[n] = &suspect{node: n, site: n.Site, causes: behind[n]}
			all = append(all, found[n])
		}
		return []*suspect{found[n]}
	}
	f.evaluator().Unevaluated(roots, func(n *lazy.Node, in []*lazy.Node) {
		for _, x := range in {
			causes := behind[x]
			if x.Site != n.Site || x.Evaluated() {
				causes = pass(x)
			}
			for _, s := range causes {
				if !slices.Contains(behind[n], s) {
					behind[n] = append(behind[n], s)
				}
			}
		}
		if n.Kind == graph.Repeat {
			all = append(all, &suspect{node: n})
		}
		if slices.Contains(roots, n) {
			pass(n)
		}
	})
	slices.SortStableFunc(all, func(a, b *suspect) int { return lazy.Compare(a.node, b.node) })
	return all
}

// The status word of a NaN is rank·2²⁶ + infinity·2¹³ + origin, where the last two are numbers of origins and the rank is
// greatest for the oldest tensor. That is less than the word of any index out of range, which so comes first.
const nanShift = 2 * originBits

// Watch returns the check that makes a NaN a fault.
func (f frontend) Watch(roots []*lazy.Node) *lazy.Node {
	var words []*Tensor
	suspects := f.suspects(roots)
	for i, s := range suspects {
		rank := min(len(suspects)-i, 1<<(hostShift-nanShift)-1)
		if s.node.Kind == graph.Repeat {
			blame := firstNaN(f.tensor(s.node))
			words = append(words, blame.Add(rank<<nanShift).only(blame.Ne(literal(0))))
			continue
		}
		t, origin, given := f.tensor(s.node), f.origins.at(s.site.Line(), nil).number, f.constant(I64, 0)
		for _, cause := range s.causes {
			given = given.Maximum(cause.inf)
		}
		s.inf = t.Abs().Eq(literal(math.Inf(1))).Any().Cast(I64).Mul(Where(given.Eq(literal(0)), origin, given))
		words = append(words, t.Ne(t).Any().Cast(I64).Mul(given.Shl(literal(originBits)).Add(rank<<nanShift|origin)))
	}
	if words == nil {
		return nil
	}
	word := Stack(0, words...).Max()
	return word.as("IsNaN", lazy.Checked, nil, word).node()
}

// firstNaN returns the origins in the status word of the first step of a Scan that met a NaN, or 0.
func firstNaN(repeat *Tensor) *Tensor {
	l := &loop{turn: repeat.node().Note.(*turn), repeat: repeat}
	if l.nan < 0 {
		return repeat.dev.constant(I64, 0)
	}
	const origins = 1<<nanShift - 1
	words, earliness := l.field(len(l.Next)+int(l.nan), I64, []int{l.length}), repeat.dev.iota(I64, l.length)
	if !l.Reverse {
		earliness = earliness.Neg().Add(l.length)
	}
	return earliness.Shl(literal(nanShift)).Add(words.And(origins)).only(words.Ne(literal(0))).Max().And(origins)
}

func (f frontend) explainNaN(word int) error {
	nan := f.origins.numbered(word & originMask).site.Line()
	err := fmt.Errorf("%v%w came from %s", nan, ErrNaN, nan.Op)
	if number := word >> originBits & originMask; number != 0 {
		inf := f.origins.numbered(number).site.Line()
		err = fmt.Errorf("%w, which was given an infinity; %vthat came from %s", err, inf, inf.Op)
	}
	return err
}
