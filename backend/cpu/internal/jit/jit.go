// Package jit compiles a chain of elementwise operations to AVX-512 at run time, so that values pass from one to the next
// in registers. It imports nothing of Weft's.
//
// Each operation is a [Formula] that the generator of package simd has recorded from the routine that does it alone, so
// a chain gives the same bits as those routines in turn. They are also what runs where memory may not be executed.
package jit

import (
	"encoding/binary"
	"runtime"
	"sync"
	"unsafe"
)

// A Value is the result of a [Step]: 16 lanes of 32 bits, or a mask of them.
type Value uint16

// A Step is one instruction on earlier values.
type Step struct {
	Op   Op
	Args [3]Value
	Bits uint32 // a constant, an immediate operand, or the number of an Operand
}

// A Formula computes its last step, or if it has none its first argument. Values 0 to 2 are its arguments, and the
// steps follow.
type Formula []Step

// An Operand is a matrix in memory. Elements of fewer than four bytes are the low bits of their lanes.
type Operand struct {
	Size     int  // of an element
	Adjacent bool // whether the elements of a row are; otherwise the row has only one
	Moves    bool // whether the rows differ
}

// A Chain is steps for each element of a matrix. Its operands are numbered in the order in which they are given.
type Chain struct {
	steps    []Step
	operands []Operand
	known    map[Step]Value
}

func (c *Chain) add(s Step) Value {
	v, ok := c.known[s]
	if !ok {
		if v, c.steps = Value(len(c.steps)), append(c.steps, s); c.known == nil {
			c.known = map[Step]Value{}
		}
		c.known[s] = v
	}
	return v
}

func (c *Chain) access(op Op, o Operand, v Value) Value {
	c.operands = append(c.operands, o)
	return c.add(Step{op, [3]Value{v}, uint32(len(c.operands) - 1)})
}

// Load returns the elements of o.
func (c *Chain) Load(o Operand) Value { return c.access(load, o, 0) }

// Store writes v to o, whose elements are adjacent.
func (c *Chain) Store(o Operand, v Value) { c.access(store, o, v) }

// Prefetch asks for the elements of o, which need not exist.
func (c *Chain) Prefetch(o Operand) { c.access(prefetch, o, 0) }

// Apply returns f of up to three arguments.
func (c *Chain) Apply(f Formula, args ...Value) Value {
	values, result := make([]Value, 3, 3+len(f)), args[0]
	copy(values, args)
	for _, s := range f {
		for i := range s.Op.arity() {
			s.Args[i] = values[s.Args[i]]
		}
		result = c.add(s)
		values = append(values, result)
	}
	return result
}

// key returns what decides c's code, which has no sizes or strides in it.
func (c *Chain) key() string {
	key := make([]byte, 0, 12*len(c.steps))
	for _, s := range c.steps {
		key = binary.LittleEndian.AppendUint32(append(key, byte(s.Op)), s.Bits)
		for _, arg := range s.Args {
			key = binary.LittleEndian.AppendUint16(key, uint16(arg))
		}
		if s.Op.accesses() {
			o := c.operands[s.Bits]
			key = append(key, byte(o.Size)|bit(o.Adjacent)<<4|bit(o.Moves)<<5)
		}
	}
	return string(key)
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}

// A Routine is a chain's code, which is unmapped when the collector finds it unused.
type Routine struct{ code []byte }

// Run covers rows > 0 of n elements. It takes the address of each operand, which it changes, and the bytes between its rows.
func (r *Routine) Run(addresses *uintptr, strides *int, rows, n int) {
	call(unsafe.Pointer(&r.code[0]), addresses, strides, rows, n)
	runtime.KeepAlive(r)
}

// A Compiler keeps the routines that it has made, for loops that differ only in their sizes.
type Compiler struct {
	mu       sync.Mutex
	routines map[string]*Routine
}

// NewCompiler returns nil if the system gives no memory to execute, so that loops are planned without chains from the start.
func NewCompiler() *Compiler {
	if install([]byte{0xc3}) == nil { // RET
		return nil
	}
	return new(Compiler)
}

// mostRoutines is how many a Compiler keeps before it starts afresh.
const mostRoutines = 1024

// Compile returns c's routine, or nil if it needs too many registers or the system gives no memory to execute.
func (k *Compiler) Compile(c *Chain) *Routine {
	key := c.key()
	k.mu.Lock()
	defer k.mu.Unlock()
	r, ok := k.routines[key]
	if ok {
		return r
	}
	if code := generate(c); code != nil {
		r = install(code)
	}
	if k.routines == nil || len(k.routines) == mostRoutines {
		k.routines = map[string]*Routine{}
	}
	k.routines[key] = r
	return r
}
