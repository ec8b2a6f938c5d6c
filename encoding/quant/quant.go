// Package quant has the types in which weights are stored compactly: the block formats of GGUF and ONNX files, and the 16-bit floats.
// Each is one entry of a table, which gives its meaning as a [backend.Format] and says where its numbers lie in a file.
//
// It imports only backend, and knows nothing of devices.
package quant

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/x448/float16"

	"github.com/weft-ml/weft/backend"
)

// A Type is a way to store weights. The zero Type is none.
type Type uint8

// The types, with their names in ggml.
const (
	F16 Type = iota + 1
	BF16
	Q8_0
	Q4_0
	Q4_1
	Q5_0
	Q5_1
	Q2_K
	Q3_K
	Q4_K
	Q5_K
	Q6_K
	IQ4_NL
	IQ4_XS
	MXFP4

	// These are the weights of ONNX's MatMulNBits, and are in no GGUF file. A block is 32 codes in order, from the lowest bits up, after
	// an f32 scale and, for the last two, an f32 minimum. The levels of Q4_0F count from 8, and those of Q8_1F from 128.
	Q4_0F
	Q4_1F
	Q8_1F
)

// Types returns all the types.
func Types() (all []Type) {
	for t := F16; t.Valid(); t++ {
		all = append(all, t)
	}
	return all
}

// ByName returns the type of the given name, in either case, or zero.
func ByName(name string) Type {
	for _, t := range Types() {
		if strings.EqualFold(t.String(), name) {
			return t
		}
	}
	return 0
}

// Valid reports whether t is one of the types.
func (t Type) Valid() bool { return t != 0 && int(t) < len(table) }

// String returns the type's name, such as "Q4_K".
func (t Type) String() string {
	if !t.Valid() {
		return fmt.Sprintf("Type(%d)", t)
	}
	return table[t].name
}

// Block returns the weights in one block of a file, and its size. A row is a whole number of blocks.
func (t Type) Block() (weights, bytes int) { return table[t].weights, table[t].bytes }

// Bytes returns the size of a row of n weights in a file.
func (t Type) Bytes(n int) int { return n / table[t].weights * table[t].bytes }

// Format returns what the type means, and how a device holds it. It is zero for F16 and BF16.
func (t Type) Format() backend.Format { return table[t].format }

// Dequantize sets dst, which is a whole number of blocks long, to the weights in the blocks of a file.
func (t Type) Dequantize(dst []float32, blocks []byte) {
	f := t.Format()
	if !f.Quantized() {
		for i := range dst {
			if x := binary.LittleEndian.Uint16(blocks[2*i:]); t == F16 {
				dst[i] = float16.Frombits(x).Float32()
			} else {
				dst[i] = math.Float32frombits(uint32(x) << 16)
			}
		}
		return
	}
	p := t.NewPacker(f.Block)
	for ; len(dst) > 0; dst = dst[min(f.Block, len(dst)):] {
		n := min(f.Block, len(dst))
		f.Dequantize(dst[:n], p.packRow(blocks[:t.Bytes(n)]))
		blocks = blocks[t.Bytes(n):]
	}
}
