package program

import (
	"fmt"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// String returns p much as it would be written in Go, with the start of each input's data.
func (p Program) String() string {
	var once, each []string
	for _, s := range p.Statements {
		if s.Once || p.Rounds == 1 {
			once = append(once, s.String())
		} else {
			each = append(each, "\t"+s.String())
		}
	}
	if len(each) > 0 {
		once = append(once, fmt.Sprintf("for round := range %d {", p.Rounds), strings.Join(each, "\n"), "}")
	}
	return strings.Join(once, "\n")
}

// String returns s as a line of Go.
func (s Statement) String() string {
	if s.Input != nil {
		r := s.Results[0]
		return fmt.Sprintf("%v := input(%s) // %v", r.Ref, arguments([]any{r.DType}, r.Shape...), Output{Result: r, Data: s.Input.Data(0)})
	}
	if len(s.Results) == 0 {
		return s.Call.String()
	}
	var names, types []string
	for _, r := range s.Results {
		if names = append(names, r.Ref.String()); r.DType.Valid() {
			types = append(types, fmt.Sprintf("%v%v", r.DType, r.Shape))
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%s := %v // %s", strings.Join(names, ", "), s.Call, strings.Join(types, ", ")), " // ")
}

// String returns the name of r's variable.
func (r Ref) String() string { return fmt.Sprintf("v%d", int(r)) }

// String returns c as a Go expression.
func (c Call) String() string {
	if c.Func == nil {
		return "input"
	}
	name := qualified(c.Func)
	if strings.Contains(name, "(") {
		return fmt.Sprintf("%s.%s(%s)", arguments(c.Args[:1]), Name(c.Func), arguments(c.Args[1:]))
	}
	return fmt.Sprintf("%s(%s)", name, arguments(c.Args))
}

func arguments(args []any, sizes ...int) string {
	var texts []string
	for _, arg := range args {
		texts = append(texts, Text(arg))
	}
	for _, size := range sizes {
		texts = append(texts, Text(size))
	}
	return strings.Join(texts, ", ")
}

// Text returns an argument as it is written in Go, apart from NaN and the infinities.
func Text(arg any) string {
	switch arg := arg.(type) {
	case nil:
		return "nil"
	case Device:
		return "dev"
	case Named:
		if strings.Contains(arg.Name, ".") {
			return arg.Name
		}
		return "ops." + arg.Name
	case ops.DType:
		return "ops." + strings.Replace(strings.ToUpper(arg.String()), "OOL", "ool", 1)
	case Varying:
		return fmt.Sprintf("[]any{%s}[round]", arguments(arg))
	case Assignments:
		var pairs []string
		for _, pair := range arg {
			pairs = append(pairs, fmt.Sprintf("{%v, %v}", pair[0], pair[1]))
		}
		return fmt.Sprintf("[]ops.Assignment{%s}", strings.Join(pairs, ", "))
	case float64:
		if text := fmt.Sprint(arg); !strings.ContainsAny(text, ".eNI") {
			return text + ".0"
		}
		return fmt.Sprint(arg)
	case string, [2]int, [3]int:
		return fmt.Sprintf("%#v", arg)
	default:
		return fmt.Sprint(arg)
	}
}

// String returns the first elements of o.
func (o Output) String() string {
	const shown = 12
	var texts []string
	for i := range min(o.Len(), shown) {
		texts = append(texts, o.Element(i))
	}
	if o.Len() > shown {
		texts = append(texts, "...")
	}
	return "[" + strings.Join(texts, " ") + "]"
}

// Element returns element i with as many digits as tell it from its neighbours.
func (o Output) Element(i int) string {
	switch o.DType {
	case ops.F64:
		return fmt.Sprint(o.Float(i))
	case ops.F32, ops.F16, ops.BF16:
		return fmt.Sprint(float32(o.Float(i)))
	case ops.I64:
		return fmt.Sprint(int64(o.Bits(i)))
	default:
		return fmt.Sprint(int64(o.Float(i)))
	}
}
