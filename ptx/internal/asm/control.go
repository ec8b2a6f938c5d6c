package asm

import "strconv"

// Thread returns the thread's place in its block.
func (k *Kernel) Thread() Value { return k.Op(U32, "mov.u32", "%tid.x") }

// Block returns the block's place on axis 0, 1 or 2 of the grid.
func (k *Kernel) Block(axis int) Value { return k.Op(U32, "mov.u32", "%ctaid."+"xyz"[axis:axis+1]) }

// Blocks returns the length of an axis of the grid.
func (k *Kernel) Blocks(axis int) Value { return k.Op(U32, "mov.u32", "%nctaid."+"xyz"[axis:axis+1]) }

// When predicates on p the loads, stores, assignments and other effects of body, with no branch.
func (k *Kernel) When(p Value, body func()) {
	outer := k.guard
	k.guard = k.Both(outer, p)
	body()
	k.guard = outer
}

// If branches around body unless p holds. Only a Var carries a value out of it.
func (k *Kernel) If(p Value, body func()) {
	if !p.Present() {
		body()
		return
	}
	end := k.newLabel()
	k.branch(k.Not(p), end)
	k.scoped(body)
	k.place(end)
}

// IfElse runs one of two bodies.
func (k *Kernel) IfElse(p Value, then, otherwise func()) {
	end := k.newLabel()
	k.If(p, func() {
		then()
		k.branch(Value{}, end)
	})
	k.scoped(otherwise)
	k.place(end)
}

// While runs body as long as the predicate that cond returns holds.
func (k *Kernel) While(cond func() Value, body func()) {
	top, end := k.newLabel(), k.newLabel()
	k.place(top)
	k.Emit(`.pragma "nounroll"`)
	k.scoped(func() {
		k.branch(k.Not(cond()), end)
		body()
	})
	k.branch(Value{}, top)
	k.place(end)
}

// Do runs body, and again as long as the predicate that it returns holds.
func (k *Kernel) Do(body func() Value) {
	top := k.newLabel()
	k.place(top)
	k.Emit(`.pragma "nounroll"`)
	k.scoped(func() { k.branch(body(), top) })
}

// For runs body for i = from, from+step, ... while i < to. The assembler does not unroll it: to
// unroll is to write a loop in Go.
func (k *Kernel) For(from Value, to, step Arg, body func(i Value)) {
	i := k.Var(from)
	k.If(k.Lt(from, to), func() {
		k.Do(func() Value {
			body(k.Copy(i))
			k.Set(i, k.Add(i, step))
			return k.Lt(i, to)
		})
	})
}

// ReturnIf ends the threads for which p holds.
func (k *Kernel) ReturnIf(p Value) { k.When(p, func() { k.Emit("ret") }) }

// Barrier waits for all threads of the block, and orders their accesses to memory.
func (k *Kernel) Barrier() { k.Emit("bar.sync", 0) }

// ShuffleXor returns the v of the lane whose number differs from this one's in the bits of mask.
// As in every shuffle, all lanes of the warp take part.
func (k *Kernel) ShuffleXor(v Value, mask Arg) Value { return k.shuffle("bfly", v, mask, 31) }

// ShuffleUp returns the v of the lane n before this one or, if there is none, its own.
func (k *Kernel) ShuffleUp(v Value, n Arg) Value { return k.shuffle("up", v, n, 0) }

// Shuffle returns the v of the given lane.
func (k *Kernel) Shuffle(v Value, lane Arg) Value { return k.shuffle("idx", v, lane, 31) }

// Ballot returns a bit for each lane of the warp, which is set if p holds there. All lanes take part.
func (k *Kernel) Ballot(p Value) Value { return k.Result(U32, "vote.sync.ballot.b32", p, "0xffffffff") }

func (k *Kernel) shuffle(mode string, v Value, lane Arg, clamp int) Value {
	if v.Type.Size() == 8 {
		lo, hi := k.Split(v)
		return k.Join(k.shuffle(mode, lo, lane, clamp), k.shuffle(mode, hi, lane, clamp)).As(v.Type)
	}
	return k.Result(v.Type, "shfl.sync."+mode+".b32", k.InRegister(v), typed(U32, lane), clamp, "0xffffffff")
}

func (k *Kernel) scoped(body func()) {
	if k.Sketching() {
		body()
		return
	}
	k.scopes = append(k.scopes, map[string]Value{})
	body()
	k.scopes = k.scopes[:len(k.scopes)-1]
}

func (k *Kernel) newLabel() string {
	if k.guard.Present() {
		panic("asm: a branch inside When")
	}
	k.labels++
	return "L" + strconv.Itoa(k.labels)
}

func (k *Kernel) place(label string) {
	if k.Sketching() {
		k.list(Value{}, label, nil)
		return
	}
	k.noteEffect()
	k.code.WriteString(label + ":\n")
}

func (k *Kernel) branch(p Value, label string) { k.line(p, "bra", label) }
