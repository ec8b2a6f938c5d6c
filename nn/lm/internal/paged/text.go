package paged

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// A digest stands for the tokens of a text up to the start of a page. It is cryptographic, so no text can be made to pass for another.
type digest [sha256.Size]byte

func (d digest) then(tokens []int) digest {
	text := d[:]
	for _, id := range tokens {
		text = binary.LittleEndian.AppendUint64(text, uint64(id))
	}
	return sha256.Sum256(text)
}

// A Text is the pages of one sequence of tokens.
type Text struct {
	tokens  []int     // that the pages hold
	digests []digest  // before each page that has begun, or is next to
	pages   [][]*page // by pool; nil where a page has left the window
	era     int
}

// Len returns how many tokens t holds.
func (t *Text) Len() int { return len(t.tokens) }

// firstPage returns the first that the token at a position sees.
func (p *pool) firstPage(position int) int {
	if p.window == 0 {
		return 0
	}
	return max(position+1-p.window, 0) / PageSize
}

// Shared returns how many tokens a and b have in common at their start.
func Shared(a, b []int) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// find returns the page that comes after a text and has the most of the given tokens, and how many that is.
func (p *pool) find(before digest, tokens []int) (best *page, n int) {
	for _, g := range p.index[before] {
		if own := Shared(g.tokens, tokens); own > n {
			best, n = g, own
		}
	}
	return best, n
}

func (p *pool) list(g *page, before digest, tokens []int) {
	if _, n := p.find(before, tokens); n < len(tokens) && g.tokens == nil {
		g.before, g.tokens, p.index[before] = before, slices.Clone(tokens), append(p.index[before], g)
	}
}

func (p *pool) unlist(g *page) {
	if g.tokens == nil {
		return
	}
	if p.index[g.before] = slices.DeleteFunc(p.index[g.before], func(other *page) bool { return other == g }); len(p.index[g.before]) == 0 {
		delete(p.index, g.before)
	}
	g.tokens = nil
}

// Open starts a text that holds as many of the given tokens as the cache has already. Texts of different kinds share nothing.
func (c *Cache) Open(tokens []int, kind int) *Text {
	digests := []digest{digest{}.then([]int{kind})}
	found, gaps := make([][]*page, len(c.pools)), make([]int, len(c.pools)) // by pool; a gap is the end of the last page that is missing
	n := 0
	for i := 0; i*PageSize < len(tokens); i++ {
		own := tokens[i*PageSize : min((i+1)*PageSize, len(tokens))]
		digests = append(digests, digests[i].then(own))
		have, needed := len(own), 0 // tokens of this page that all pools have, and the length from which no window reaches a gap
		for j, p := range c.pools {
			g, count := p.find(digests[i], own)
			if found[j], have = append(found[j], g), min(have, count); gaps[j] > 0 {
				needed = max(needed, gaps[j]*PageSize+cmp.Or(p.window, len(tokens)+2)-1)
			}
			if count < PageSize {
				gaps[j], p.missed = i+1, p.missed || p.evicted[digests[i+1]]
			}
		}
		if have > 0 && i*PageSize+have >= needed {
			n = i*PageSize + have
		}
	}

	whole := n / PageSize
	t := &Text{tokens: slices.Clone(tokens[:whole*PageSize]), digests: digests[:whole+1], pages: make([][]*page, len(c.pools)), era: c.era}
	c.open++
	for j, p := range c.pools {
		t.pages[j] = make([]*page, whole)
		for i := min(p.firstPage(n), whole); i < whole; i++ {
			t.pages[j][i] = p.hold(found[j][i])
		}
	}
	if n == t.Len() {
		return t
	}
	for j, p := range c.pools {
		own := c.own(p, found[j][whole], n%PageSize)
		if own == nil {
			c.Close(t)
			return c.Open(tokens[:whole*PageSize], kind)
		}
		t.pages[j] = append(t.pages[j], own)
	}
	t.tokens = slices.Clone(tokens[:n])
	return t
}

// own returns a page that may be written and starts with the first n tokens of g, or nil if there is no room for one.
func (c *Cache) own(p *pool, g *page, n int) *page {
	if p.hold(g); g.users > 1 || len(g.tokens) > n {
		if c.provide(p, 1) == nil {
			defer p.release(g, true)
			twin := p.take()
			if c.copy(p, twin, g) == nil {
				return twin
			}
			p.release(twin, false)
			return nil
		}
		if g.users > 1 {
			p.release(g, true)
			return nil
		}
	}
	p.unlist(g)
	return g
}

// Reserve gives t the pages for its next tokens, of which a step is to read some, and the later ones the rest.
// If that would pass the budget, it returns [ErrFull].
func (c *Cache) Reserve(t *Text, some, rest int) error {
	for j, p := range c.pools {
		end := t.Len() + some
		if p.window == 0 { // A prompt that has begun can then be finished.
			end += rest
		}
		missing := (end+PageSize-1)/PageSize - len(t.pages[j])
		if err := c.provide(p, missing); err != nil {
			return err
		}
		for range missing {
			t.pages[j] = append(t.pages[j], p.take())
		}
	}
	return nil
}

// Advance records that a step has written the given tokens. Other texts can then reuse the pages that are full.
func (c *Cache) Advance(t *Text, tokens []int) {
	t.tokens = append(t.tokens, tokens...)
	for i := len(t.digests) - 1; (i+1)*PageSize <= t.Len(); i++ {
		c.publish(t, i)
		t.digests = append(t.digests, t.digests[i].then(t.tokens[i*PageSize:(i+1)*PageSize]))
	}
	for j, p := range c.pools {
		// A page more than the window needs lets a next turn start a little before the end of this one.
		for i := p.firstPage(t.Len()) - 2; i >= 0 && t.pages[j][i] != nil; i-- {
			p.release(t.pages[j][i], t.pages[j][i].reused)
			t.pages[j][i] = nil
		}
	}
}

func (c *Cache) publish(t *Text, i int) {
	for j, p := range c.pools {
		if t.era == c.era {
			p.list(t.pages[j][i], t.digests[i], t.tokens[i*PageSize:min((i+1)*PageSize, t.Len())])
		}
	}
}

// Close gives up the pages of t, which stay for reuse until they are needed: the later ones go first.
func (c *Cache) Close(t *Text) {
	if t.Len()%PageSize != 0 {
		c.publish(t, t.Len()/PageSize)
	}
	for j, p := range c.pools {
		for _, g := range slices.Backward(t.pages[j]) {
			if g != nil {
				p.release(g, true)
			}
		}
	}
	c.open--
}
