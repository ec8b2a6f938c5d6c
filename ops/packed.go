package ops

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/encoding/quant"
	"github.com/weft-ml/weft/internal/graph"
	"github.com/weft-ml/weft/internal/lazy"
)

// A packing is the memory of a packed Var, and the note on each read of it. It never changes.
type packing struct {
	storage quant.Type
	bands   *Tensor // [experts, bands, lines, Band]; or without a storage, filters that are turned
	parts   []*Var  // in place of those two, if it is from JoinPacked
	options varOptions

	unpacking sync.Mutex
}

// WithoutRounding keeps a device from rounding the inputs of a quantised weight's layer to 8 bits, as the CPU does for speed.
// It is for [NewPackedVar].
func WithoutRounding() VarOption { return func(o *varOptions) { o.withoutRounding = true } }

// NewPackedVar returns a Var for a weight [out, in], or for experts [count, out, in], that stays in memory as compact as it is in
// r: quantised, or in 16 bits. r has its rows in order, as a GGUF file does. They pass through a small buffer.
//
// That is storage only. The Var has the given type of floats, and its value is the dequantised weight. [Tensor.Linear],
// [Tensor.ExpertLinear] and [Tensor.Embedding] read the storage itself, and any other operation dequantises a temporary copy.
// The first write makes it an ordinary Var, so training it takes the memory that training always does.
//
// The error is that of r, or of the device.
func NewPackedVar(dev *Device, dtype DType, storage quant.Type, r io.Reader, shape []int, options ...VarOption) (*Var, error) {
	const op = "NewPackedVar"
	floats.checkWanted(op, dtype)
	if !storage.Valid() {
		panic(mistake(op).because("%v is not a type of storage", storage))
	}
	shape = checkShape(op, slices.Clone(shape))
	if block, _ := storage.Block(); len(shape) < 2 || len(shape) > 3 || graph.Size(shape) == 0 || shape[len(shape)-1]%block != 0 {
		panic(mistake(op).because("the shape %v must be [out, in] or [experts, out, in], not empty, and in a multiple of %d for %v", shape, block, storage))
	}
	var o varOptions
	for _, set := range options {
		set(&o)
	}
	experts, out, in := weightSizes(shape)
	packer := storage.NewPacker(in)
	element, lines := packer.Lines()
	bands := dev.source(lazy.Op{
		Name: op, Role: lazy.Data, DType: element, Shape: checkShape(op, []int{experts, ceilDiv(out, backend.Band), lines, backend.Band}),
	})
	dev.evaluator().AllocateWeight(&bands.nodeHandle)
	err := Eval(bands)
	if err == nil {
		err = readBands(bands, packer, r, out, storage.Bytes(in))
	}
	if err != nil {
		bands.Free()
		return nil, err
	}
	return packedVar(dtype, shape, &packing{storage: storage, bands: bands, options: o}), nil
}

func packedVar(dtype DType, shape []int, p *packing) *Var {
	dev := p.stored()[0].dev
	v := &Var{varHandle: lazy.Hold(dev.evaluator().NewBlankVar(dtype, shape)), dev: dev, shape: shape, dtype: dtype}
	lazy.Of(v).Public = v
	v.packed.Store(p)
	return v
}

// weightSizes returns those of a weight, with or without an axis of experts.
func weightSizes(shape []int) (experts, out, in int) {
	rank := len(shape)
	return graph.Size(shape[:rank-2]), shape[rank-2], shape[rank-1]
}

// readBands fills bands from the rows in r, of which each expert has out.
func readBands(bands *Tensor, packer *quant.Packer, r io.Reader, out, rowBytes int) error {
	count, size := bands.shape[0]*bands.shape[1], bands.bytes()/(bands.shape[0]*bands.shape[1])
	rows, piece := make([]byte, backend.Band*rowBytes), make([]byte, 0, min(count, ceilDiv(pieceSize, size))*size)
	for band := range count {
		rows := rows[:min(backend.Band, out-band%bands.shape[1]*backend.Band)*rowBytes]
		if _, err := io.ReadFull(r, rows); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		piece = piece[:len(piece)+size]
		if packer.Pack(piece[len(piece)-size:], rows); len(piece) == cap(piece) || band == count-1 {
			if !bands.dev.evaluator().Upload(bands.node(), (band+1)*size-len(piece), piece) {
				break
			}
			piece = piece[:0]
		}
	}
	return Eval(bands)
}

