package igemm

import "slices"

// vectorBytes is the widest access of a GPU's thread.
const vectorBytes = 16

// Simplify drops the bounds that always hold, and the steps of a digit or a batch that has one value.
func (g *GEMM) Simplify() {
	for _, v := range []*View{&g.A, &g.B, &g.C} {
		if g.Batch == 1 {
			v.Batch = 0
		}
		v.At = v.trim(v.At)
		v.Bounds = slices.DeleteFunc(slices.Clone(v.Bounds), func(b Bound) bool {
			least, most := v.Reach(b.Linear)
			return least >= 0 && most < b.Limit
		})
		for i := range v.Bounds {
			v.Bounds[i].Linear = v.trim(v.Bounds[i].Linear)
		}
	}
}

func (v *View) trim(l Linear) Linear {
	for i, a := range v.Axes {
		l.Steps[i] = slices.Clone(l.Steps[i])
		for digit, size := range a {
			if size <= 1 {
				l.Steps[i][digit] = 0
			}
		}
	}
	return l
}

// Reach returns the least and the greatest value of l.
func (v *View) Reach(l Linear) (least, most int) {
	least, most = l.Start, l.Start
	for i, a := range v.Axes {
		for digit, size := range a {
			far := max(size-1, 0) * l.Steps[i][digit]
			least, most = least+min(far, 0), most+max(far, 0)
		}
	}
	return least, most
}

// Run returns how many neighbours on an axis, from any multiple of that number, can be moved as one
// aligned vector. It is a power of two, of 16 bytes at most.
func (v *View) Run(axis int) int {
	a, steps := v.Axes[axis], v.At.Steps[axis]
	last := a.Fastest()
	if steps[last] != 1 || slices.ContainsFunc(v.Bounds, func(b Bound) bool { return b.Steps[axis][last] != 0 }) {
		return 1
	}
	factors := vectorBytes/v.DType.Size() | v.At.Start | v.Batch
	others := v.At.Steps[1-axis]
	if _, ok := a.Even(steps); ok && len(v.Bounds) == 0 {
		factors |= a.Size()
	} else {
		factors |= a[last]
		others = slices.Concat(others, steps[:last])
	}
	for _, step := range others {
		factors |= step
	}
	return factors & -factors
}

// Interleaved is Run for neighbours in a batch of the given size.
func (v *View) Interleaved(batch int) int {
	if v.Batch != 1 {
		return 1
	}
	factors := vectorBytes/v.DType.Size() | v.At.Start | batch
	for _, step := range slices.Concat(v.At.Steps[:]...) {
		factors |= step
	}
	return factors & -factors
}
