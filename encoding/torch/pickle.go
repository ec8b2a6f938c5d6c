package torch

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

// The Go libraries for pickle do not serve: og-rek lacks BUILD, which every state dict has, and gopickle
// allocates whatever length a file claims.

// Limits on the pickles of a file. A tensor takes about 30 instructions.
const (
	maxPickle       = 256 << 20 // bytes
	maxInstructions = 1 << 24
)

// What a pickle builds is nil, a bool, an int64, a *big.Int, a float64, a string, a *tensor, a *storage, or one of these.
type (
	tuple  []any
	list   struct{ items []any } // also a set
	dict   struct{ items []any } // keys and values in turn
	opaque struct{}              // what nobody can ask for, such as bytes
)

// The instructions that Python writes in protocols 2 to 5, named as in its module pickletools.
const (
	opMark, opStop, opPop, opPopMark, opProto, opFrame              = '(', '.', '0', '1', 0x80, 0x95
	opNone, opNewTrue, opNewFalse, opBinFloat                       = 'N', 0x88, 0x89, 'G'
	opInt, opBinInt, opBinInt1, opBinInt2, opLong1                  = 'I', 'J', 'K', 'M', 0x8a
	opShortBinString, opBinString                                   = 'U', 'T'
	opShortBinUnicode, opBinUnicode, opBinUnicode8                  = 0x8c, 'X', 0x8d
	opShortBinBytes, opBinBytes, opBinBytes8, opByteArray8          = 'C', 'B', 0x8e, 0x96
	opEmptyTuple, opTuple1, opTuple2, opTuple3, opTuple             = ')', 0x85, 0x86, 0x87, 't'
	opEmptyList, opAppend, opAppends                                = ']', 'a', 'e'
	opEmptySet, opAddItems, opFrozenSet                             = 0x8f, 0x90, 0x91
	opEmptyDict, opSetItem, opSetItems                              = '}', 's', 'u'
	opBinPut, opLongBinPut, opMemoize, opBinGet, opLongBinGet       = 'q', 'r', 0x94, 'h', 'j'
	opGlobal, opStackGlobal, opInst, opReduce, opBuild, opBinPersID = 'c', 0x93, 'i', 'R', 'b', 'Q'
)

// widths has the bytes in the little-endian number that follows an instruction.
var widths = [256]int{
	opProto: 1, opFrame: 8, opBinFloat: 8, opBinInt: 4, opBinInt1: 1, opBinInt2: 2, opLong1: 1,
	opShortBinString: 1, opBinString: 4, opShortBinUnicode: 1, opBinUnicode: 4, opBinUnicode8: 8,
	opShortBinBytes: 1, opBinBytes: 4, opBinBytes8: 8, opByteArray8: 8,
	opBinPut: 1, opLongBinPut: 4, opBinGet: 1, opLongBinGet: 4,
}

// An unpickler is pickle's stack machine. After its first error it builds nothing of use, and load stops.
type unpickler struct {
	r        *bufio.Reader
	offset   int // of the next byte
	steps    int
	storages map[string]*storage

	stack []any
	marks []int // heights of the stack
	memo  map[uint64]any
	err   error
}

func newUnpickler(r io.Reader) *unpickler {
	return &unpickler{r: bufio.NewReader(io.LimitReader(r, maxPickle)), storages: map[string]*storage{}}
}

// load returns the object of the next pickle.
func (u *unpickler) load() (any, error) {
	u.stack, u.marks, u.memo = nil, nil, map[uint64]any{}
	for ; u.steps < maxInstructions; u.steps++ {
		op := byte(u.number(1))
		if op == opStop {
			return u.pop(), u.err
		}
		if u.step(op, u.number(widths[op])); u.err != nil {
			return nil, u.err
		}
	}
	u.fail(fmt.Errorf("its pickle has more instructions than the limit of %d", maxInstructions))
	return nil, u.err
}

