package ptx

import (
	"hash/maphash"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// A Generator generates for one target, and remembers its code, so that a kernel at new sizes seldom needs more.
// It is safe for concurrent use.
type Generator struct {
	target  Target
	sources asm.Sources
	twins   twins

	mu    sync.Mutex
	kinds map[uint64][]string // of the programs that it has printed, by their kernels' [structure]
}

// maxStructures bounds the kernels whose programs are remembered.
const maxStructures = 4096

// NewGenerator returns a Generator for a target.
func NewGenerator(target Target) *Generator { return &Generator{target: target} }

// Generate is the function [Generate]. The first program's code may then serve [Generator.General] too.
func (g *Generator) Generate(kernel backend.Kernel) ([]Program, error) {
	programs, err := Generate(kernel, g.target)
	if err != nil {
		return nil, err
	}
	sketches, err := Generate(kernel, asm.Sketching(g.target, &g.sources))
	if err != nil {
		return nil, err
	}
	g.remember(kernel, sketches[0], programs[0])
	return programs, nil
}

// General returns a program for a kernel whose sizes are unlikely to recur. Where that costs little speed, the
// program has code that g has returned before, and then only its parameters are computed. For a deterministic
// target it is the first of [Generate]'s, so that results do not depend on what came before.
func (g *Generator) General(kernel backend.Kernel) (Program, error) {
	return g.twins.program(kernel, g.general)
}

func (g *Generator) general(kernel backend.Kernel) (Program, error) {
	target := g.target
	if !target.Deterministic {
		g.mu.Lock()
		kinds := g.kinds[structure(kernel)]
		g.mu.Unlock()
		if kinds != nil {
			sketches, _ := Generate(kernel, asm.Sketching(asm.ForVaryingSizes(target, kinds...), &g.sources)) // An error recurs below.
			if i := slices.IndexFunc(sketches, asm.Complete); i >= 0 {
				return sketches[i], nil
			}
		}
		target = asm.ForVaryingSizes(target)
	}
	sketches, err := Generate(kernel, asm.Sketching(target, &g.sources))
	if err != nil {
		return Program{}, err
	}
	programs := sketches
	if !asm.Complete(sketches[0]) {
		if programs, err = Generate(kernel, target); err != nil {
			return Program{}, err
		}
	}
	g.remember(kernel, sketches[0], programs[0])
	return programs[0], nil
}

func (g *Generator) remember(kernel backend.Kernel, sketch, program Program) {
	g.sources.Remember(sketch, program)
	key, kind := structure(kernel), asm.Kind(program)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.kinds == nil || len(g.kinds) >= maxStructures {
		g.kinds = map[uint64][]string{}
	}
	if !slices.Contains(g.kinds[key], kind) {
		g.kinds[key] = append(slices.Clip(g.kinds[key]), kind)
	}
}

var structureSeed = maphash.MakeSeed()

// structure hashes what a kernel does, without its sizes. A collision only costs a sketch.
func structure(kernel backend.Kernel) uint64 {
	var h maphash.Hash
	h.SetSeed(structureSeed)
	for _, o := range kernel.Operands() {
		maphash.WriteComparable(&h, [2]int{int(o.DType), slices.Index(o.Strides, 1)})
	}
	loop, _ := spec.Inner(kernel).(*backend.Loop)
	if fused, ok := spec.Inner(kernel).(*backend.Fused); ok {
		loop = fused.Tail
	}
	if loop != nil {
		for _, in := range loop.Body {
			_ = h.WriteByte(byte(in.Op)) // It never fails.
		}
	}
	return h.Sum64()
}
