package torch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
)

// An element is the type of the elements of a tensor or a storage.
type element struct {
	name    string
	storage string      // the class of a storage of them, if there is one
	dtype   array.DType // zero if arrays lack it
	size    int
}

var elements = []element{
	{"torch.float32", "torch.FloatStorage", array.F32, 4},
	{"torch.float64", "torch.DoubleStorage", array.F64, 8},
	{"torch.float16", "torch.HalfStorage", array.F16, 2},
	{"torch.bfloat16", "torch.BFloat16Storage", array.BF16, 2},
	{"torch.float8_e4m3fn", "", array.F8E4M3, 1},
	{"torch.float8_e5m2", "", array.F8E5M2, 1},
	{"torch.int8", "torch.CharStorage", array.I8, 1},
	{"torch.int16", "torch.ShortStorage", array.I16, 2},
	{"torch.int32", "torch.IntStorage", array.I32, 4},
	{"torch.int64", "torch.LongStorage", array.I64, 8},
	{"torch.uint8", "torch.ByteStorage", array.U8, 1},
	{"torch.uint8", "torch.storage.UntypedStorage", array.U8, 1},
	{"torch.uint16", "", array.U16, 2},
	{"torch.uint32", "", array.U32, 4},
	{"torch.uint64", "", array.U64, 8},
	{"torch.bool", "torch.BoolStorage", array.Bool, 1},
	{"torch.complex64", "torch.ComplexFloatStorage", 0, 8},
	{"torch.complex128", "torch.ComplexDoubleStorage", 0, 16},
}

// A callable is the name of one of the functions and classes that a pickle may name. [unpickler.call] stands in for them.
type callable string

var callables = []callable{
	"collections.OrderedDict", "collections.Counter", "builtins.set", "builtins.frozenset", "torch.Size",
	"builtins.bytes", "builtins.bytearray", "_codecs.encode", "builtins.complex", "torch.device",
	"torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3",
	"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state",
	"torch._tensor._rebuild_from_type_v2", "torch.Tensor",
}

// formerModules has the present names of modules that older files spell otherwise.
var formerModules = map[string]string{"__builtin__": "builtins", "torch.cuda": "torch"}

// global returns the element or the callable of a name, and refuses any other.
func (u *unpickler) global(module, name string) any {
	full := cmp.Or(formerModules[module], module) + "." + name
	if i := slices.IndexFunc(elements, func(e element) bool { return e.name == full || e.storage == full }); i >= 0 {
		return elements[i]
	}
	if slices.Contains(callables, callable(full)) {
		return callable(full)
	}
	cure := "save only tensors, as in torch.save(model.state_dict(), path)"
	if strings.HasPrefix(module, "__torch__") {
		cure = "it is TorchScript, so save torch.jit.load(path).state_dict()"
	}
	u.fail(fmt.Errorf("%w: its pickle names %.200q, and only dense tensors and plain containers are built; %s", errors.ErrUnsupported, module+"."+name, cure))
	return nil
}

// call returns what Python would get by calling f.
func (u *unpickler) call(f any, args tuple) any {
	arg := func(i int) any {
		if i < len(args) {
			return args[i]
		}
		return nil
	}
	switch name := as[callable](u, f); name {
	case "collections.OrderedDict":
		d := &dict{}
		for _, pair := range u.sequence(arg(0)) { // Python 2 passes the items.
			items := u.sequence(pair)
			if u.require(len(items) == 2, "a key has no value"); u.err == nil {
				d.items = append(d.items, items...)
			}
		}
		return d
	case "collections.Counter":
		return as[*dict](u, arg(0))
	case "builtins.set", "builtins.frozenset", "torch.Size":
		return tuple(u.sequence(arg(0)))
	case "builtins.bytes", "builtins.bytearray", "_codecs.encode", "builtins.complex", "torch.device":
		return opaque{}
	case "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2": // storage, offset, shape, strides, requires_grad, hooks, flags
		return u.tensor(arg(0), arg(1), arg(2), arg(3), nil, arg(6))
	case "torch._utils._rebuild_tensor_v3": // the same, with the type before the flags
		return u.tensor(arg(0), arg(1), arg(2), arg(3), arg(6), arg(7))
	case "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state":
		return as[*tensor](u, arg(0))
	case "torch._tensor._rebuild_from_type_v2": // function, class, arguments, attributes
		if u.require(arg(0) != f, "a tensor is rebuilt from itself"); u.err != nil {
			return nil
		}
		return as[*tensor](u, u.call(arg(0), as[tuple](u, arg(2))))
	default:
		u.require(false, "it calls "+string(name))
		return nil
	}
}

// sequence returns the items of a tuple or a list, and none of nil. They count as instructions, since a
// pickle can pass one long list many times.
func (u *unpickler) sequence(x any) (items []any) {
	if l, ok := x.(*list); ok {
		items = l.items
	} else if x != nil {
		items = as[tuple](u, x)
	}
	u.steps += len(items)
	return slices.Clip(items)
}

// size returns x, which must be an integer from 0.
func (u *unpickler) size(x any) int {
	n := as[int64](u, x)
	u.require(0 <= n && n <= math.MaxInt, "a size is negative")
	return int(n)
}

func (u *unpickler) sizes(x any) []int {
	sizes := []int{}
	for _, item := range u.sequence(x) {
		sizes = append(sizes, u.size(item))
	}
	return sizes
}

func (u *unpickler) tensor(data, offset, shape, strides, dtype, flags any) *tensor {
	t := &tensor{storage: as[*storage](u, data), offset: u.size(offset), shape: u.sizes(shape), strides: u.sizes(strides)}
	if u.err != nil {
		return nil
	}
	if t.element = t.storage.element; dtype != nil {
		t.element = as[element](u, dtype)
	}
	if d, ok := flags.(*dict); ok && slices.Contains(u.sequence(tuple(d.items)), "neg") {
		t.element = element{name: "a view that negates its storage", size: t.element.size}
	}
	if u.err == nil {
		u.fail(t.check())
	}
	return t
}

// storage returns the storage that a persistent id names: ("storage", class, key, device, length). The legacy
// format adds a view, which has been None since PyTorch 0.4.1.
func (u *unpickler) storage(id tuple) *storage {
	if u.require(len(id) >= 5 && id[0] == "storage", "it refers to something other than a storage"); u.err != nil {
		return nil
	}
	if len(id) > 5 && id[5] != nil {
		u.fail(fmt.Errorf("%w: it has a view of a storage, as PyTorch wrote until 0.4; load and save it with a newer one", errors.ErrUnsupported))
	}
	e, key, length := as[element](u, id[1]), as[string](u, id[2]), u.size(id[4])
	if u.require(length <= math.MaxInt/16, "a storage is too large to address"); u.err != nil {
		return nil
	}
	if u.storages[key] == nil {
		u.storages[key] = &storage{element: e, size: length * e.size}
	}
	s := u.storages[key]
	u.require(s.size == length*e.size, "a storage has two sizes")
	u.require(s.element == e || length == 0, "a storage has two types")
	if s.element != e { // Empty storages of all types can share a key.
		return &storage{element: e}
	}
	return s
}
