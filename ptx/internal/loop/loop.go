// Package loop lays a [backend.Loop] out over blocks and threads. It imports nest, asm, and body for
// the code at each point.
//
// A loop without reductions is a map, or a transposition if its operands disagree on the order of
// memory. In any other, a group of threads shares each row. Where rows are too few to fill the
// device, the loop is rewritten as several, which hand on partial results through scratch.
package loop

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
)

// Generate returns the programs for a loop: one, or if it is long enough to repay timing them, one
// for each manner that makes a difference.
func Generate(l *backend.Loop, target asm.Target) ([]asm.Program, error) {
	const long = 128 << 10 // bytes for each multiprocessor
	if err := body.Check(l); err != nil {
		return nil, err
	}
	n := shaped{nest.Of(l, 0)}
	c := asm.Candidates{Target: target}
	tried := manners[:1]
	if asm.SizesVary(target) {
		tried = []manner{general, manners[0]}
	} else if n.traffic() >= long*target.Multiprocessors && n.hasRows() && n.Passes() > 1 {
		tried = manners
	}
	var err error
	for _, m := range tried {
		c.Add(m.name, func() (found []asm.Program) {
			s := NewSequence(m.name, l, target)
			s.manner = m
			if n.ColumnSums() == nil {
				s.Add(n.Nest)
			} else if err = s.sumColumns(normalised(n.Live())); err != nil {
				return nil
			}
			if !slices.ContainsFunc(c.Programs, func(p asm.Program) bool { return reflect.DeepEqual(p.Launches, s.program.Launches) }) {
				found, err = s.Programs()
			}
			return found
		})
	}
	if c.Programs == nil {
		return nil, err
	}
	return c.Programs, nil
}

// A manner is how threads hold a row over several passes. More in flight for each thread leaves
// registers for fewer threads, and which is faster depends on the body and the length of the row.
type manner struct {
	name  string
	thick bool // a thread holds twice the usual vectors
	early int  // a thread with up to this many points loads what all rows share along with its own

	general bool // it takes every loop for a large one, so that its code serves all sizes
}

var (
	manners = []manner{
		{name: "loop", early: 8},
		{name: "loop-thick", thick: true, early: 16},
		{name: "loop-late", early: 4},
		{name: "loop-thick-late", thick: true, early: 4},
	}
	general = manner{name: "loop-general", early: 8, general: true}
)

// shares returns how often the device could give each multiprocessor so many of some threads.
func (s *Sequence) shares(threads, each int) int {
	if s.manner.general {
		return math.MaxInt32
	}
	return threads / (each * s.Target.Multiprocessors)
}

// A Sequence is a program under construction.
type Sequence struct {
	Target asm.Target

	manner      manner
	combining   bool // whether its loops add up parts, which are in the L2 cache
	scratchSpan int
	program     asm.Program
}

// Continue returns a sequence that goes on with a program for a kernel.
func Continue(p asm.Program, kernel backend.Kernel, target asm.Target) *Sequence {
	s := NewSequence(p.Name, kernel, target)
	s.program = p
	return s
}

// NewSequence starts a program for a kernel.
func NewSequence(name string, kernel backend.Kernel, target asm.Target) *Sequence {
	target.Multiprocessors = max(target.Multiprocessors, 1)
	return &Sequence{Target: target, manner: manners[0], scratchSpan: len(kernel.Operands()), program: asm.Program{Name: name}}
}

// Temporary reserves a row-major array in scratch.
func (s *Sequence) Temporary(t backend.DType, shape ...int) nest.Array {
	offset := asm.CeilDiv(s.program.Scratch, backend.Align) * backend.Align
	s.program.Scratch = offset + nest.Volume(shape)*t.Size()
	return nest.Array{Operand: backend.Operand{DType: t, Offset: offset / t.Size(), Strides: nest.RowMajor(shape)}, Span: s.scratchSpan}
}

// Launch appends a launch.
func (s *Sequence) Launch(l asm.Launch) { s.program.Launches = append(s.program.Launches, l) }

// Add appends the launches that run a loop.
func (s *Sequence) Add(l nest.Nest) {
	switch n := normalised(l.Live()); {
	case len(n.Body) == 0:
	case !n.hasRows():
		if rows, ok := n.withInnermost(n.fastest()).byChannel(); ok {
			if t, ok := s.tilePiped(rows); ok {
				s.tiled(rows, t)
				return
			}
		}
		s.Map(n.Nest, "map"+n.name(), maxWidth, func(_ *asm.Kernel, b *body.Batch) { b.Compute(n.Stores()...) })
	default:
		s.reduce(n)
	}
}

// Program returns the program so far.
func (s *Sequence) Program() asm.Program { return s.program }

// Programs returns the finished program, unless it is beyond the limits of a launch.
func (s *Sequence) Programs() ([]asm.Program, error) {
	const paramBytes = 4096
	for _, l := range s.program.Launches {
		if l.Grid[0] > math.MaxInt32 || 8*len(l.Params) > paramBytes {
			return nil, fmt.Errorf("ptx: %s needs %d blocks and %d parameters: %w",
				l.Entry, l.Grid[0], len(l.Params), errors.ErrUnsupported)
		}
	}
	return []asm.Program{s.program}, nil
}

// name lists the most telling operations of the body, each after an underscore.
func (n shaped) name() string {
	var telling, plain []string
	for _, in := range n.Body {
		word := "_" + strings.TrimPrefix(in.Op.String(), "reduce.")
		switch {
		case in.Op == backend.Const || in.Op == backend.Load || in.Op == backend.Store:
		case slices.Contains(telling, word):
		case in.Op == backend.Gather || in.Op >= backend.Sqrt && in.Op <= backend.Pow || in.Op >= backend.Philox:
			telling = append(telling, word)
		case !slices.Contains(plain, word):
			plain = append(plain, word)
		}
	}
	words := slices.Concat(telling, slices.DeleteFunc(plain, func(w string) bool { return slices.Contains(telling, w) }))
	if len(words) == 0 {
		return "_copy"
	}
	return strings.Join(words[:min(len(words), 4)], "")
}
