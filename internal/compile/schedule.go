package compile

import (
	"container/heap"
	"slices"
)

// A pending is a group that waits for its turn.
type pending struct {
	*group
	rank   int // the lowest goes first among those that can
	inputs int // how many of the groups before it are still to go
	guards int // how many groups are still to read what it overwrites

	next    []*pending // those that wait for its results
	guarded []*pending // those that overwrite what it reads
	done    bool
}

// schedule puts the groups' steps in order: the program's, as far as data allows, and with each
// write to a slot after the reads of what the slot held. Where that cannot be, as when two Vars
// swap, the write goes to a temporary that is copied at the end. With Literal, all such writes do.
func (c *compilation) schedule(groups []*group) []*step {
	all := make(map[*group]*pending, len(groups))
	for i, g := range groups {
		all[g] = &pending{group: g, rank: i}
	}
	var copies []*step
	divert := func(a *array) {
		slot := *a
		a.slot, a.old = temporary, nil
		copies = append(copies, c.copyStep(&slot, a))
	}
	for _, g := range groups {
		p := all[g]
		for _, before := range g.before {
			q := all[before.find()]
			q.next = append(q.next, p)
			p.inputs++
		}
		for i, a := range g.step.args {
			if !a.written || a.array.old == nil {
				continue
			}
			if c.Literal || !g.step.canOverwrite(i, a.array.old) {
				divert(a.array)
				continue
			}
			for _, reader := range a.array.old.readers {
				if q := all[reader.group]; q != p {
					q.guarded = append(q.guarded, p)
					p.guards++
				}
			}
		}
	}

	hasten(all, groups)

	var ready, blocked queue // those whose inputs are there, without guards and with
	release := func(p *pending) {
		if p.inputs > 0 {
			return
		}
		if p.guards > 0 {
			heap.Push(&blocked, p)
			return
		}
		// An optimiser's scalars come last in a program, but an update that is fused with a
		// product of the backward pass must not wait that long.
		if p.head == nil && p.axes.size() == 1 && !p.awaitsCollective() {
			p.rank = -1
		}
		heap.Push(&ready, p)
	}
	for _, g := range groups {
		release(all[g])
	}
	steps := make([]*step, 0, len(groups))
	for len(steps) < len(groups) {
		stuck := len(ready) == 0
		from := &ready
		if stuck {
			from = &blocked
		}
		p := heap.Pop(from).(*pending)
		if p.done {
			continue
		}
		for _, a := range p.step.args {
			if stuck && a.written && a.array.old != nil && slices.ContainsFunc(a.array.old.readers, func(t *task) bool {
				return t.group != p.group && !all[t.group].done
			}) {
				divert(a.array)
			}
		}
		p.done, steps = true, append(steps, p.step)
		for _, q := range p.next {
			q.inputs--
			release(q)
		}
		for _, q := range p.guarded {
			if q.guards--; q.guards == 0 {
				release(q)
			}
		}
	}
	// A loop has nothing left to write if all its readers now compute that for themselves.
	idle := func(s *step) bool { return !slices.ContainsFunc(s.args, func(a arg) bool { return a.written }) }
	return append(slices.DeleteFunc(steps, idle), copies...)
}

// A queue is a heap by rank.
type queue []*pending

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].rank < q[j].rank }
func (q queue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(p any)        { *q = append(*q, p.(*pending)) }

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
