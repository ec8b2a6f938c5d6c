package nn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// Replace returns a view of model that has the given Vars in place of those of these names, and shares the rest. A tied
// Var is replaced under all its names. It panics if a name is unknown.
func Replace[M any](model M, vars map[string]*ops.Var) M {
	named, replacements := maps.Collect(Find[*ops.Var](model)), map[*ops.Var]*ops.Var{}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if replacements[named[name]] = vars[name]; named[name] == nil {
			panic(mistake("Replace", fmt.Sprintf("the model has no Var %q", name)))
		}
	}
	return replaceVars("Replace", model, replacements)
}

func replaceVars[M any](op string, model M, replacements map[*ops.Var]*ops.Var) M {
	return rewrite(op, model, func(old any) any { return cmp.Or(replacements[old.(*ops.Var)], old.(*ops.Var)) }, varType)
}

// Substitute returns a view of model that computes with the given tensors in place of the Vars of those names, and
// shares the rest. It is torch.func.functional_call. Gradients flow to whatever the tensors came from, such as the model's own
// weights before a step of an inner loop, and the view's [Parameters] stand for the tensors themselves.
//
// A tied Var is replaced under all its names. Nothing can be assigned to a replaced one, so replace a BatchNorm's
// statistics only in an [Eval] view. It panics if a name is unknown, or a tensor has another shape or device.
func Substitute[M any](model M, values State) M {
	const op = "Substitute"
	named, replacements := map[string]*ops.Var{}, map[*ops.Var]*ops.Var{}
	for _, p := range varsOf(op, model) {
		named[p.path] = p.variable()
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch v, t := named[name], values[name]; {
		case v == nil:
			panic(mistake(op, fmt.Sprintf("the model has no Var %q", name)))
		case t == nil || t.Device() != v.Device() || !slices.Equal(t.Shape(), v.Shape()):
			panic(mistake(op, fmt.Sprintf("%q needs a tensor of shape %v on %v", name, v.Shape(), v.Device())))
		case replacements[v] != nil && replacements[v].Tensor() != t:
			panic(mistake(op, fmt.Sprintf("%q is tied to a Var that is given another tensor", name)))
		default:
			replacements[v] = ops.ReadOnlyVar(t)
		}
	}
	return replaceVars(op, model, replacements)
}
