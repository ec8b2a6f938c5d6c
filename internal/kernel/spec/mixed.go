package spec

import "github.com/weft-ml/weft/backend"

// Wrap returns k as a backend must get it: within a [backend.Mixed], if its types call for that.
func Wrap(k backend.Kernel) backend.Kernel {
	if isMixed(k) {
		return &backend.Mixed{Kernel: k}
	}
	return k
}

// Unwrap undoes [Wrap], for code that goes by each operand's own type.
func Unwrap(k backend.Kernel) backend.Kernel {
	if m, ok := k.(*backend.Mixed); ok {
		return m.Kernel
	}
	return k
}

func isMixed(kernel backend.Kernel) bool {
	switch k := kernel.(type) {
	case *backend.MatMul:
		return wider(k.C, k.A)
	case *backend.Conv:
		return k.Result <= backend.ConvY && wider(k.Operands()[k.Result], k.Operands()[(k.Result+1)%3])
	case *backend.Fused:
		return isMixed(k.Head)
	}
	k := Extend(kernel)
	return k != nil && wider(k.Mask, k.Q)
}

// wider reports whether a is F32 and b is F16 or BF16.
func wider(a, b backend.Operand) bool {
	return a.DType == backend.F32 && (b.DType == backend.F16 || b.DType == backend.BF16)
}

// gemmTypes checks that two factors have one type, and that the result has that type or a wider one.
func gemmTypes(result, a, b backend.Operand) error {
	if wider(result, a) {
		return oneType(a, b)
	}
	return oneType(a, b, result)
}
