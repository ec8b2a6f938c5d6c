package compile

import (
	"fmt"
	"strings"

	"github.com/weft-ml/weft/backend"
)

// Describe returns a line that tells a person what a kernel does.
func Describe(k backend.Kernel) string {
	switch k := k.(type) {
	case *backend.Loop:
		header, _, _ := strings.Cut(k.String(), "\n")
		return header + ": " + summary(k)
	case *backend.Fused:
		return Describe(k.Head) + ", then " + summary(k.Tail)
	case *backend.MatMul:
		return fmt.Sprintf("matmul %v %d×(%d×%d·%[4]d×%d)", k.A.DType, k.Batch, k.M, k.K, k.N)
	case *backend.Conv:
		result := [...]string{backend.ConvX: "input gradient", backend.ConvW: "weight gradient", backend.ConvY: "forward"}
		return fmt.Sprintf("conv %s %v %d×%d×%v to %d×%v by %v", result[k.Result], k.W.DType, k.Batch, k.In, k.InSize, k.Out, k.OutSize, k.Window)
	case *backend.Attention:
		return fmt.Sprintf("attention %v %d×%d heads, %d×%d, dim %d", k.Q.DType, k.Batch, k.Heads, k.Queries, k.Keys, k.Dim)
	case *backend.AttentionGrad:
		return "gradient of " + Describe(&k.Attention)
	case *backend.Mixed:
		return "mixed " + Describe(k.Kernel)
	case *backend.Scatter:
		return fmt.Sprintf("scatter %v %v into %d", k.Dst.DType, k.Shape, k.Dst.Extent)
	case *backend.Scan:
		return fmt.Sprintf("scan %v %d×%d", k.Src.DType, k.Rows, k.N)
	case *backend.Sort:
		return fmt.Sprintf("sort %v %d×%d", k.Keys.DType, k.Rows, k.N)
	case *backend.Collective:
		return fmt.Sprintf("%v %v %d", k.Kind, k.DType, k.N)
	default:
		return fmt.Sprintf("%T", k)
	}
}

// summary counts a loop's instructions by operation, in the order of their first appearance.
func summary(l *backend.Loop) string {
	var order []backend.Op
	counts := map[backend.Op]int{}
	for _, in := range l.Body {
		if counts[in.Op]++; counts[in.Op] == 1 && in.Op != backend.Const {
			order = append(order, in.Op)
		}
	}
	words := make([]string, len(order))
	for i, op := range order {
		if words[i] = op.String(); counts[op] > 1 {
			words[i] += fmt.Sprint("×", counts[op])
		}
	}
	return strings.Join(words, " ")
}
