package body

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/ptx/internal/asm"
)

// In a sketch (see package asm) a Batch prints nothing. The Printer notes once all that it looks at in its loop,
// and a Batch notes its points and each thing that it is asked for.

// noteLoop notes the body, and of each number that is passed as a parameter, what the code may rely on.
func (p *Printer) noteLoop() {
	k := p.k
	k.Note(p.Index.Size(), len(p.loop.Axes), len(p.loop.AxesOf(true)), len(p.loop.Args), len(p.loop.Body))
	for i, in := range p.loop.Body {
		k.Note(int(in.Op), int(in.Type), in.Args[0], in.Args[1], in.Args[2], in.Index, p.stages[i].Pass, asm.Flag(p.stages[i].Varies))
		if in.Op == backend.Const && in.Type == backend.Bool {
			k.Note(int(in.Bits))
		}
	}
	for _, o := range p.loop.Args {
		alignment := func(n int) int { return bits.TrailingZeros(uint(n | VectorBytes/o.DType.Size())) }
		k.Note(int(o.DType), alignment(o.Offset), alignment(o.IndexStride))
		for _, stride := range o.Strides {
			k.Note(alignment(stride))
		}
	}
}

// declare passes the parameters that some instructions use. A sketch thus has them too, in the same order.
func (p *Printer) declare(instrs []int) {
	for _, i := range instrs {
		switch in := &p.loop.Body[i]; {
		case in.Op == backend.Load || in.Op == backend.Gather || in.Op == backend.Store:
			if strides, pointer := p.stridesOf(in.Index), p.pointer(in.Index); p.k.Sketching() {
				p.k.NoteValues(pointer)
				p.k.NoteValues(strides...)
			}
		case in.Op == backend.Const && in.Type != backend.Bool:
			if c := p.constant(i); p.k.Sketching() {
				p.k.NoteValues(c)
			}
		case in.Op == backend.Div || in.Op == backend.Rem:
			if d, ok := p.divisor(in.Args[1]); ok && p.k.Sketching() {
				p.k.NoteValues(d.Value)
			}
		}
	}
}

// notePoints notes a new batch.
func (b *Batch) notePoints() {
	k := b.p.k
	for _, point := range b.Points {
		for _, c := range point {
			k.NoteValues(c.Base, c.Valid)
			k.Note(c.Multiple, c.Plus)
		}
	}
}

// The things that a Batch is asked for.
const (
	askedValue = iota
	askedDefine
	askedCompute
	askedLoad
	askedWrite
	askedPrefetch
)

// noted reports whether this is a sketch. If so, it notes a request.
func (b *Batch) noted(request int, instrs ...int) bool {
	k := b.p.k
	if !k.Sketching() {
		return false
	}
	rows := -1
	if b.Rows != nil {
		rows = b.Rows.number
	}
	k.Note(request, b.number, rows)
	k.Note(instrs...)
	if b.Aligned != nil {
		for _, operand := range slices.Sorted(maps.Keys(b.Aligned)) {
			k.Note(operand, b.Aligned[operand])
		}
	}
	k.Placeholder(asm.U32)
	return true
}

func (b *Batch) notePlaces(places ...Place) {
	for _, place := range places {
		b.p.k.NoteValues(place.Base, place.Valid)
		b.p.k.Note(len(place.Space), place.Offset, place.Align)
	}
}

// sketched stands for the results of an instruction in a sketch.
var sketched = []element{}
