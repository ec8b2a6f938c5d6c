package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A recorder is a machine that writes down the arithmetic of an elementwise routine for AVX-512 as a jit.Formula.
// The register of a vector points to the number of its present value.
type recorder struct {
	machine // for width and has
	steps   []string
}

// record enters the formula of e, if all its elements fit lanes of 32 bits as they are. Package simd adds to Sin and Cos.
func (g *generator) record(e elementwise, entry string) {
	unfit := func(k kind) bool { return k.size == 8 || k == f16 }
	if g.width() != 64 || e.wide || unfit(e.result) || slices.ContainsFunc(e.sources, unfit) || e.op == "Sin" || e.op == "Cos" {
		return
	}
	r := &recorder{machine: g.machine}
	var x []vector
	for i, k := range e.sources {
		x = append(x, vector{&i, laneFor(k, 4)})
	}
	if result := *e.f(&generator{machine: r, target: g.target}, x).register.(*int); result != 0 && result != 2+len(r.steps) {
		panic(entry + " does not end with its result")
	}
	fmt.Fprintf(&g.entries, "s.%s = jit.Formula{%s}\n", entry, strings.Join(r.steps, ", "))
}

func (r *recorder) step(k kind, op string, bits uint64, args ...vector) vector {
	var values [3]int
	for i, arg := range args {
		values[i] = *arg.register.(*int)
	}
	value := 3 + len(r.steps)
	r.steps = append(r.steps, fmt.Sprintf("{Op: jit.%s, Args: [3]jit.Value{%d, %d, %d}, Bits: %#x}", op, values[0], values[1], values[2], bits))
	return vector{&value, k}
}

func (r *recorder) constant(k kind, bits uint64) vector { return r.step(k, "Constant", bits) }

func (r *recorder) do(op string, args ...vector) vector {
	switch k := args[0].kind; {
	case op == "ToInt":
		return r.step(i32, "VCVTTPS2DQ", 0, args...)
	case op == "ToFloat":
		return r.step(f32, "VCVTDQ2PS", 0, args...)
	case op == "Shr" && k == u32:
		return r.step(k, "VPSRLVD", 0, args...)
	case x86Bits[op] != "":
		return r.step(k, x86Bits[op], 0, args...)
	case x86Rounding[op] != 0:
		return r.step(k, "VRNDSCALEPS", uint64(x86Rounding[op]), args...)
	case k.float:
		return r.step(k, cmp.Or(x86Floats[op], map[string]string{"FMA": "VFMADD231"}[op])+"PS", 0, args...)
	default:
		return r.step(k, x86Integers[op]+"D", 0, args...)
	}
}

func (r *recorder) shift(v vector, n int) vector {
	if n < 0 {
		return r.step(v.kind, "VPSRLVD", 0, v, r.constant(i32, uint64(-n)))
	}
	return r.step(v.kind, "VPSLLVD", 0, v, r.constant(i32, uint64(n)))
}

func (r *recorder) accumulate(sum, a, b vector) {
	*sum.register.(*int) = *r.do("FMA", a, b, sum).register.(*int)
}

func (r *recorder) compare(op string, a, b vector) mask {
	if a.float {
		return r.step(boolean, "VCMPPS", uint64(x86Predicates[op]), a, b)
	}
	return r.step(boolean, "VPCMPD", map[string]uint64{"Eq": 0, "Lt": 1}[op], a, b)
}

func (r *recorder) choose(m mask, yes, no vector) vector {
	return r.step(yes.kind, "VBLENDMPS", 0, no, yes, m.(vector))
}
