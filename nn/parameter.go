package nn

import "github.com/weft-ml/weft/ops"

// A Parameter is a Var that a model trains. A slice of them is a model too, with their names. Where it
// has a name again, as the joined lists of two models may, that one starts with its position: "2.weight".
type Parameter struct {
	Name    string // such as "blocks.0.qkv.weight"
	Var     *ops.Var
	Aliases []string // its later names, if it is tied
}

// Parameters returns the Vars of floats in model that are not buffers, in the order of its fields.
// A tied one is listed once, under its first name. It panics if a Var cannot be reached.
func Parameters(model any) []Parameter {
	var all []Parameter
	listed := map[*ops.Var]int{}
	for _, p := range varsOf("Parameters", model) {
		v := p.variable()
		switch i, tied := listed[v]; {
		case p.buffer || !v.DType().IsFloat():
		case tied:
			all[i].Aliases = append(all[i].Aliases, p.path)
		default:
			listed[v], all = len(all), append(all, Parameter{Name: p.path, Var: v})
		}
	}
	return all
}

// NumParameters returns how many numbers model trains.
func NumParameters(model any) int {
	n := 0
	for _, p := range Parameters(model) {
		n += p.Var.Numel()
	}
	return n
}

// Free releases the memory of model's parameters and buffers now, instead of when they are
// collected. Its views are then as unusable as it is. Given an optimiser or another [Stateful], by itself or
// in a map or slice, it releases its state.
func Free(model any) {
	explore("Free", model, func(p place) {
		if p.value.Type() == varType {
			p.variable().Free()
		} else if p.loose && p.value.Type().Implements(statefulType) {
			live, _ := p.value.Interface().(Stateful).LiveState() // What it cannot list is left to the collector.
			Free(live)
		}
	})
}

// varsOf returns the places of model that hold a Var.
func varsOf(op string, model any) (all []place) {
	explore(op, model, func(p place) {
		if p.value.Type() == varType {
			all = append(all, p)
		}
	})
	return all
}

func (p place) variable() *ops.Var { return p.value.Interface().(*ops.Var) }
