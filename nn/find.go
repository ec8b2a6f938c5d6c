package nn

import (
	"iter"
	"reflect"
)

// Find yields each value of the type T within model with its name, in the order of the fields, as PyTorch's
// named_modules does. T is a concrete type, such as *nn.Linear or *ops.Var.
func Find[T any](model any) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		more := true
		explore("Find", model, func(p place) {
			if more && p.value.Type() == reflect.TypeFor[T]() && p.value.CanInterface() {
				more = yield(p.path, p.value.Interface().(T))
			}
		})
	}
}
