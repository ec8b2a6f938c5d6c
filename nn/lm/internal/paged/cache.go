// Package paged is a KV cache that many texts share. Its memory is cut into pages of [PageSize] tokens, which a text takes as it
// grows. Pages outlive their text until they are needed, and another text that starts alike reuses them.
//
// A Cache is for one goroutine at a time.
package paged

import (
	"cmp"
	"container/list"
	"errors"
	"math"
	"slices"

	"github.com/weft-ml/weft/ops"
)

// PageSize is the number of tokens in a page.
const PageSize = 32

const (
	leastPages    = 4       // of a pool
	freeForReuse  = 1 << 25 // bytes up to which any cache grows before it evicts
	mostEvicted   = 1 << 14 // pages that a pool remembers having evicted
	assumedMemory = 4 << 30 // of a device that states none
)

// ErrFull says that a text has to wait until others have ended.
var ErrFull = errors.New("the KV cache is full")

// A Shape says what the cache holds of each token for one layer.
type Shape struct {
	Heads, Dim int
	Window     int // if not 0, a token sees only so many, itself included
}

// A Cache takes at most half of the memory that the device has left without it, unless one text alone needs more.
type Cache struct {
	dev    *ops.Device
	dtype  ops.DType
	pads   bool // see [Cache.Padded]
	layers []layer
	pools  []*pool
	open   int // texts
	era    int // how often the index was forgotten
	peak   int // the most bytes that texts have held
	most   int // bytes of the budget since [Cache.Squeeze], or 0
	soon   int // pages that texts are expected to hold
}

type layer struct {
	Shape
	pool int
	vars [2]*ops.Var // keys and values, [heads, [Cache.rows], dim], or nil while there are no pages
}

// A pool has the pages of all the layers with one window. A page has the same place in each of them.
type pool struct {
	window    int
	layers    []*layer
	pageBytes int
	size      int       // in pages
	free      []int     // places of no page
	idle      list.List // of *page: those that no text holds, the longest idle first
	index     map[digest][]*page
	evicted   map[digest]bool // of texts up to the end of a page that was
	missed    bool            // whether one of those has been asked for since the pool last grew
}

// A page is the keys and values of some tokens.
type page struct {
	place  int
	users  int
	idle   *list.Element
	before digest // of the text before it, under which the index has it
	tokens []int  // nil unless it is in the index; such a page is not written
	reused bool
}

// New returns a cache that holds no memory yet.
func New(dev *ops.Device, dtype ops.DType, shapes []Shape) *Cache {
	c := &Cache{dev: dev, dtype: dtype, pads: dev.Info().Autotunes, layers: make([]layer, len(shapes))}
	for i, s := range shapes {
		at := slices.IndexFunc(c.pools, func(p *pool) bool { return p.window == s.Window })
		if at < 0 {
			at, c.pools = len(c.pools), append(c.pools, &pool{window: s.Window, index: map[digest][]*page{}, evicted: map[digest]bool{}})
		}
		p := c.pools[at]
		c.layers[i] = layer{Shape: s, pool: at}
		p.layers, p.pageBytes = append(p.layers, &c.layers[i]), p.pageBytes+2*s.Heads*s.Dim*PageSize*dtype.Size()
	}
	return c
}

// Bytes returns the size of the cache, and of the pages that texts hold.
func (c *Cache) Bytes() (all, held int) {
	for _, p := range c.pools {
		all, held = all+p.size*p.pageBytes, held+(p.size-len(p.free)-p.idle.Len())*p.pageBytes
	}
	return all, held
}

func (c *Cache) budget() int {
	s := c.dev.Stats()
	all, _ := c.Bytes()
	return min((cmp.Or(s.Limit, s.InUse+assumedMemory)-s.InUse+all)/2, cmp.Or(c.most, math.MaxInt))
}

// Squeeze halves the budget until the next [Cache.Trim], for a device that has too little memory beside the cache. It reports
// whether the cache can be any smaller for that.
func (c *Cache) Squeeze() bool {
	all, _ := c.Bytes()
	before := c.most
	c.most = max(min(all, cmp.Or(c.most, all))/2, 1)
	return c.most != before
}

// Err returns the error of a write that the cache lacks, after which it must be freed.
func (c *Cache) Err() (err error) {
	for _, l := range c.layers {
		for _, v := range l.vars {
			if v != nil {
				err = cmp.Or(err, v.Err())
			}
		}
	}
	return err
}

// Expect says how many pages the texts will soon hold together. A cache that has to grow then makes room for those at once, within
// its budget, and spares the copies and the memory of the sizes between.
func (c *Cache) Expect(pages int) { c.soon = pages }

// provide makes sure that p has n places that are free or idle.
func (c *Cache) provide(p *pool, n int) error {
	all, held := c.Bytes()
	if c.peak = max(c.peak, held+n*p.pageBytes); len(p.free) >= n {
		return nil
	}
	missing, limit := n-len(p.free)-p.idle.Len(), math.MaxInt
	if missing <= 0 && !p.missed { // Growing only keeps pages for reuse, and nobody has missed one.
		if limit = freeForReuse; !c.pads { // Where steps are padded, each new size costs them their CUDA graphs.
			limit = max(limit, 2*c.peak)
		}
		if all+max(p.size/8, 1)*p.pageBytes > limit {
			return nil // This spares asking the device at each page.
		}
	}
	if missing <= 0 {
		limit = min(limit, c.budget()/4)
	} else {
		limit = c.budget()
	}
	wanted := max(p.size, n-len(p.free), leastPages)
	if missing <= 0 && !c.pads {
		wanted = max(p.size/5, n-len(p.free), leastPages)
	}
	if p.window == 0 {
		wanted = max(wanted, c.soon-p.size)
	}
	more, least := min(wanted, (limit-all)/p.pageBytes), max(missing, p.size/8, 1)
	err := ErrFull
	if more >= least || missing > 0 && c.open == 1 {
		err = c.resize(p, p.size+max(more, least), func(old *ops.Tensor, size int) *ops.Tensor {
			return old.Pad(0, 0, 0, 0, c.rows(size)-old.Size(1))
		})
	}
	switch {
	case missing <= 0:
		return nil
	case c.open > 1 && errors.Is(err, ops.ErrOutOfMemory):
		return ErrFull
	}
	return err
}

