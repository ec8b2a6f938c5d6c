// Package cu binds NVIDIA's driver, cuBLASLt and NCCL without cgo. It holds every unsafe pointer and
// every fact taken from the vendor's headers, and no policy.
//
// Calls that need a context must come from a locked thread on which it is current.
package cu

import (
	"fmt"

	"github.com/weft-ml/weft/internal/dynlib"
)

// A Library finds functions by their symbol, and gives nil for one that it lacks. It is a shared
// library, or a test's imitation of one.
type Library func(symbol string) dynlib.Func

// A proc is a function that we call.
type proc struct {
	symbol   string
	arity    int
	optional bool
	index    int // in its table
}

// A procList is all that we call in one library.
type procList []*proc

func (l *procList) need(symbol string, arity int) *proc {
	p := &proc{symbol: symbol, arity: arity, index: len(*l)}
	*l = append(*l, p)
	return p
}

func (l *procList) want(symbol string, arity int) *proc {
	p := l.need(symbol, arity)
	p.optional = true
	return p
}

// A table holds the functions of a procList.
type table []dynlib.Func

func (l procList) resolve(lib Library) (table, error) {
	t := make(table, len(l))
	for i, p := range l {
		if t[i] = lib(p.symbol); t[i] == nil && !p.optional {
			return nil, fmt.Errorf("it lacks %s", p.symbol)
		}
	}
	return t, nil
}

func (t table) invoke(p *proc, args []uintptr) uintptr {
	if len(args) != p.arity {
		panic("cu: wrong number of arguments to " + p.symbol)
	}
	return t[p.index](args...)
}