// Storage returns the type in which a Var from [NewPackedVar] is stored. It is zero for any other, and once the Var has been written.
func (v *Var) Storage() quant.Type {
	if p := v.packed.Load(); p != nil {
		return p.storage
	}
	return 0
}

// WriteStorage writes the bytes from which [NewPackedVar] made v. It is an error if v has no [Var.Storage].
func (v *Var) WriteStorage(w io.Writer) error {
	p := v.packed.Load()
	if p == nil || p.storage == 0 {
		return fmt.Errorf("WriteStorage: %v is not packed in one type", v)
	}
	bands, err := ToBytes(p.bands)
	if err != nil {
		return err
	}
	_, out, in := weightSizes(v.shape)
	packer, rows, each := p.storage.NewPacker(in), make([]byte, backend.Band*p.storage.Bytes(in)), p.bands.shape[1]
	size := len(bands) / (p.bands.shape[0] * each)
	for band := range len(bands) / size {
		rows := rows[:min(backend.Band, out-band%each*backend.Band)*p.storage.Bytes(in)]
		packer.Unpack(rows, bands[band*size:])
		if _, err := w.Write(rows); err != nil {
			return err
		}
	}
	return nil
}

// Clone returns a copy of v on a device and in a type. A packed Var stays packed if it keeps its type, or is quantised.
// As with [NewVar], an error is the Var's.
func (v *Var) Clone(dev *Device, dtype DType, options ...VarOption) *Var {
	p := v.packed.Load()
	if p != nil && p.parts != nil {
		return v.cloneJoined(dev, dtype, options)
	}
	if p == nil || p.turned() || dtype != v.dtype && (!dtype.IsFloat() || !p.storage.Format().Quantized()) {
		return NewVar(v.Tensor().To(dev).Cast(dtype), options...)
	}
	o := varOptions{withoutRounding: p.options.withoutRounding}
	for _, set := range options {
		set(&o)
	}
	bands := p.bands.Unsqueeze(0).Squeeze(0).To(dev) // It has memory of its own.
	if err := Eval(bands); err != nil {
		return NewVar(v.Tensor().To(dev).Cast(dtype), options...)
	}
	return packedVar(dtype, v.shape, &packing{storage: p.storage, bands: bands.Detach(), options: o})
}

// build is the formula of a read. Its attributes are the storage, the type and the shape.
func (*packing) build(in []*Tensor, attr []int) *Tensor {
	if len(in) > 1 {
		return Concat(-2, in...)
	}
	shape := attr[2:]
	if attr[0] == 0 {
		return frontend{}.UnturnFilters(in[0], shape)
	}
	_, out, columns := weightSizes(shape)
	return dequantize(in[0], quant.Type(attr[0]), DType(attr[1]), out, columns).reshape(shape)
}

// value returns the weight that p stands for, as v.
func (p *packing) value(v *Var) *Tensor {
	op := lazy.Op{Name: "Var", Kind: graph.Call, DType: v.dtype, Shape: v.shape, Attr: append([]int{int(p.storage), int(v.dtype)}, v.shape...), Note: p}
	t := link(&op, nil, p.inputs())
	lazy.Of(v).StandIn(t.node())
	return t
}

// unpack makes a packed Var an ordinary one. If that fails, it stays packed. But a write that has no way to return the error
// insists, and then whatever reads the Var gets it.
func (v *Var) unpack(insist bool) error {
	p := v.packed.Load()
	if p == nil {
		return nil
	}
	p.unpacking.Lock()
	defer p.unpacking.Unlock()
	if v.packed.Load() == nil {
		return nil
	}
	if err := lazy.Of(v).Fill(p.value(v).node(), !p.options.withoutPrevious); err != nil && !insist {
		return err
	} else if err != nil {
		lazy.Of(v).Lose(err, !p.options.withoutPrevious)
	}
	v.packed.Store(nil)
	return nil
}

// packingOf returns the storage of a weight, if it is a read of a packed Var, or a cast of one that changes no more than a
// [backend.Linear] may.
func packingOf(w *Tensor) *packing {
	if w.node().Code == backend.Cast && w.dtype.IsFloat() {
		if in := w.inputs(); in != nil && (in[0].dtype == F32 || in[0].dtype == F64) {
			w = in[0]
		}
	}
	if p, _ := w.node().Note.(*packing); p != nil && !p.turned() {
		return p
	}
	return nil
}
