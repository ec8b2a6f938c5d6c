package graph

import "github.com/weft-ml/weft/backend"

// ConvAttr is the Attr of a [Conv] node. Its fields are those of [backend.Conv].
type ConvAttr struct {
	Result                backend.ConvResult
	Groups                int
	Stride, Pad, Dilation [2]int
}

// Pack returns a as a node's Attr.
func (a ConvAttr) Pack() []int {
	return []int{int(a.Result), a.Groups, a.Stride[0], a.Stride[1], a.Pad[0], a.Pad[1], a.Dilation[0], a.Dilation[1]}
}

// UnpackConv undoes [ConvAttr.Pack].
func UnpackConv(attr []int) ConvAttr {
	return ConvAttr{backend.ConvResult(attr[0]), attr[1], [2]int(attr[2:]), [2]int(attr[4:]), [2]int(attr[6:])}
}

// Host is the first attribute of a [Kernel] node that calls a Go function on host arrays. The other attributes are
// the type and the number of elements of each result.
const Host = -1
