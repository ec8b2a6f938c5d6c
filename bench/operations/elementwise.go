package main

import (
	"strings"

	"github.com/weft-ml/weft/ops"
)

func elementwise() []row {
	anywhere, inside, above := normal(1024, 1024), uniform(-1, 1, 1024, 1024), uniform(1, 20, 1024, 1024)
	one := func(name string, f func(*ops.Tensor) *ops.Tensor, in input) row {
		return op(name, "torch."+strings.ToLower(name)+"(*x)", func(x []*ops.Tensor) *ops.Tensor { return f(x[0]) }, in)
	}
	two := func(name string, f func(*ops.Tensor, ops.Operand) *ops.Tensor, second input) row {
		return op(name, "torch."+strings.ToLower(name)+"(*x)", func(x []*ops.Tensor) *ops.Tensor { return f(x[0], x[1]) }, anywhere, second)
	}
	type method = *ops.Tensor
	return []row{
		one("Tan", method.Tan, anywhere), one("Asin", method.Asin, inside), one("Acos", method.Acos, inside), one("Atan", method.Atan, anywhere),
		one("Sinh", method.Sinh, anywhere), one("Cosh", method.Cosh, anywhere),
		one("Asinh", method.Asinh, anywhere), one("Acosh", method.Acosh, above), one("Atanh", method.Atanh, inside),
		one("Log2", method.Log2, above), one("Log10", method.Log10, above), one("Exp2", method.Exp2, anywhere),
		one("Lgamma", method.Lgamma, above), one("Digamma", method.Digamma, above),
		one("Erfc", method.Erfc, anywhere), one("Erfinv", method.Erfinv, inside),
		one("Logit", func(x method) method { return x.Logit(0) }, uniform(0, 1, 1024, 1024)),
		two("Atan2", method.Atan2, anywhere), two("Hypot", method.Hypot, anywhere), two("Copysign", method.Copysign, anywhere),
		two("LogAddExp", method.LogAddExp, anywhere), two("XLogY", method.XLogY, above),
		two("IsClose", func(x method, y ops.Operand) method { return x.IsClose(y, 1e-5, 1e-8) }, anywhere).forward(),
		op("NaNToNum", "x[0].nan_to_num()", func(x []method) method { return x[0].NaNToNum(nil, nil, nil) }, anywhere),
	}
}