// rows returns the tokens that the Vars of a pool of some size have room for. Padding goes to a page after the last.
func (c *Cache) rows(pages int) int {
	if c.pads {
		pages++
	}
	return pages * PageSize
}

// resize replaces the Vars of p, one at a time, so that it needs little more memory than the result. Any new places are free.
func (c *Cache) resize(p *pool, size int, from func(old *ops.Tensor, size int) *ops.Tensor) error {
	for _, l := range p.layers {
		for i, old := range l.vars {
			contents := ops.Zeros(c.dev, c.dtype, l.Heads, c.rows(size), l.Dim)
			if old != nil {
				contents = from(old.Tensor(), size)
			}
			v := ops.NewVar(contents, ops.WithoutPrevious())
			if err := v.Err(); err != nil {
				return err
			}
			if v.SetName("the KV cache"); old != nil {
				old.Free()
			}
			l.vars[i] = v
		}
	}
	for place := size - 1; place >= p.size; place-- {
		p.free = append(p.free, place)
	}
	p.size, p.missed = size, false
	return nil
}

// take returns a page that [Cache.provide] has made room for.
func (p *pool) take() *page {
	if len(p.free) == 0 {
		g := p.idle.Front().Value.(*page)
		if len(p.evicted) == mostEvicted {
			clear(p.evicted)
		}
		p.evicted[g.before.then(g.tokens)] = true
		p.discard(g)
	}
	place := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return &page{place: place, users: 1}
}

func (p *pool) hold(g *page) *page {
	if g.idle != nil {
		p.idle.Remove(g.idle)
	}
	g.users, g.idle, g.reused = g.users+1, nil, true
	return g
}

// release keeps a page for reuse if it is in the index and worth it.
func (p *pool) release(g *page, worth bool) {
	if g.users--; g.users == 0 && g.tokens != nil && worth {
		g.idle = p.idle.PushBack(g)
	} else if g.users == 0 {
		p.discard(g)
	}
}

func (p *pool) discard(g *page) {
	if g.idle != nil {
		p.idle.Remove(g.idle)
	}
	p.unlist(g)
	p.free = append(p.free, g.place)
}

// Forget empties the index, since the model has changed. The open texts go on, but add nothing more to it.
func (c *Cache) Forget() {
	c.era++
	for _, p := range c.pools {
		for p.idle.Len() > 0 {
			p.discard(p.idle.Front().Value.(*page))
		}
		for _, pages := range p.index {
			for _, g := range pages {
				g.tokens = nil
			}
		}
		clear(p.index)
	}
}

// Free releases the memory of a cache that has no open text, which is then as new.
func (c *Cache) Free() {
	c.Forget()
	c.peak = 0
	for _, p := range c.pools {
		for _, l := range p.layers {
			for _, v := range l.vars {
				if v != nil {
					v.Free()
				}
			}
			l.vars = [2]*ops.Var{}
		}
		p.size, p.free = 0, nil
	}
}

// Trim shrinks a cache that has no open text to a quarter of its budget, and keeps the pages that were used last.
func (c *Cache) Trim() {
	c.most = 0
	all, _ := c.Bytes()
	limit := c.budget() / 4
	if all <= limit {
		return
	}
	for _, p := range c.pools {
		size := int(float64(p.size) * float64(limit) / float64(all))
		for p.idle.Len() > size {
			p.discard(p.idle.Front().Value.(*page))
		}
		var places []int
		for e := p.idle.Front(); e != nil; e = e.Next() {
			g := e.Value.(*page)
			places, g.place = append(places, g.place), len(places)
		}
		p.size, p.free = len(places), nil
		slots := c.slots(append(places, make([]int, c.rows(size)/PageSize-len(places))...)...)
		if size == 0 || c.resize(p, size, func(old *ops.Tensor, _ int) *ops.Tensor { return old.IndexSelect(1, slots) }) != nil {
			c.Free()
			return
		}
	}
}

// slots returns the rows of the Vars that the given places have.
func (c *Cache) slots(places ...int) *ops.Tensor {
	var rows []int32
	for _, place := range places {
		for i := range PageSize {
			rows = append(rows, int32(place*PageSize+i))
		}
	}
	return ops.FromSlice(c.dev, rows)
}

// copy gives one page the contents of another. Reading and writing in one plan would copy all pages.
func (c *Cache) copy(p *pool, to, from *page) error {
	source, target := c.slots(from.place), c.slots(to.place)
	var vars []*ops.Var
	var contents []*ops.Tensor
	for _, l := range p.layers {
		for _, v := range l.vars {
			vars, contents = append(vars, v), append(contents, v.Tensor().IndexSelect(1, source).Detach())
			defer contents[len(contents)-1].Free()
		}
	}
	if err := ops.Eval(contents...); err != nil {
		return err
	}
	writes := make([]ops.Assignment, len(vars))
	for i, v := range vars {
		writes[i] = ops.Assignment{Var: v, Value: v.Tensor().IndexCopy(1, target, contents[i])}
	}
	return ops.Update(writes)
}
