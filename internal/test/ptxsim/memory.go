package ptxsim

import (
	"encoding/binary"
	"slices"
	"strings"
)

func init() {
	define("ld.param", loadParam)
	define("ld", load)
	define("st", func(in *instruction) step { return update(in, nil, nil) })
	define("red", func(in *instruction) step { return update(in, atomicOp(in), nil) })
	define("atom", func(in *instruction) step { return update(in, atomicOp(in), in.operands[0].list()) })
	define("cp.async.cg", copyAsync)
	define("cp.async.ca", copyAsync)
	define("cp.async.commit_group", commitGroup(copies))
	define("cp.async.wait_group", awaitGroups(copies))
}

// spanShift places each span far from the others, so that an address tells which one it is meant for.
const spanShift = 44

// An access is what an instruction does to memory.
type access uint8

const (
	reading access = iota
	writing
	updating // atomically
)

// global returns n bytes of a span.
func (g *grid) global(address uint64, n int) []byte {
	span := int((address+1<<(spanShift-1))>>spanShift) - 1
	if span < 0 || span >= len(g.spans) {
		faultf("address %#x is in no span", address)
	}
	return within(g.spans[span], int(address)-(span+1)<<spanShift, n)
}

func within(memory []byte, offset, n int) []byte {
	if offset < 0 || offset+n > len(memory) {
		faultf("%d bytes at %d, of %d", n, offset, len(memory))
	}
	return memory[offset:][:n]
}

// memory returns the n bytes, aligned to n, that an [address] names for a lane.
func (w *warp) memory(space string, o operand, lane, n int, how access) []byte {
	address := w.in(o.parts[0])[lane] + uint64(o.offset)
	if address%uint64(n) != 0 {
		faultf("%d bytes at the misaligned %#x", n, address)
	}
	switch space {
	case "global":
		return w.global(address, n)
	case "const":
		return within(w.constants, int(address), n)
	default:
		if uint32(address)>>rankShift > 0 {
			other, offset := w.owner(int(uint32(address)))
			return within(other.shared, offset, n)
		}
		bytes := within(w.shared, int(uint32(address)), n)
		w.races.note(w, int(uint32(address)), n, how)
		return bytes
	}
}

// space returns the first state space that an opcode names.
func (in *instruction) space() string {
	for _, word := range in.words {
		if word, _, _ = strings.Cut(word, "::"); word == "global" || word == "shared" || word == "const" {
			return word
		}
	}
	faultf("no state space")
	return ""
}

func get(b []byte) uint64 {
	var word [8]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}

func put(b []byte, v uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], v)
	copy(b, word[:])
}

// argument returns the value of parameter i.
func (g *grid) argument(i int) uint64 {
	p := g.launch.Params[i]
	if p.Address {
		return uint64(p.Span+1)<<spanShift + p.Value
	}
	return p.Value
}

func loadParam(in *instruction) step {
	i := slices.Index(in.function.params, in.operands[1].parts[0].name)
	return func(w *warp, _ uint32) { *w.in(in.operands[0]) = *splat(w.argument(i)) }
}

func load(in *instruction) step {
	space, size, registers := in.space(), in.kind(0).bits/8, in.operands[0].list()
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			bytes := w.memory(space, in.operands[1], lane, size*len(registers), reading)
			for i, r := range registers {
				w.in(r)[lane] = get(bytes[i*size:][:size])
			}
		}
	}
}

func atomicOp(in *instruction) formula {
	for _, word := range []string{"add", "min", "max", "and", "or", "xor"} {
		if in.has(word) {
			f := formulas[word](in)
			if in.kind(0) != f32 || in.space() != "global" {
				return f
			}
			return func(a, b, _ uint64) uint64 { return flush(f(flush(a), flush(b), 0)) } // as the hardware does
		}
	}
	faultf("unknown atomic operation")
	return nil
}

// update decodes a store or, given how to combine, an atomic operation that may keep the old values.
func update(in *instruction, combine formula, old []operand) step {
	last := len(in.operands) - 1
	space, size, values := in.space(), in.kind(0).bits/8, in.operands[last].list()
	how := writing
	if combine != nil {
		how = updating
	}
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			bytes := w.memory(space, in.operands[last-1], lane, size*len(values), how)
			for i, value := range values {
				element, v := bytes[i*size:][:size], w.in(value)[lane]
				if old != nil {
					w.in(old[i])[lane] = get(element)
				}
				if combine != nil {
					v = combine(get(element), v, 0)
				}
				put(element, v)
			}
		}
	}
}

// deferred is a warp's asynchronous work of one kind, in groups. It takes effect as late as it
// may: when it is waited for.
type deferred struct {
	groups [][]func()
	open   []func()
}

// The kinds of deferred work.
const (
	copies = iota
	products
)

func (d *deferred) add(finish func()) { d.open = append(d.open, finish) }

func commitGroup(work int) func(*instruction) step {
	return func(*instruction) step {
		return func(w *warp, _ uint32) {
			d := &w.deferred[work]
			d.groups, d.open = append(d.groups, d.open), nil
		}
	}
}

// awaitGroups decodes an instruction that finishes all groups but the latest few.
func awaitGroups(work int) func(*instruction) step {
	return func(in *instruction) step {
		return func(w *warp, _ uint32) {
			for d := &w.deferred[work]; len(d.groups) > int(in.operands[0].immediate[0]); d.groups = d.groups[1:] {
				for _, finish := range d.groups[0] {
					finish()
				}
			}
		}
	}
}

func copyAsync(in *instruction) step {
	n, last := int(in.operands[2].immediate[0]), len(in.operands)-1
	if in.has("L2::cache_hint") {
		last--
	}
	return func(w *warp, mask uint32) {
		for lane := range each(mask) {
			to, from := w.memory("shared", in.operands[0], lane, n, writing), make([]byte, n)
			address := w.sharedAddress(in.operands[0], lane)
			if valid := uint32(w.in(in.operands[last])[lane]); valid > 0 {
				copy(from[:valid], w.memory("global", in.operands[1], lane, n, reading))
			}
			copy(to, slices.Repeat([]byte{poison}, n))
			w.deferred[copies].add(func() {
				w.races.note(w, address, n, writing)
				copy(to, from)
			})
		}
	}
}
