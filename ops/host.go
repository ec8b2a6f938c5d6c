package ops

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
	"unsafe"

	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/kernel/scalar"
	"github.com/weft-ml/weft/internal/lazy"
)

// Elements cross to a device as they lie in memory, which takes a 64-bit, little-endian host. This
// line refuses to compile where an int is not an I64.
var _ [unsafe.Sizeof(0) - 8]struct{}

// FromSlice returns a tensor with a copy of data, which is row-major. Without a shape it is a
// vector. If the device has no room, the tensor carries that error to whatever evaluates it.
func FromSlice[T Element](dev *Device, data []T, shape ...int) *Tensor {
	if shape == nil {
		shape = []int{len(data)}
	}
	return dev.upload("FromSlice", dtypeOf[T](), bytesOf(data), shape)
}

// FromBytes is [FromSlice] for little-endian elements of any type. Without a shape the tensor has
// no axes. For Bool, any byte but 0 is true.
func FromBytes(dev *Device, dtype DType, data []byte, shape ...int) *Tensor {
	checkType("FromBytes", dtype)
	if dtype == Bool {
		data = bytes.Clone(data)
		for i, b := range data {
			data[i] = min(b, 1)
		}
	}
	return dev.upload("FromBytes", dtype, data, shape)
}

// FromReader is [FromBytes] for a floating-point type, with the elements read from r. They pass through
// a small buffer, so a large tensor is never in host memory whole. The error is that of r.
func FromReader(dev *Device, dtype DType, r io.Reader, shape ...int) (*Tensor, error) {
	t := dev.toRead(dtype, shape)
	if !dtype.IsFloat() { // Integers are checked on the host.
		panic(mistake("FromReader", t).because("the type must be a float"))
	}
	return t.fill(r)
}

func (d *Device) toRead(dtype DType, shape []int) *Tensor {
	return d.source(lazy.Op{Name: "FromReader", Role: lazy.Data, DType: dtype, Shape: checkShape("FromReader", slices.Clone(shape))})
}

// fill gives a new tensor the elements in r.
func (t *Tensor) fill(r io.Reader) (*Tensor, error) {
	dev, piece := t.dev, pieces.Get().(*[pieceSize]byte)
	defer pieces.Put(piece)
	dev.evaluator().Allocate(&t.nodeHandle)
	for done, ok := 0, true; done < t.bytes() && ok; done += pieceSize {
		data := piece[:min(pieceSize, t.bytes()-done)]
		if _, err := io.ReadFull(r, data); err != nil {
			if t.Free(); errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return nil, err
		}
		ok = dev.evaluator().Upload(t.node(), done, data)
	}
	return t, nil
}

// pieceSize is small enough to stay in a core's cache between a read and a write.
const pieceSize = 256 << 10

var pieces = sync.Pool{New: func() any { return new([pieceSize]byte) }}

func (d *Device) upload(op string, dtype DType, data []byte, shape []int) *Tensor {
	t := d.source(lazy.Op{Name: op, Role: lazy.Data, DType: dtype, Shape: checkShape(op, slices.Clone(shape))})
	if t.bytes() != len(data) {
		panic(mistake(op, t).because("the shape has %d elements, but the data has %v",
			graph.Size(shape), float64(len(data))/float64(dtype.Size())))
	}
	d.evaluator().Allocate(&t.nodeHandle)
	d.evaluator().Upload(t.node(), 0, data)
	return t.bounded(boundsOf(dtype, data))
}

// ToSlice evaluates x and returns its elements, row-major. T must be x's type, or else hold every
// value of it, as float32 does for BF16 and float64 for any type but I64.
func ToSlice[T Element](x Value) ([]T, error) {
	t, want := required("ToSlice", x), dtypeOf[T]()
	if !holds(want, t.dtype) {
		panic(mistake("ToSlice", t).because("%T cannot hold every %v; Cast it first", *new(T), t.dtype))
	}
	if err := Eval(t); err != nil {
		return nil, err
	}
	data := make([]T, t.Numel())
	if want == t.dtype {
		return data, t.download(bytesOf(data))
	}
	narrow := make([]byte, t.bytes())
	if err := t.download(narrow); err != nil {
		return nil, err
	}
	convertAll(want, bytesOf(data), t.dtype, narrow)
	return data, nil
}

// convertAll casts the elements of src into dst, on the host.
func convertAll(to DType, dst []byte, from DType, src []byte) {
	for i := range len(src) / from.Size() {
		scalar.Store(to, dst[i*to.Size():], convert(to, from, scalar.Load(from, src[i*from.Size():])))
	}
}

// holds reports whether every value of type from is also one of type to.
func holds(to, from DType) bool {
	return to == from || from == Bool || to.Size() > from.Size() && (to.IsFloat() || from.IsInt())
}

// ToBytes evaluates x and returns its elements, row-major and little-endian.
func ToBytes(x Value) ([]byte, error) {
	t := required("ToBytes", x)
	if err := Eval(t); err != nil {
		return nil, err
	}
	data := make([]byte, t.bytes())
	if err := t.download(data); err != nil {
		return nil, err
	}
	return data, nil
}

// Item evaluates a tensor of one element, of any type, and returns that element.
func (t *Tensor) Item() (float64, error) {
	if t.Numel() != 1 {
		panic(mistake("Item", t).because("the tensor must have exactly one element"))
	}
	data, err := ToBytes(t)
	if err != nil {
		return 0, err
	}
	return scalar.ToFloat(t.dtype, scalar.Load(t.dtype, data)), nil
}

// To returns t on a device. Unless that is its own, t is evaluated now and copied by way of the host,
// and an error in doing so goes with the result to whatever evaluates that. Gradients do not cross
// between devices: if t depends on a Var or has itself come from another device, and is not detached,
// one that would have to pass the copy is an error.
func (t *Tensor) To(dev *Device) *Tensor {
	if dev == t.dev {
		return t
	}
	data, err := ToBytes(t)
	if err != nil {
		failed := dev.source(lazy.Op{Name: "To", Role: lazy.Data, DType: t.dtype, Shape: t.shape})
		failed.node().Fail(err)
		return failed
	}
	moved := dev.upload("To", t.dtype, data, t.shape)
	moved.node().MovedFrom(t.node())
	return moved
}

// download copies an evaluated tensor to dst.
func (t *Tensor) download(dst []byte) error { return t.dev.evaluator().Download(t.node(), dst) }

func bytesOf[T Element](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*dtypeOf[T]().Size())
}

func checkType(op string, dtype DType) {
	if !dtype.Valid() {
		panic(mistake(op).because("%v is not a type", dtype))
	}
}
