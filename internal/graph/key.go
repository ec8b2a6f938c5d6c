package graph

import "encoding/binary"

// AppendKey encodes n so that no two nodes of one graph that differ encode alike. The encoding does
// not start with a zero byte.
func (n *Node) AppendKey(key []byte) []byte {
	key = AppendInts(append(key, byte(n.Kind), byte(n.Op), byte(n.DType)), n.In)
	if n.Kind == Map { // The rest follows from its inputs.
		return key
	}
	if n.Body != nil {
		key = append(key, n.Body.Key...)
	}
	return binary.AppendUvarint(AppendInts(AppendInts(key, n.Shape), n.Attr), n.Bits)
}

// AppendInts encodes a list with its length.
func AppendInts[T int | int32 | ID](key []byte, xs []T) []byte {
	key = binary.AppendUvarint(key, uint64(len(xs)))
	for _, x := range xs {
		key = binary.AppendUvarint(key, uint64(x))
	}
	return key
}
