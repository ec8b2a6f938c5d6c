package lm

import (
	"fmt"
	"hash/maphash"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/lm/internal/paged"
	"github.com/weft-ml/weft/ops"
)

// keptEngines is how many variants of a model, such as one with an adapter and one without, keep their caches while they are idle.
const keptEngines = 2

// engines are those of a model, its views and its clones, the one that was used last first. They go with the last of those.
type engines struct {
	mu  sync.Mutex
	all []*engine
}

// An identity is equal for models that compute the same function for as long as their Vars are not written.
type identity struct {
	vars     []weak.Pointer[ops.Var]
	settings uint64 // a hash of the types and of all other exported fields, such as modes and an adapter's scale
	foreign  bool   // whether it has a layer from outside Weft, which may want to be called for each token
}

var identitySeed = maphash.MakeSeed()

func identify(m *Model) (id identity) {
	var h maphash.Hash
	h.SetSeed(identitySeed)
	within := map[any]bool{} // the pointers that lead here
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		maphash.WriteComparable(&h, v.Kind())
		id.foreign = id.foreign || isForeign(v)
		switch v.Kind() {
		case reflect.Pointer, reflect.Interface:
			switch {
			case v.IsNil():
				_ = h.WriteByte(0)
			case v.Kind() == reflect.Interface:
				maphash.WriteComparable(&h, v.Elem().Type())
				visit(v.Elem())
			case v.Type() == reflect.TypeFor[*ops.Var]():
				id.vars = append(id.vars, weak.Make(v.Interface().(*ops.Var)))
			case v.Type().Elem().PkgPath() == reflect.TypeFor[ops.Tensor]().PkgPath():
				maphash.WriteComparable(&h, v.Pointer())
			case !within[v.Interface()]:
				within[v.Interface()] = true
				visit(v.Elem())
				delete(within, v.Interface())
			}
		case reflect.Struct:
			for f, field := range v.Fields() {
				if (f.IsExported() || f.Anonymous && field.Kind() == reflect.Struct) && f.Tag.Get("weft") != "-" {
					visit(field)
				}
			}
		case reflect.Slice, reflect.Array:
			for i := range v.Len() {
				visit(v.Index(i))
			}
		case reflect.Map:
			keys := v.MapKeys()
			slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			for _, key := range keys {
				visit(key)
				visit(v.MapIndex(key))
			}
		case reflect.Func:
			maphash.WriteComparable(&h, v.Pointer())
		default:
			maphash.WriteComparable(&h, v.Interface())
		}
	}
	visit(reflect.ValueOf(m))
	id.settings = h.Sum64()
	return id
}

// isForeign reports whether v is a function, or of a type, from a package other than this one and those below it.
func isForeign(v reflect.Value) bool {
	name := v.Type().PkgPath() + "."
	if v.Kind() == reflect.Func && !v.IsNil() {
		name = runtime.FuncForPC(v.Pointer()).Name()
	}
	return name != "." && !slices.ContainsFunc(ownPackages, func(path string) bool { return strings.HasPrefix(name, path+".") })
}

var ownPackages = []string{
	reflect.TypeFor[Model]().PkgPath(), reflect.TypeFor[nn.Linear]().PkgPath(), reflect.TypeFor[ops.Tensor]().PkgPath(), reflect.TypeFor[ops.DType]().PkgPath(),
}

// currentVersion returns a number that grows with each write to the weights.
func (id identity) currentVersion() (sum uint64) {
	for _, w := range id.vars {
		if v := w.Value(); v != nil {
			sum += v.Version()
		}
	}
	return sum
}

// engine returns the one that m shares with all models of its identity.
func (m *Model) engine() *engine {
	s, id := &m.folder.engines, identify(m)
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.all, func(e *engine) bool { return e.settings == id.settings && slices.Equal(e.vars, id.vars) })
	if at < 0 {
		var shapes []paged.Shape
		for _, shape := range m.CacheShapes() {
			shapes = append(shapes, paged.Shape{Heads: shape.Heads, Dim: shape.Dim, Window: shape.Window})
		}
		e := &engine{identity: id, draws: m.Device().Info().Autotunes, cache: paged.New(m.Device(), m.DType(), shapes), usualChunk: maxChunk}
		if m.Device().Info().Synchronous {
			e.usualChunk = cpuChunk
		}
		e.changed.L, e.chunk = &e.mu, e.usualChunk
		at, s.all = len(s.all), append(s.all, e)
	}
	e := s.all[at]
	s.all = slices.Insert(slices.Delete(s.all, at, at+1), 0, e)
	for i := len(s.all) - 1; i >= keptEngines; i-- {
		old := s.all[i]
		old.poke(func() {
			if old.toBeFree = true; old.callers == 0 {
				s.all = slices.Delete(s.all, i, i+1)
			}
		})
	}
	return e
}

func (s *engines) list() []*engine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.all)
}

// FreeCache releases the KV cache that generation keeps for the prompts to come, as a program may before it trains. If calls
// are under way, that happens when they have ended. Without it, the cache goes when the model does.
func (m *Model) FreeCache() {
	for _, e := range m.folder.engines.list() {
		e.poke(func() { e.toBeFree = true })
		e.settle()
	}
}

// EngineStats say what generation is doing.
type EngineStats struct {
	Running, Waiting int // texts that hold pages of the KV cache, and those that wait for pages or for their callers
	Steps            int // passes over the weights so far
	CacheBytes       int // of the KV cache
	HeldBytes        int // of its pages that running texts hold; the rest are free, or kept for reuse
}

// EngineStats returns the counts of m, its views and its clones together, as of their last steps.
func (m *Model) EngineStats() (sum EngineStats) {
	for _, e := range m.folder.engines.list() {
		e.mu.Lock()
		s := e.stats
		e.mu.Unlock()
		sum = EngineStats{sum.Running + s.Running, sum.Waiting + s.Waiting, sum.Steps + s.Steps, sum.CacheBytes + s.CacheBytes, sum.HeldBytes + s.HeldBytes}
	}
	return sum
}

// count updates the statistics after a turn.
func (e *engine) count(batch []*text) {
	s := EngineStats{Steps: e.stats.Steps + min(len(batch), 1)}
	s.CacheBytes, s.HeldBytes = e.cache.Bytes()
	for _, t := range e.texts {
		if t.held != nil {
			s.Running++
		} else if !t.ended.Load() {
			s.Waiting++
		}
	}
	e.stats = s
}
