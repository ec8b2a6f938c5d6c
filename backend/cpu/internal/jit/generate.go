package jit

import (
	"encoding/binary"
	"math/bits"
)

// The code has these in its general registers, and in K1 the lanes of a row's last, partial vector:
//
//	DI  the addresses of the operands      BX  the rows that are left      AX  the position in the row
//	SI  their strides                      CX  the elements in a row       DX  whatever is needed next
const (
	dx = 2

	lanes      = 16
	allVectors = 1<<32 - 1
	allMasks   = 0b1111_1100
	partial    = masking(1)

	// One vector's steps mostly wait for each other, so those of several are interleaved.
	mostInterleaved = 4
)

// An emitter writes a chain's code, and assigns registers as it goes.
type emitter struct {
	*Chain
	code      []byte
	lastUse   []int
	held      []bool // values that stay in their registers throughout
	registers [][mostInterleaved]byte
	free      [2]uint32 // of vectors and of masks
	fewest    int       // vectors that have been free, or -1 once registers have run out
}

// generate returns c's code, or nil if registers are too few.
func generate(c *Chain) []byte {
	lastUse := make([]int, len(c.steps))
	for i, s := range c.steps {
		for _, arg := range s.Args[:s.Op.arity()] {
			lastUse[arg] = i
		}
	}
	start := func() *emitter {
		return &emitter{
			Chain: c, lastUse: lastUse, held: make([]bool, len(c.steps)), registers: make([][mostInterleaved]byte, len(c.steps)),
			free: [2]uint32{allVectors, allMasks}, fewest: 32,
		}
	}
	for width := mostInterleaved; width > 0; width /= 2 {
		rehearsal := start()
		if rehearsal.body(width, 0); rehearsal.fewest >= 0 {
			e := start()
			e.hold(rehearsal.fewest)
			e.rows(width)
			return e.code
		}
	}
	return nil
}

// uniform reports whether step i is the same all along a row, so that one register serves every vector.
func (e *emitter) uniform(i Value) bool {
	s := e.steps[i]
	return s.Op == Constant || s.Op == load && !e.operands[s.Bits].Adjacent
}

// hold loads up to the given number of the values that never change.
func (e *emitter) hold(spare int) {
	for i, s := range e.steps {
		if spare > 0 && e.uniform(Value(i)) && (s.Op == Constant || !e.operands[s.Bits].Moves) {
			e.spread(Value(i))
			e.held[i], spare = true, spare-1
		}
	}
}

func (e *emitter) bytes(code ...byte) { e.code = append(e.code, code...) }

// with appends an instruction that ends in 32 bits.
func (e *emitter) with(n int, code ...byte) {
	e.code = binary.LittleEndian.AppendUint32(append(e.code, code...), uint32(n))
}

// jump appends a jump to an earlier place.
func (e *emitter) jump(to int, code ...byte) { e.with(to-len(e.code)-len(code)-4, code...) }

// unless appends a jump over what body appends.
func (e *emitter) unless(condition byte, body func()) {
	e.with(0, 0x0f, condition)
	from := len(e.code)
	body()
	binary.LittleEndian.PutUint32(e.code[from-4:], uint32(len(e.code)-from))
}

func (e *emitter) rows(widest int) {
	const greater, atLeast = 0x8f, 0x8d
	row := len(e.code)
	e.bytes(0x31, 0xc0) // XOR EAX, EAX
	for width := widest; width > 0; width /= 2 {
		loop := len(e.code)
		e.with(width*lanes, 0x48, 0x8d, 0x90) // LEA RDX, [RAX + n]
		e.bytes(0x48, 0x39, 0xca)             // CMP RDX, RCX
		e.unless(greater, func() {
			e.body(width, 0)
			if e.with(width*lanes, 0x48, 0x05); width == widest { // ADD RAX, n
				e.jump(loop, 0xe9)
			}
		})
	}
	e.bytes(0x48, 0x39, 0xc8) // CMP RAX, RCX
	e.unless(atLeast, func() { e.body(1, partial) })
	for i, o := range e.operands {
		if o.Moves {
			e.with(8*i, 0x48, 0x8b, 0x96) // MOV RDX, [RSI + n]
			e.with(8*i, 0x48, 0x01, 0x97) // ADD [RDI + n], RDX
		}
	}
	e.bytes(0x48, 0xff, 0xcb) // DEC RBX
	e.jump(row, 0x0f, greater)
	e.bytes(0xc3) // RET
}