// step follows an instruction whose argument is n.
func (u *unpickler) step(op byte, n uint64) {
	switch op {
	case opProto, opFrame:
	case opMark:
		u.marks = append(u.marks, len(u.stack))
	case opPop:
		u.pop()
	case opPopMark:
		u.takeMarked()

	case opNone:
		u.push(nil)
	case opNewTrue, opNewFalse:
		u.push(op == opNewTrue)
	case opBinInt1, opBinInt2, opBinInt:
		u.push(int64(int32(n)))
	case opLong1:
		u.push(long(u.bytes(n)))
	case opInt: // Python 2 writes this for an int of more than 32 bits.
		x, err := strconv.ParseInt(u.line(), 10, 64)
		u.require(err == nil, "a number is not one")
		u.push(x)
	case opBinFloat:
		u.push(math.Float64frombits(bits.ReverseBytes64(n)))
	case opShortBinString, opBinString, opShortBinUnicode, opBinUnicode, opBinUnicode8:
		u.push(string(u.bytes(n)))
	case opShortBinBytes, opBinBytes, opBinBytes8, opByteArray8:
		u.bytes(n)
		u.push(opaque{})

	case opEmptyTuple:
		u.push(tuple{})
	case opTuple1, opTuple2, opTuple3:
		u.push(u.take(int(op-opTuple1) + 1))
	case opTuple, opFrozenSet:
		u.push(u.takeMarked())
	case opEmptyList, opEmptySet:
		u.push(&list{})
	case opAppend:
		u.extend(u.take(1))
	case opAppends, opAddItems:
		u.extend(u.takeMarked())
	case opEmptyDict:
		u.push(&dict{})
	case opSetItem:
		u.update(u.take(2))
	case opSetItems:
		u.update(u.takeMarked())

	case opBinPut, opLongBinPut:
		u.memo[n] = u.top()
	case opMemoize:
		u.memo[uint64(len(u.memo))] = u.top()
	case opBinGet, opLongBinGet:
		x, ok := u.memo[n]
		u.require(ok, "it refers to an object that it has not made")
		u.push(x)

	case opGlobal, opInst:
		u.push(u.global(u.line(), u.line()))
		u.require(op == opGlobal, "it makes an instance of a class")
	case opStackGlobal:
		name := u.take(2)
		u.push(u.global(as[string](u, name[0]), as[string](u, name[1])))
	case opReduce:
		call := u.take(2)
		u.push(u.call(call[0], as[tuple](u, call[1])))
	case opBuild: // It sets attributes, such as a state dict's _metadata, which hold no weights.
		u.pop()
		as[*dict](u, u.top())
	case opBinPersID:
		u.push(u.storage(as[tuple](u, u.pop())))
	default:
		u.require(false, fmt.Sprintf("it has the instruction %#02x, which no tensor or container needs", op))
	}
}

func (u *unpickler) fail(err error) { u.err = cmp.Or(u.err, err) }

func (u *unpickler) require(ok bool, otherwise string) {
	if !ok && u.err == nil {
		u.fail(fmt.Errorf("corrupt pickle: %s, near its byte %d", otherwise, u.offset))
	}
}

// as returns x as a T, or else fails.
func as[T any](u *unpickler, x any) T {
	v, ok := x.(T)
	u.require(ok, "an object is not of the type that its use needs")
	return v
}

func (u *unpickler) push(x any) { u.stack = append(u.stack, x) }

func (u *unpickler) pop() any { return u.take(1)[0] }

func (u *unpickler) top() any {
	if u.require(len(u.stack) > 0, "its stack is empty"); u.err != nil {
		return nil
	}
	return u.stack[len(u.stack)-1]
}

// take removes n objects from the stack.
func (u *unpickler) take(n int) tuple {
	taken, rest := make(tuple, n), len(u.stack)-n
	if u.require(rest >= 0 && (len(u.marks) == 0 || rest >= u.marks[len(u.marks)-1]), "its stack is empty"); u.err == nil {
		copy(taken, u.stack[rest:])
		u.stack = u.stack[:rest]
	}
	return taken
}

// takeMarked removes the last mark and all that is above it.
func (u *unpickler) takeMarked() tuple {
	if u.require(len(u.marks) > 0, "a mark is missing"); u.err != nil {
		return nil
	}
	height := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.take(len(u.stack) - height)
}

func (u *unpickler) extend(items tuple) {
	if l := as[*list](u, u.top()); u.err == nil {
		l.items = append(l.items, items...)
	}
}

func (u *unpickler) update(items tuple) {
	u.require(len(items)%2 == 0, "a key has no value")
	if d := as[*dict](u, u.top()); u.err == nil {
		d.items = append(d.items, items...)
	}
}

// number reads an unsigned number of up to 8 bytes.
func (u *unpickler) number(width int) (n uint64) {
	for i := range width {
		b, err := u.r.ReadByte()
		u.advance(1, err)
		n |= uint64(b) << (8 * i)
	}
	return n
}

// bytes reads n bytes. Its memory grows only as they arrive.
func (u *unpickler) bytes(n uint64) []byte {
	var data bytes.Buffer
	read, err := io.CopyN(&data, u.r, int64(min(n, maxPickle+1)))
	u.advance(int(read), err)
	return data.Bytes()
}

func (u *unpickler) line() string {
	line, err := u.r.ReadString('\n')
	u.advance(len(line), err)
	return strings.TrimSuffix(line, "\n")
}

// advance counts the bytes of a read, and notes its error.
func (u *unpickler) advance(n int, err error) {
	switch u.offset += n; {
	case errors.Is(err, io.EOF) && u.offset >= maxPickle:
		u.fail(fmt.Errorf("its pickle is over the limit of %d MiB", maxPickle>>20))
	case errors.Is(err, io.EOF):
		u.fail(input.Truncated("its pickle stops short"))
	default:
		u.fail(err)
	}
}

// long decodes an integer in little-endian two's complement.
func long(data []byte) any {
	slices.Reverse(data)
	x := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		x.Sub(x, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	if x.IsInt64() {
		return x.Int64()
	}
	return x
}
