package main

// A machine emits the instructions of one instruction set. The routines are written against it
// once, in terms of any number of registers, and the machine assigns the real ones.
type machine interface {
	// width returns the bytes in a vector.
	width() int
	// has reports whether do supports an operation on lanes of a kind.
	has(op string, k kind) bool

	// begin and end enclose a function, whose parameters are one word each.
	begin(name string, params []string)
	end()
	// source returns the text of the assembly file.
	source() ([]byte, error)

	param(name string) word
	// advance adds to a parameter, which keeps the pointer of an outer loop out of the registers.
	advance(param string, n word)
	// number returns a new word that holds n, which is a word or an int. So is the n of set and add.
	number(n any) word
	set(dst word, n any)
	add(dst word, n any)
	sub(dst, n word)
	multiply(dst, n word)
	locate(a address) word
	loadWord(a address, size int) word
	storeWord(a address, w word, size int)
	// stack returns the address of a new vector on the stack, and table that of constant data.
	stack() word
	table(data []byte) word
	// prefetch asks for a line to be brought to the cache of the given level.
	prefetch(a address, level int)

	label(name string)
	jump(label string)
	// jumpIf compares w with n by "<", ">=", ">", "<=", "==" or "!=".
	jumpIf(w word, relation string, n int, label string)

	// load fills each lane with an element of kind from, which is no wider. An i32 keeps its sign,
	// and a float its value.
	load(a address, from, lane kind) vector
	// splat repeats one element all along a vector.
	splat(a address, k kind) vector
	constant(k kind, bits uint64) vector
	// narrow packs the lanes at the start of a vector, as elements of kind to. It rounds floats and
	// wraps to i32, and a value must fit any narrower integer.
	narrow(v vector, to kind) vector
	store(a address, v vector, bytes int)
	// storeMasked stores the first count of a vector's bytes, if the machine has "Mask".
	storeMasked(a address, v vector, bytes int, count word)

	// do returns an operation on lanes. Those that are not named as in package backend are:
	//
	//	Lesser, Greater  the smaller or larger; if b is NaN then NaN, and if only a is, either
	//	Least            the smaller of unsigned integers, on x86
	//	ToInt, ToFloat   conversions to lanes of the same size; ToInt truncates what fits
	//	MulWide          the product of the low halves of 64-bit lanes, unsigned
	//	Scale            a·2ᵇ
	//	ZipLow, ZipHigh  within each 16 bytes, the low or high halves of a and b, interleaved
	//	Evens, Odds      every other 16 bytes of a and then of b, in vectors of more than 16
	//	Lookup           for each byte of b, which is below 16, that byte of the same 16 of a
	//	FromHalf         the f16 whose bits are a lane of i32
	do(op string, args ...vector) vector
	// shift moves each lane n bits left, or -n bits right, filling with zeros.
	shift(v vector, n int) vector
	// swap exchanges each run of the given bytes with its neighbour.
	swap(v vector, bytes int) vector
	// loadPieces builds a vector of 16 bytes from each address.
	loadPieces(k kind, pieces []address) vector
	assign(dst, src vector)
	// accumulate adds a·b to sum, rounding once.
	accumulate(sum, a, b vector)
	// accumulateSplat is accumulate with the float at an address in every lane of b.
	accumulateSplat(sum, a vector, b address)
	// dot adds to each lane of sum the products of its four bytes in each of w and x, of which there are dotQuads. Those of x
	// are signed, and not -128. Those of w are signed if wide, and otherwise not; they are then below 64 if the target signsWide.
	dot(sum vector, w, x []vector, wide bool)
	dotQuads(wide bool) int
	// byteDot adds to each lane of sum the products of four unsigned bytes and four signed ones, of any values. It takes them
	// as byteFactors gives them.
	byteDot(sum vector, unsigned, signed []vector)
	byteFactors(bytes vector, signed bool) []vector
	// compare applies Eq or Lt, or Le to floats. Integers are signed.
	compare(op string, a, b vector) mask
	choose(m mask, yes, no vector) vector
}

// A word is an integer register, and a mask holds a condition for each lane.
type (
	word any
	mask any
)

// A vector is a register, and the kind of its lanes.
type vector struct {
	register any
	kind
}

// as returns the same bits as another kind.
func (v vector) as(k kind) vector { return vector{v.register, k} }

// An address is base + index·scale + offset. The index is optional.
type address struct {
	base, index   word
	scale, offset int
}

func at(base word, offset int) address { return address{base: base, offset: offset} }

// A kind is a type of element, named as in package backend.
type kind struct {
	name  string
	size  int
	float bool
}

var (
	f32     = kind{"F32", 4, true}
	f64     = kind{"F64", 8, true}
	f16     = kind{"F16", 2, true}
	bf16    = kind{"BF16", 2, false} // moved as an integer
	i32     = kind{"I32", 4, false}
	i64     = kind{"I64", 8, false}
	u8      = kind{"U8", 1, false}
	u32     = kind{"U32", 4, false}
	boolean = kind{"Bool", 1, false}
)

// bits returns the kind of integer that is as wide as the lanes of k.
func (k kind) bits() kind {
	if k.size == 8 {
		return i64
	}
	return i32
}
