package compile_test

import (
	"slices"
	"testing"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
	"github.com/weft-ml/weft/ops"
)

// copies counts the loops of a plan that only move elements, and those of them that transpose. It leaves out
// any of fewer points than given, such as the copies of weights.
func copies(r *ops.Report, points int) (all, transposing int) {
	for _, k := range r.Kernels {
		l, ok := k.Kernel.(*backend.Loop)
		if !ok || len(l.Args) < 2 || slices.ContainsFunc(l.Body, func(in backend.Instr) bool { return in.Op != backend.Load && in.Op != backend.Store }) {
			continue
		}
		size := 1
		for _, axis := range l.Axes {
			size *= axis.Size
		}
		if size < points {
			continue
		}
		if all++; slices.Index(l.Args[0].Strides, 1) != slices.Index(l.Args[len(l.Args)-1].Strides, 1) {
			transposing++
		}
	}
	return all, transposing
}

func TestHeadsAreCopiedOnceForAProductAndItsGradients(t *testing.T) {
	_, in := newDevice(t, cpu.New())
	q, k, upstream := in(2, 10, 3, 8), in(2, 10, 3, 8), in(2, 3, 10, 10)
	scores := q.Transpose(1, 2).MatMul(k.Permute(0, 2, 3, 1))
	grads := autograd.VJP(scores, upstream, q, k)
	_, r := kinds(t, scores, grads[0].Sum(1), grads[1].Sum(1))
	if all, transposing := copies(r, 1); all > 2 || transposing > 0 {
		t.Errorf("%d copies, of which %d transpose:\n%v", all, transposing, r)
	}
}

func TestPicturesStayChannelsLast(t *testing.T) {
	_, in := newDevice(t, cpu.New())
	x, w := in(2, 20, 20, 16).Permute(0, 3, 1, 2), in(16, 16, 1, 1)
	for name, f := range map[string]func(*ops.Tensor) *ops.Tensor{
		"overlapping averages": func(x *ops.Tensor) *ops.Tensor { return x.AvgPool2d([2]int{5, 5}, ops.Stride(1), ops.Padding(2)) },
		"a smaller size":       func(x *ops.Tensor) *ops.Tensor { return x.Interpolate(ops.Bilinear, 12, 12) },
		"overlapping maxima of a volume": func(x *ops.Tensor) *ops.Tensor {
			return x.Unflatten(2, 4, 5).MaxPool3d([3]int{3, 3, 3}, ops.Stride(2), ops.Padding(1)).Flatten(2, 3)
		},
	} {
		_, r := kinds(t, autograd.Grad(f(x.Conv2d(w, nil)).Conv2d(w, nil).Square().Sum(), w)...)
		if _, transposing := copies(r, x.Numel()); transposing > 0 || r.Arena > 5*4*x.Numel() {
			t.Errorf("%s: %d copies transpose, and the arena has %d bytes:\n%v", name, transposing, r.Arena, r)
		}
	}
}

func TestVolumesStayChannelsLast(t *testing.T) {
	_, in := newDevice(t, cpu.New())
	x, w, up := in(2, 6, 10, 10, 8).Permute(0, 4, 1, 2, 3), in(8, 8, 3, 3, 3), in(8, 8, 2, 2, 2)
	y := x.ConvTranspose3d(up, nil, ops.Stride(2)).ReLU().Conv3d(w, nil, ops.Padding(1)).MaxPool3d([3]int{2, 2, 2}).Conv3d(w, nil)
	_, r := kinds(t, autograd.Grad(y.Square().Sum(), w, up)...)
	if _, transposing := copies(r, x.Numel()); transposing > 0 {
		t.Errorf("%d copies transpose:\n%v", transposing, r)
	}
}
