package ops

// A polynomial approximates a function to the precision of each compute type. The highest power comes first.
type polynomial struct{ single, double []literal }

// at evaluates p by Horner's rule.
func (p polynomial) at(x *Tensor) *Tensor {
	if x.dtype == F64 {
		return x.horner(p.double)
	}
	return x.horner(p.single)
}

func (t *Tensor) horner(coefficients []literal) *Tensor {
	sum := t.dev.constant(t.dtype, float64(coefficients[0]))
	for _, c := range coefficients[1:] {
		sum = t.Mul(sum).Add(c)
	}
	return sum
}
