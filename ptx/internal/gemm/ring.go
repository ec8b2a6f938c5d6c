package gemm

import "github.com/weft-ml/weft/ptx/internal/asm"

// A ring feeds a core through the stages in shared memory, each of which holds a step of A and B.
type ring struct {
	*tiled
	k      *kernel
	shared asm.Value
	a, b   *loader
	ragged bool // whether the depth ends within a step
	brief  bool // whether the stages hold all of a part's steps at once
}

// stage returns the layouts of the stage at a byte offset.
func (r *ring) stage(offset asm.Value) (a, b layout) {
	a, b = r.a.layout, r.b.layout
	a.Base = r.k.Add(r.shared, offset)
	b.Base = r.k.Add(a.Base, a.Bytes())
	return a, b
}

func (r *ring) advance(offset asm.Value) {
	k, size := r.k, r.a.layout.Bytes()+r.b.layout.Bytes()
	next := k.Add(offset, size)
	k.Set(offset, k.Select(k.Eq(next, r.stages*size), asm.Int(asm.U32, 0), next))
}

// fetch starts, if wanted holds, to copy the step at index. It returns the function that ends that.
func (r *ring) fetch(offset, index, end, wanted asm.Value) (finish func()) {
	a, b := r.stage(r.k.Copy(offset))
	if !r.ragged {
		end = asm.Value{}
	}
	finishA, finishB := r.a.copy(a, index, end, wanted), r.b.copy(b, index, end, wanted)
	return func() {
		finishA()
		finishB()
	}
}

// ahead returns how many steps are fetched before the core needs them.
func (t *tiled) ahead() int { return t.stages - 1 - t.core.lag() }

func (r *ring) run(sums sums, from, to asm.Value) {
	k, zero, ahead := r.k, asm.Int(asm.U32, 0), r.ahead()
	read, write := k.Var(zero), k.Var(zero)
	k.For(zero, ahead*r.step, r.step, func(i asm.Value) {
		index := k.Add(from, i)
		k.If(k.Lt(index, to), func() { r.fetch(write, index, to, asm.Value{})() })
		k.CommitCopies()
		r.advance(write)
	})
	k.For(from, to, r.step, func(index asm.Value) {
		k.AwaitCopies(ahead - 1)
		if r.a.layout.Swizzled {
			k.PublishShared()
		}
		k.Barrier() // this step has arrived, and every warp has left the stage that is filled next
		a, b := r.stage(k.Copy(read))
		finish := func() {}
		fetchNext := func() {
			if next := k.Add(index, ahead*r.step); !r.brief {
				finish = r.fetch(write, next, to, k.Lt(next, to))
			}
			k.CommitCopies()
		}
		if r.abridged(k, a, b) {
			fetchNext()
		} else {
			sums.multiply(a, b, fetchNext)
		}
		finish()
		r.advance(read)
		r.advance(write)
	})
}
