package ops

import "slices"

// JoinPacked returns a packed Var that has the rows of several, one after another, as a layer does that gives the outputs of several.
// Each keeps its own storage. They must be from [NewPackedVar], and alike but for their numbers of rows, and then belong to the result.
func JoinPacked(parts ...*Var) *Var {
	const op = "JoinPacked"
	values := make([]*Tensor, len(parts))
	for i, part := range parts {
		if values[i] = required(op, part); part.Storage() == 0 {
			panic(mistake(op, values[i]).because("each Var must be from NewPackedVar"))
		}
	}
	whole := Concat(-2, values...)
	if len(parts) == 1 {
		return parts[0]
	}
	return packedVar(whole.dtype, whole.shape, &packing{parts: slices.Clone(parts), options: parts[0].packed.Load().options})
}

// Parts returns the Vars of which [JoinPacked] made v, which are only to be read. For any other Var, and once v has been written, that is v alone.
func (v *Var) Parts() []*Var {
	if p := v.packed.Load(); p != nil && p.parts != nil {
		return slices.Clone(p.parts)
	}
	return []*Var{v}
}

// stored returns the tensors that hold p's memory.
func (p *packing) stored() (all []*Tensor) {
	if p.parts == nil {
		return []*Tensor{p.bands}
	}
	for _, part := range p.parts {
		all = append(all, part.packed.Load().bands)
	}
	return all
}

// inputs returns what a read of p is computed from.
func (p *packing) inputs() (in []*Tensor) {
	if p.parts == nil {
		return p.stored()
	}
	for _, part := range p.parts {
		in = append(in, part.Tensor())
	}
	return in
}

// cloneJoined is [Var.Clone] for a Var from [JoinPacked].
func (v *Var) cloneJoined(dev *Device, dtype DType, options []VarOption) *Var {
	parts := v.Parts()
	for i, part := range parts {
		parts[i] = part.Clone(dev, dtype, options...)
	}
	if !slices.ContainsFunc(parts, func(part *Var) bool { return part.Storage() == 0 }) {
		return JoinPacked(parts...)
	}
	for _, part := range parts {
		part.Free()
	}
	return NewVar(v.Tensor().To(dev).Cast(dtype), options...)
}

// applyEach is [linearForm.apply] for a weight that is joined from p's parts, without its gradient.
func (f linearForm) applyEach(x *Tensor, p *packing, experts *Tensor) *Tensor {
	results := p.inputs()
	if !f.transposed {
		for i, w := range results {
			results[i] = f.apply(x, w, experts)
		}
		return Concat(-1, results...)
	}
	each, first := f, 0
	each.result = f.result.Compute()
	for i, w := range results {
		if results[i] = each.apply(x.Narrow(-1, first, w.Size(-2)), w, experts); i > 0 {
			results[i] = results[i].Add(results[i-1])
		}
		first += w.Size(-2)
	}
	return results[len(results)-1].Cast(f.result)
}
