package torch

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"

	"github.com/weft-ml/weft/internal/files/input"
)

// A pickle can refer to one object many times, and a view can repeat its elements, so a small file could
// describe any amount. Its names and tensors together may take growth times its size, and allowance more.
const (
	growth    = 100
	allowance = 256 << 20
	maxDepth  = 100 // of containers
	entryCost = 64  // bytes, besides the name and the data
)

// A namer walks the object of a file, and gives the [File] its entries.
type namer struct {
	*File
	room int // bytes
}

func newFile(root any, source *input.File) (*File, error) {
	f := &File{tensors: map[string]*tensor{}, metadata: map[string]string{}, sources: []*input.File{source}}
	n := namer{f, allowance + growth*source.Size}
	if err := n.visit(root, "", 0); err != nil {
		return nil, err
	}
	slices.Sort(f.prefixes)
	f.prefixes = slices.Compact(f.prefixes)
	return f, nil
}

func (n *namer) spend(size int) error {
	if size > n.room {
		return fmt.Errorf("its tensors and their names take more than the limit of %d MiB and %d times the file's size", allowance>>20, growth)
	}
	n.room -= size
	return nil
}

func (n *namer) visit(x any, name string, depth int) error {
	if err := n.spend(entryCost + len(name)); err != nil {
		return err
	}
	if depth > maxDepth {
		return fmt.Errorf("%.60q holds itself, or is nested deeper than the limit of %d", name, maxDepth)
	}
	prefix := name
	if depth > 0 {
		prefix += "."
	}
	before := len(n.tensors)
	switch x := x.(type) {
	case *tensor:
		if n.tensors[name] != nil {
			return fmt.Errorf("two tensors have the name %.200q", name)
		}
		n.tensors[name] = x
		return n.spend(x.size)
	case *list:
		return n.visit(tuple(x.items), name, depth)
	case tuple:
		for i, item := range x {
			if err := n.visit(item, prefix+strconv.Itoa(i), depth+1); err != nil {
				return err
			}
		}
	case *dict:
		for pair := range slices.Chunk(x.items, 2) {
			key, ok := text(pair[0])
			if !ok {
				key = "?"
			} else if value, ok := text(pair[1]); ok {
				n.metadata[prefix+key] = value
			}
			if err := n.visit(pair[1], prefix+key, depth+1); err != nil {
				return err
			}
		}
	}
	if len(n.tensors) > before {
		n.prefixes = append(n.prefixes, prefix)
	}
	return nil
}

// text returns a string, a number or a bool as text.
func text(x any) (string, bool) {
	switch x := x.(type) {
	case string:
		return x, true
	case int64, *big.Int, float64, bool:
		return fmt.Sprint(x), true
	}
	return "", false
}
