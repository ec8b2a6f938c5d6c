package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn/internal/option"
	"github.com/weft-ml/weft/ops"
)

// A Loader yields a data set in batches. It is for one goroutine at a time.
//
// On a device that is one of several ranks, it yields that rank's share of each batch. Its sizes and its
// position count whole batches, and so do not depend on the number of ranks.
type Loader struct {
	dev       *ops.Device
	set       Dataset
	batchSize int
	loaderSettings
	numbering numbering

	next      Position
	examples  int  // in the data set that next refers to
	abandoned bool // a loop has left next's epoch part way
}

// A Position is how far a loader has come.
type Position struct {
	Epoch   int // from 0
	Example int // how many of that epoch's examples have been yielded
}

// NewLoader returns a loader of batches of set on dev. It panics unless batchSize is positive.
func NewLoader(dev *ops.Device, set Dataset, batchSize int, options ...LoaderOption) *Loader {
	option.Require("NewLoader", batchSize > 0, "the batch size is %d", batchSize)
	s := option.Apply(loaderSettings{workers: min(max(runtime.GOMAXPROCS(0)/2, 1), 8)}, options)
	return &Loader{dev: dev, set: set, batchSize: batchSize, loaderSettings: *s}
}

// Device returns the device of the batches.
func (l *Loader) Device() *ops.Device { return l.dev }

// BatchSize returns the number of examples in a batch, other than a short last one.
func (l *Loader) BatchSize() int { return l.batchSize }

// Len returns the number of batches in an epoch.
func (l *Loader) Len() int { return l.batchesFrom(0) }

func (l *Loader) batchesFrom(example int) int {
	left := l.set.Len() - example
	if l.dropLast || left%l.batchSize == 0 {
		return left / l.batchSize
	}
	return left/l.batchSize + 1
}

// Position returns the place after the last batch that was yielded. Once that was the last of its
// epoch, it is the start of the next.
func (l *Loader) Position() Position { return l.next }

// Seek makes the next call of [Loader.Epoch] go on from p.
func (l *Loader) Seek(p Position) error {
	if p.Epoch < 0 || p.Example < 0 || p.Example > 0 && p.Example >= l.set.Len() {
		return fmt.Errorf("data: cannot seek to example %d of epoch %d in %d examples", p.Example, p.Epoch, l.set.Len())
	}
	l.next, l.examples, l.abandoned = p, l.set.Len(), false
	return nil
}

// LiveState makes the position and the seed part of a state dict or a checkpoint that holds the
// loader. Once they have been saved or loaded, the next call of [Loader.Epoch] goes on from there.
func (l *Loader) LiveState() (map[string]any, error) {
	l.abandoned = false
	return map[string]any{"epoch": &l.next.Epoch, "example": &l.next.Example, "examples": &l.examples, "seed": &l.seed}, nil
}

// begin settles where an epoch starts.
func (l *Loader) begin() error {
	if l.abandoned {
		l.next = Position{Epoch: l.next.Epoch + 1}
	}
	switch {
	case l.Len() == 0:
		return fmt.Errorf("data: %d examples make no batch of %d", l.set.Len(), l.batchSize)
	case l.next.Example > 0 && l.examples != l.set.Len():
		return fmt.Errorf("data: the position was saved part way through %d examples, and now there are %d", l.examples, l.set.Len())
	}
	return l.Seek(l.next)
}

// Epoch yields the batches of one pass over the data: a new pass each time it is ranged over,
// unless it was sought, saved or loaded since. An error ends it: the data set's, a panic in the data set, or
// ctx's. However the loop ends, the loader's goroutines have stopped by then.
func (l *Loader) Epoch(ctx context.Context) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		if err := l.begin(); err != nil {
			yield(Batch{}, err)
			return
		}
		start, following := l.next, Position{Epoch: l.next.Epoch + 1}
		batches := l.batchesFrom(start.Example)
		if batches == 0 {
			l.next = following
			return
		}

		var running sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// Worker w makes batches w, w+workers and so on, so taking turns keeps the order.
		queues := make([]chan result, min(l.workers, batches))
		for w := range queues {
			queues[w] = make(chan result, 1)
			running.Go(func() { l.work(ctx, start, w, len(queues), batches, queues[w]) })
		}

		for b := range batches {
			r := receive(ctx, queues[b%len(queues)])
			if r.err != nil {
				yield(Batch{}, r.err)
				return
			}
			l.next.Example += r.batch.Total
			if l.abandoned = b+1 < batches; !l.abandoned {
				l.next = following
			}
			if !yield(r.batch, nil) {
				return
			}
		}
	}
}

type result struct {
	batch Batch
	err   error
}

func receive(ctx context.Context, queue <-chan result) result {
	select {
	case r, open := <-queue:
		if open && ctx.Err() == nil {
			return r
		}
	case <-ctx.Done():
	}
	return result{err: cmp.Or(ctx.Err(), errors.New("data: the data set ended its goroutine"))}
}

// work sends every stride-th of the batches from start, beginning with the first-th.
func (l *Loader) work(ctx context.Context, start Position, first, stride, batches int, queue chan<- result) {
	defer close(queue)
	index := func(i int) int { return i }
	if l.shuffle {
		index = newPermutation(l.set.Len(), uint64(l.seed), uint64(start.Epoch)).at
	}
	s := stacker{dev: l.dev, padding: l.padding}
	for b := first; b < batches; b += stride {
		from := start.Example + b*l.batchSize
		total := min(l.batchSize, l.set.Len()-from)
		lo, hi, weight := 0, total, 1.0
		if !l.unshared {
			lo, hi, weight = ranks.Share(l.dev, total)
		}
		indices := make([]int, hi-lo)
		for i := range indices {
			indices[i] = index(from + lo + i)
		}
		var r result
		r.batch, r.err = l.load(ctx, &s, indices)
		r.batch.Total, r.batch.Weight = total, weight
		select {
		case queue <- r:
		case <-ctx.Done():
			return
		}
		if r.err != nil {
			return
		}
	}
}

func (l *Loader) load(ctx context.Context, s *stacker, indices []int) (Batch, error) {
	s.examples = s.examples[:0]
	for _, i := range indices {
		if err := ctx.Err(); err != nil {
			return Batch{}, err
		}
		e, err := guarded(l.set.Example, i)
		if err != nil {
			return Batch{}, fmt.Errorf("data: example %d: %w", i, err)
		}
		s.examples = append(s.examples, e)
	}
	if err := l.numbering.add(s.examples); err != nil {
		return Batch{}, err
	}
	return s.stack(indices)
}

// guarded returns read(i), and a panic as an error.
func guarded(read func(int) (Example, error), i int) (_ Example, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return read(i)
}