// body appends the steps for width vectors, from the position on.
func (e *emitter) body(width int, m masking) {
	for i, s := range e.steps {
		switch v := Value(i); {
		case e.held[i]:
		case e.uniform(v):
			e.spread(v)
		case s.Op.accesses():
			e.address(s)
			for j := range width {
				e.access(v, j, m)
			}
		default:
			for j := range width {
				e.compute(v, j)
			}
		}
		for _, arg := range s.Args[:s.Op.arity()] {
			if e.uniform(arg) && !e.held[arg] && e.lastUse[arg] == i {
				e.free[0] |= 1 << e.registers[arg][0]
			}
		}
	}
}

func (e *emitter) class(v Value) *uint32 { return &e.free[bit(e.steps[v].Op.compares())] }

// take gives vector j of v a register.
func (e *emitter) take(v Value, j int) byte {
	free := e.class(v)
	if *free == 0 {
		e.fewest = -1
	}
	r := byte(bits.TrailingZeros32(*free))
	*free &^= 1 << r
	e.registers[v][j], e.fewest = r, min(e.fewest, bits.OnesCount32(e.free[0]))
	return r
}

// dies reports whether step v is the last to need an argument that has a register for each vector.
func (e *emitter) dies(arg, v Value) bool { return e.lastUse[arg] == int(v) && !e.uniform(arg) }

// release frees the registers of those arguments of v, in vector j, that nothing else needs.
func (e *emitter) release(v Value, j int) {
	s := &e.steps[v]
	for _, arg := range s.Args[:s.Op.arity()] {
		if e.dies(arg, v) {
			*e.class(arg) |= 1 << e.registers[arg][j]
		}
	}
}

// address puts that of a step's operand in DX.
func (e *emitter) address(s Step) { e.with(8*int(s.Bits), 0x48, 0x8b, 0x97) } // MOV RDX, [RDI + n]

// spread fills a register with a uniform value.
func (e *emitter) spread(v Value) {
	s, r := e.steps[v], e.take(v, 0)
	e.registers[v] = [mostInterleaved]byte{r, r, r, r}
	if s.Op == Constant {
		e.with(int(s.Bits), 0xba) // MOV EDX, n
	} else if e.address(s); e.operands[s.Bits].Size == 4 {
		e.code = append(vbroadcastss.prefix(e.code, r, 0, 0, 0), r&7<<3|dx)
		return
	} else {
		e.bytes(0x0f, 0xb5+byte(e.operands[s.Bits].Size), 0x12) // MOVZX EDX, [RDX]
	}
	e.code = vpbroadcastdOf.onRegisters(e.code, r, 0, dx, 0)
}

// access loads, stores or prefetches vector j, at DX + size·(AX + lanes·j).
func (e *emitter) access(v Value, j int, m masking) {
	s, r := e.steps[v], byte(1)
	size := e.operands[s.Bits].Size
	switch s.Op {
	case load:
		r = e.take(v, j)
		e.code = loads[size].prefix(e.code, r, 0, 0, m|m*zeroing)
	case store:
		r = e.registers[s.Args[0]][j]
		e.code = stores[size].prefix(e.code, r, 0, 0, m)
		e.release(v, j)
	default:
		if j*size%4 != 0 { // It shares a line with the one before.
			return
		}
		e.bytes(0x0f, 0x18) // PREFETCHT0
	}
	e.with(j*lanes*size, 0b10<<6|r&7<<3|0b100, byte(size/2)<<6|dx)
}

func (e *emitter) compute(v Value, j int) {
	s, o := e.steps[v], opcodes[e.steps[v].Op]
	a, b, c := e.registers[s.Args[0]][j], e.registers[s.Args[1]][j], e.registers[s.Args[2]][j]
	if s.Op == VFMADD231PS {
		sum := c
		if !e.dies(s.Args[2], v) {
			sum = e.take(v, j)
			e.code = vmovaps.onRegisters(e.code, sum, 0, c, 0)
		}
		e.release(v, j)
		e.free[0] &^= 1 << sum
		e.registers[v][j], e.code = sum, o.onRegisters(e.code, sum, a, b, 0)
		return
	}
	e.release(v, j)
	switch r := e.take(v, j); s.Op.arity() {
	case 1:
		e.code = o.onRegisters(e.code, r, 0, a, 0)
	case 2:
		e.code = o.onRegisters(e.code, r, a, b, 0)
	default:
		e.code = o.onRegisters(e.code, r, a, b, masking(c&7))
	}
	if s.Op.immediate() {
		e.bytes(byte(s.Bits))
	}
}
