package main

import (
	"fmt"
	"strings"
)

// fusions defines the chains of instructions that have one routine. The backend uses one wherever a loop has its
// chain, and tries them in this order, so a new one needs only a row here.
func (g *generator) fusions() {
	a, b, c, p, q := term{source: 0}, term{source: 1}, term{source: 2}, term{source: 3}, term{source: 4}
	centred := on("Sub", a, p)
	standardised := on("Mul", centred, q)
	clamped := on("Min", on("Max", a, p), q)
	gate := on("Mul", on("Add", clamped, b), c)
	for _, f := range []struct {
		name    string
		term    term
		sources int
		perRow  []string
	}{
		{"hardswish", on("Mul", a, gate), 3, []string{"p", "q"}},
		{"hardsigmoid", gate, 3, []string{"p", "q"}},
		{"nanToNum", on("Select", on("Ne", a, a), b, clamped), 2, []string{"p", "q"}},
		{"horner", on("FMA", a, on("FMA", a, on("FMA", a, b, c), p), q), 3, []string{"p", "q"}}, // three steps of a polynomial
		{"biasClamp", on("Min", on("Max", on("Add", a, b), p), q), 2, []string{"p", "q"}},       // the epilogues of convolutions
		{"residualReLU", on("Max", on("Add", on("Add", a, b), c), p), 3, []string{"p"}},
		{"biasReLU", on("Max", on("Add", a, b), p), 2, []string{"p"}},
		{"affineReLU", on("Max", on("FMA", a, b, c), p), 3, []string{"p"}},
		{"clamp", on("Min", on("Max", a, b), c), 3, nil},
		{"normalize", on("FMA", standardised, b, c), 3, []string{"p", "q"}},    // LayerNorm and GroupNorm,
		{"normalizeWeight", on("Mul", standardised, b), 2, []string{"p", "q"}}, // without a bias,
		{"standardize", standardised, 1, []string{"p", "q"}},                   // and without a weight
		{"rescale", on("Mul", on("Mul", a, p), b), 2, []string{"p"}},           // RMSNorm
		{"nanSum", on("ReduceSum", on("Select", on("Ne", a, a), p, a)), 1, []string{"p"}},
		{"deviations", on("ReduceSum", on("Mul", centred, centred)), 1, []string{"p"}},
	} {
		for _, k := range []kind{f32, f64} {
			const signature = "dst, a, b, c, p, q unsafe.Pointer, s *Strides, rows, n int, ahead uintptr"
			g.routine(fmt.Sprintf("fusion(backend.%s, Term%v).Run", k.name, f.term), f.name+k.name, signature, func() {
				if f.term.op == "ReduceSum" {
					g.across(reduction{op: "Add", kind: k, sources: 1, fused: &f.term.args[0]})
					return
				}
				g.eachElement(elementwise{result: k, sources: []kind{k, k, k}[:f.sources], perRow: f.perRow, f: func(g *generator, x []vector) vector {
					return f.term.of(g, x[:f.sources], x[f.sources:])
				}})
			})
		}
	}
}

// A term is the generator's form of a simd.Term.
type term struct {
	op     string
	args   []term
	source int
}

func on(op string, args ...term) term { return term{op: op, args: args} }

// String returns t as a literal of Go, without its type.
func (t term) String() string {
	if t.op == "" {
		return fmt.Sprintf("{Source: %d}", t.source)
	}
	var args []string
	for _, arg := range t.args {
		args = append(args, arg.String())
	}
	return fmt.Sprintf("{Op: backend.%s, Args: []Term{%s}}", t.op, strings.Join(args, ", "))
}

// of computes t from vectors of its sources.
func (t term) of(g *generator, sources, perRow []vector) vector {
	switch {
	case t.op == "" && t.source < len(sourceNames):
		return sources[t.source]
	case t.op == "":
		return perRow[t.source-len(sourceNames)]
	case t.op == "Select" && t.args[0].op == "Ne": // The mask need not become a Bool first.
		part := func(u term) vector { return u.of(g, sources, perRow) }
		return g.choose(g.compare("Eq", part(t.args[0].args[0]), part(t.args[0].args[1])), part(t.args[2]), part(t.args[1]))
	}
	var args []vector
	for i, arg := range t.args {
		if i > 0 && arg.String() == t.args[0].String() { // a square
			args = append(args, args[0])
		} else {
			args = append(args, arg.of(g, sources, perRow))
		}
	}
	return g.apply(t.op, args...)
}
