package onnx

import (
	"runtime"
	"sync"
	"weak"

	"github.com/weft-ml/weft/nn/internal/trace"
	"github.com/weft-ml/weft/nn/onnx/internal/program"
	"github.com/weft-ml/weft/ops"
)

// maxRecordings is how many signatures of its inputs a model remembers the graph for.
const maxRecordings = 256

// caches has the *cache of each copy of a model, by a weak pointer to that. It is not a field of the model, since
// package nn copies those while other goroutines run it.
type caches struct{ sync.Map }

// A cache has what is derived from one version of a model's Vars.
type cache struct {
	device   *ops.Device
	versions []any // by constant
	memo     *program.Memo

	mu         sync.Mutex
	recordings map[string]recording
}

// cache returns the one for m's Vars as they are now.
func (m *Model) cache() *cache {
	constants, key := m.shared.program.Constants, weak.Make(m)
	version := func(i int) any {
		if constants[i].OnHost == nil {
			if v := m.variable(constants[i]); v != nil {
				return trace.Version(v)
			}
		}
		return nil
	}
	known, ok := m.shared.caches.Load(key)
	if ok {
		c := known.(*cache)
		for i := 0; i < len(constants) && ok; i++ {
			ok = c.versions[i] == version(i)
		}
		if ok && c.device == m.Device {
			return c
		}
	}
	c := &cache{device: m.Device, versions: make([]any, len(constants)), memo: m.shared.program.NewMemo(), recordings: map[string]recording{}}
	for i := range constants {
		c.versions[i] = version(i)
	}
	if _, replaced := m.shared.caches.Swap(key, c); !replaced {
		all := &m.shared.caches
		runtime.AddCleanup(m, func(key weak.Pointer[Model]) { all.Delete(key) }, key)
	}
	return c
}

func (c *cache) recording(key []byte) recording {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recordings[string(key)]
}

func (c *cache) keep(key []byte, r recording) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for other := range c.recordings {
		if len(c.recordings) < maxRecordings {
			break
		}
		delete(c.recordings, other)
	}
	c.recordings[string(key)] = r
}
