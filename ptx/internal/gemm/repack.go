package gemm

import (
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/igemm"
	"github.com/weft-ml/weft/internal/kernel/nest"
	"github.com/weft-ml/weft/ptx/internal/asm"
	"github.com/weft-ml/weft/ptx/internal/body"
	"github.com/weft-ml/weft/ptx/internal/loop"
)

// convForms returns the ways to state a convolution. The kernels are fastest where they can copy
// vectors of channels, so W, and an X that has too few channels or has them apart, may go by way of
// a copy in scratch.
func convForms(k *backend.Conv, fused bool, target asm.Target, scratch place) ([]form, error) {
	const manyWeights = 1 << 16 // fewer are written as fast one at a time
	in := k.In / k.Groups
	weights := k.Out * k.Window[0] * k.Window[1] * in

	var moved []int
	whole := k.Result == backend.ConvX && !fused && tiles(k) && k.Window != [2]int{1, 1}
	runs := in%quad == 0 || k.Pad == [2]int{} && in*k.Window[1]%quad == 0
	apart := runs && k.W.Strides[1] != 1 || depthwise(k) && k.W.Strides[0] != 1
	if apart && k.W.DType != backend.F64 && (k.Result != backend.ConvW || weights >= manyWeights) {
		moved = []int{igemm.SpanW}
	}
	plain, err := repacked(k, whole, target, scratch, in, moved...)
	if err != nil {
		return nil, err
	}

	// Only halves need vectors of X, since the device cannot copy less than four bytes in the background.
	if _, half := body.Halves[k.X.DType]; half && k.Groups == 1 && k.Result != backend.ConvX && (in%quad != 0 || k.X.Strides[1] != 1) {
		padded, err := repacked(k, false, target, scratch, asm.CeilDiv(in, quad)*quad, igemm.SpanX, igemm.SpanW)
		if padded.name = "repacked-"; in >= 4*quad { // The copy is then small beside the GEMM.
			return []form{padded, plain}, err
		}
		return []form{plain, padded}, err
	}
	return []form{plain}, nil
}

// tiles reports whether the windows cover X exactly once, as those of a patch embedding do.
func tiles(k *backend.Conv) bool {
	return k.Window == k.Stride && k.Pad == [2]int{} && k.Dilation == [2]int{1, 1} &&
		k.InSize == [2]int{k.OutSize[0] * k.Stride[0], k.OutSize[1] * k.Stride[1]}
}

// gemms returns those of k. If whole is set, k is the gradient by an X that its windows tile. That is one GEMM, which writes
// the im2col matrix, and not one for each phase of the stride.
func gemms(k backend.Conv, whole bool) []igemm.GEMM {
	if !whole {
		return igemm.Conv(&k)
	}
	k.Result = backend.ConvY
	g := igemm.Conv(&k)[0]
	return []igemm.GEMM{{Batch: g.Batch, A: g.C, B: g.B.Transposed(), C: g.A}}
}

// depthwise reports whether each of several channels is a group. The vectors then run across groups.
func depthwise(k *backend.Conv) bool { return k.Groups > 1 && k.Groups == k.In && k.Groups == k.Out }

// repacked returns the form of k in which some of X and W are in scratch, channels-last, and padded
// with zeros to the given channels in a group.
func repacked(k *backend.Conv, whole bool, target asm.Target, scratch place, channels int, spans ...int) (form, error) {
	f, packed, in := form{scratch: scratch}, *k, k.In/k.Groups
	packed.In = channels * k.Groups
	for _, span := range spans {
		o, shape := &packed.X, []int{k.Batch, k.InSize[0], k.InSize[1], channels}
		if span == igemm.SpanW {
			o, shape = &packed.W, []int{k.Out, k.Window[0], k.Window[1], channels}
		}
		image := shape[1] * shape[2] * channels
		original := *o
		*o = backend.Operand{DType: o.DType, Offset: f.scratch.offset / o.DType.Size(), Strides: []int{image, 1, shape[2] * channels, channels}}
		if span == igemm.SpanW && depthwise(k) {
			o.Strides = []int{1, 0, shape[2] * k.Out, k.Out}
		}
		f.scratch.offset += asm.CeilDiv(shape[0]*image*o.DType.Size(), backend.Align) * backend.Align

		from, to, when := nest.Array{Operand: original, Span: span}, nest.Array{Operand: *o, Span: scratch.span}, &f.before
		if span == int(k.Result) {
			from, to, when, shape[3] = to, from, &f.after, in
		}
		launches, err := copying(k, target, shape, in, from, to)
		if err != nil {
			return f, err
		}
		*when = append(*when, launches...)
	}
	for _, g := range gemms(packed, whole) {
		for _, v := range []*igemm.View{&g.A, &g.B, &g.C} {
			if slices.Contains(spans, v.Span) {
				v.Span = scratch.span
			}
		}
		f.problems = append(f.problems, &problem{GEMM: g})
	}
	return f, nil
}

// copying returns the launches that copy an array of a convolution from one span to another. The
// shape has its channels last, and those that the source lacks become zeros.
func copying(k *backend.Conv, target asm.Target, shape []int, channels int, from, to nest.Array) ([]asm.Launch, error) {
	n := nest.New(shape...)
	if from, to = from.ChannelsLast(), to.ChannelsLast(); channels < shape[3] {
		from.Extent, from.IndexStride, from.Strides[3] = channels, from.Strides[3], 0
		n.Store(n.Gather(n.Append(backend.Instr{Op: backend.Coord, Type: backend.I32, Index: 3}), from), to)
	} else {
		n.Store(n.Load(from), to)
	}
	s := loop.NewSequence("", k, target) // A loop that reduces nothing has no scratch.
	s.Add(n)
	programs, err := s.Programs()
	if err != nil {
		return nil, err
	}
	return programs[0].Launches, nil
}
