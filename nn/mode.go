package nn

import (
	"cmp"

	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Mode says how a layer runs. The zero Mode trains, in the type of the layer's weights. A layer of
// your own that depends on its mode has an exported field of this type, which [Eval], [Train] and
// [Mixed] set in the views that they return.
type Mode struct {
	Eval      bool      // whether dropout is off and BatchNorm uses its running statistics
	Precision ops.DType // in which to compute, unless it is zero
}

// Cast returns x in the mode's precision, if it has one.
func (m Mode) Cast(x ops.Value) *ops.Tensor {
	t := x.Tensor()
	return t.Cast(cmp.Or(m.Precision, t.DType()))
}

// companion returns v, a bias or a gain that may be nil, for use with x. Beside F32, one that is
// stored in a half type is widened.
func companion(v *ops.Var, x *ops.Tensor) ops.Value {
	switch {
	case v == nil:
		return nil
	case v.DType() == x.DType():
		return v
	}
	return wide(v.Tensor())
}

// Eval returns a view of model for evaluation: a copy of its structs that shares its Vars, and so
// follows its training. The model itself is unchanged. A view cannot change what a [Func] has captured,
// so one that runs a Dropout or a BatchNorm which is still training panics with an [*ops.Error].
func Eval[M any](model M) M {
	return view("Eval", model, func(m *Mode) { m.Eval = true }, Func.guarded)
}

// Train returns a view of model for training, which is the mode that layers start in.
func Train[M any](model M) M {
	return view("Train", model, func(m *Mode) { m.Eval = false }, Func.unguarded)
}

// Mixed returns a view of model that computes in BF16 or F16, or again in F32, while its weights,
// their updates, normalisations and losses stay in F32. Layers with weights then return that type.
// An optimiser made from an F16 view scales its loss.
func Mixed[M any](model M, precision ops.DType) M {
	option.Require("Mixed", precision.IsFloat(), "%v is not a type of floats", precision)
	return view("Mixed", model, func(m *Mode) { m.Precision = precision }, func(f Func) Func { return f })
}

func view[M any](op string, model M, change func(*Mode), replace func(Func) Func) M {
	return rewrite(op, model, func(old any) any {
		if f, ok := old.(Func); ok {
			return replace(f)
		}
		m := old.(Mode)
		change(&m)
		return m
	}, modeType, funcType)
}

// Modes returns the mode of each of model's layers that has one, by the layer's name.
func Modes(model any) map[string]Mode {
	modes := map[string]Mode{}
	explore("Modes", model, func(p place) {
		if p.value.Type() == modeType {
			modes[p.owner] = p.value.Interface().(Mode)
		}
	})
	return modes
}
