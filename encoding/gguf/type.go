package gguf

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/encoding/quant"
)

// A Type is how a tensor's elements are stored: plainly, or in quantised blocks that each cover part of a row.
// Its value is ggml's number for it.
type Type uint32

// The types that can be read. Others that ggml has are known by name and size.
const (
	F32   Type = 0
	F16   Type = 1
	Q4_0  Type = 2
	Q4_1  Type = 3
	Q5_0  Type = 6
	Q5_1  Type = 7
	Q8_0  Type = 8
	Q2K   Type = 10
	Q3K   Type = 11
	Q4K   Type = 12
	Q5K   Type = 13
	Q6K   Type = 14
	IQ4NL Type = 20
	IQ4XS Type = 23
	I8    Type = 24
	I16   Type = 25
	I32   Type = 26
	I64   Type = 27
	F64   Type = 28
	BF16  Type = 30
	MXFP4 Type = 39
)

type layout struct {
	name            string
	elements, bytes int // of a block
}

var layouts = map[Type]layout{
	F32: {"f32", 1, 4}, F16: {"f16", 1, 2}, BF16: {"bf16", 1, 2}, F64: {"f64", 1, 8},
	I8: {"i8", 1, 1}, I16: {"i16", 1, 2}, I32: {"i32", 1, 4}, I64: {"i64", 1, 8},
	Q4_0: {"q4_0", 32, 18}, Q4_1: {"q4_1", 32, 20}, Q5_0: {"q5_0", 32, 22}, Q5_1: {"q5_1", 32, 24}, Q8_0: {"q8_0", 32, 34},
	Q2K: {"q2_k", 256, 84}, Q3K: {"q3_k", 256, 110}, Q4K: {"q4_k", 256, 144}, Q5K: {"q5_k", 256, 176}, Q6K: {"q6_k", 256, 210},
	IQ4NL: {"iq4_nl", 32, 18}, IQ4XS: {"iq4_xs", 256, 136}, MXFP4: {"mxfp4", 32, 17},

	16: {"iq2_xxs", 256, 66}, 17: {"iq2_xs", 256, 74}, 18: {"iq3_xxs", 256, 98}, 19: {"iq1_s", 256, 50},
	21: {"iq3_s", 256, 110}, 22: {"iq2_s", 256, 82}, 29: {"iq1_m", 256, 56},
	34: {"tq1_0", 256, 54}, 35: {"tq2_0", 256, 66}, 40: {"nvfp4", 64, 36}, 41: {"q1_0", 128, 18},
}

var plainTypes = map[Type]array.DType{
	F32: array.F32, F16: array.F16, BF16: array.BF16, F64: array.F64, I8: array.I8, I16: array.I16, I32: array.I32, I64: array.I64,
}

// String returns ggml's name for the type in lower case, such as "q4_k".
func (t Type) String() string {
	if l, known := layouts[t]; known {
		return l.name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// Block returns the elements and the bytes of one block: 1 element for a plain type, and zeros for an unknown one.
func (t Type) Block() (elements, bytes int) { return layouts[t].elements, layouts[t].bytes }

// DType returns the element type of a plain type, and 0 for any other.
func (t Type) DType() array.DType { return plainTypes[t] }

// Storage returns the type as package quant has it, which says what its blocks mean, or 0 if it has no such type.
func (t Type) Storage() quant.Type { return quant.ByName(layouts[t].name) }

// TypeOf returns the type whose [Type.Storage] is s, and whether there is one.
func TypeOf(s quant.Type) (Type, bool) {
	for t := range layouts {
		if s != 0 && t.Storage() == s {
			return t, true
		}
	}
	return 0, false
}

// maxRank is ggml's limit on a tensor's axes.
const maxRank = 4

// A Tensor describes one of a file's tensors.
type Tensor struct {
	Name  string
	Type  Type
	Shape []int // row-major, as in PyTorch; ggml lists the same lengths backwards
}

// Size returns the bytes of the tensor's data. The error matches [errors.ErrUnsupported] if its type is unknown.
func (t Tensor) Size() (int, error) {
	elements, bytes := t.Type.Block()
	if elements == 0 {
		return 0, t.unsupported()
	}
	count, err := array.Size(array.U8, t.Shape)
	switch {
	case err != nil:
		return 0, fmt.Errorf("tensor %.80q: %w", t.Name, err)
	case t.columns()%elements != 0:
		return 0, fmt.Errorf("tensor %.80q has rows of %d, and %v has blocks of %d", t.Name, t.columns(), t.Type, elements)
	case count/elements > math.MaxInt/bytes:
		return 0, fmt.Errorf("tensor %.80q: the shape %v is too large to address", t.Name, t.Shape)
	}
	return count / elements * bytes, nil
}

func (t Tensor) columns() int {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[len(t.Shape)-1]
}

func (t Tensor) clone() Tensor { return Tensor{t.Name, t.Type, slices.Clone(t.Shape)} }

func (t Tensor) unsupported() error {
	return fmt.Errorf("tensor %.80q: %w: reading %v", t.Name, errors.ErrUnsupported, t.Type)
}
