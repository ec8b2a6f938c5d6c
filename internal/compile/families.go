package compile

import (
	"container/list"
	"slices"
	"sync"
)

// The cache of templates drops those of the least recently used graphs to stay within both bounds. A key
// takes about twelve bytes for each operation.
const (
	maxTemplates     = 256
	maxTemplateBytes = 16 << 20
)

// maxRecipes bounds those of a family. It has one more for each way in which its sizes have been equal by chance.
const maxRecipes = 32

// A templateCache finds templates by the whole key of their graph, so that a hit is never a collision.
type templateCache struct {
	mu       sync.Mutex
	families map[string]*list.Element
	recipes  map[string]*recipe // by the key of a pattern
	recent   list.List          // of *family, the latest first
	count    int
	bytes    int
	compiled int
}

// A family is the templates of one graph, which differ in what they assume.
type family struct {
	key       string
	templates []*template
	patterns  []string // the keys of its recipes
	plans     int      // how many it has been asked for
}

// find returns the templates for a key, and how often it was asked for before.
func (c *templateCache) find(key string) ([]*template, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.families[key]
	if e == nil {
		return nil, 0
	}
	c.recent.MoveToFront(e)
	f := e.Value.(*family)
	f.plans++
	return slices.Clip(f.templates), f.plans
}

func (c *templateCache) add(key string, t *template) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.count > 0 && (c.count >= maxTemplates || c.bytes+len(key) > maxTemplateBytes) {
		f := c.recent.Remove(c.recent.Back()).(*family)
		delete(c.families, f.key)
		for len(f.patterns) > 0 {
			c.dropRecipe(f)
		}
		c.count, c.bytes = c.count-len(f.templates), c.bytes-len(f.templates)*len(f.key)
	}
	e := c.families[key]
	if e == nil {
		if c.families == nil {
			c.families = map[string]*list.Element{}
		}
		f := &family{key: key}
		e = c.recent.PushFront(f)
		c.families[f.key] = e
	}
	f := e.Value.(*family)
	f.templates = append(f.templates, t)
	c.count, c.bytes, c.compiled = c.count+1, c.bytes+len(key), c.compiled+1
}

// match returns the key of the family for a pattern, and the arguments for its numbers. Those are nil if it knows none.
func (c *templateCache) match(p *pattern) (key string, arguments []int) {
	c.mu.Lock()
	r := c.recipes[string(p.key)]
	if c.mu.Unlock(); r == nil {
		return "", nil
	}
	return r.family, r.apply(p)
}

// addRecipe notes a recipe, which may be nil, that leads from a pattern to a family.
func (c *templateCache) addRecipe(key string, p *pattern, r *recipe) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.families[key]
	if e == nil || r == nil || c.recipes[string(p.key)] != nil {
		return
	}
	f, pattern := e.Value.(*family), string(p.key)
	if len(f.patterns) == maxRecipes {
		c.dropRecipe(f)
	}
	if c.recipes == nil {
		c.recipes = map[string]*recipe{}
	}
	r.family, f.patterns, c.recipes[pattern], c.bytes = f.key, append(f.patterns, pattern), r, c.bytes+len(pattern)
}

// dropRecipe drops a family's oldest.
func (c *templateCache) dropRecipe(f *family) {
	delete(c.recipes, f.patterns[0])
	c.bytes -= len(f.patterns[0])
	f.patterns = slices.Delete(f.patterns, 0, 1)
}

func (c *templateCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.families, c.recipes, c.count, c.bytes = nil, nil, 0, 0
	c.recent.Init()
}

// Templates returns how many graphs have been compiled, and how many of them are in the cache.
func (c *Compiler) Templates() (compiled, cached int) {
	c.templates.mu.Lock()
	defer c.templates.mu.Unlock()
	return c.templates.compiled, c.templates.count
}
