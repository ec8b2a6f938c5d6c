// Package callsite finds the line of the user's program that called into Weft, for error messages.
// Noting the stack is cheap enough to do at every read of a Var; the line is looked up only when an
// error needs it.
//
// The package imports only the standard library.
package callsite

import (
	"fmt"
	"math/bits"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Line is a call into Weft.
type Line struct {
	Op     string // the function of package ops that was called from outside it
	File   string // empty if none of the nearest frames is the user's
	Number int
}

// String returns "file:number: ", to go before a message, or nothing if the line is not known.
func (l Line) String() string {
	if l.File == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d: ", l.File, l.Number)
}

// A Site is a call stack.
type Site struct {
	stack stack
	hash  uint64
	once  sync.Once
	line  Line
}

// A stack has the nearest return addresses, and then zeros.
type stack [32]uintptr

// recent holds sites by a hash of their stacks, so that a loop allocates each only once.
var recent [1024]atomic.Pointer[Site]

// Here returns the site of its caller.
func Here() *Site {
	var s stack
	var hash uint64
	for _, pc := range s[:unwind(&s)] {
		hash = bits.RotateLeft64(hash, 19) + uint64(pc)
	}
	slot := &recent[hash*0x9e3779b97f4a7c15>>54]
	site := slot.Load()
	if site == nil || site.hash != hash {
		site = &Site{stack: s, hash: hash}
		slot.Store(site)
	}
	return site
}

// At returns a site whose line is given.
func At(line Line) *Site {
	s := new(Site)
	s.once.Do(func() { s.line = line })
	return s
}

// Line returns the nearest line of s that is not the library's. A nil site has none.
func (s *Site) Line() Line {
	if s == nil {
		return Line{}
	}
	s.once.Do(s.resolve)
	return s.line
}

// library has the folders whose lines are not the user's.
var library = []string{"ops", "autograd", "fft", "linalg", "nn", "internal"}

func (s *Site) resolve() {
	module := strings.TrimSuffix(reflect.TypeFor[Site]().PkgPath(), "internal/callsite")
	frames := runtime.CallersFrames(s.stack[:])
	for inOps, more := true, true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		name, ours := strings.CutPrefix(f.Function, module)
		pkg := name[:max(strings.IndexAny(name, "./"), 0)]
		if !ours || strings.HasSuffix(f.File, "_test.go") || !slices.Contains(library, pkg) {
			s.line.File, s.line.Number = f.File, f.Line
			return
		}
		if inOps = inOps && pkg != "nn"; inOps && pkg != "internal" {
			name = strings.TrimSuffix(name, "[...]")
			s.line.Op = name[strings.LastIndex(name, ".")+1:]
		}
	}
}
