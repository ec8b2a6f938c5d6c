package server

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/weft-ml/weft/nn/lm"
)

// batchTexts is about the most texts that run together. A longer request takes turns with the others.
const batchTexts = 256

// A batcher joins the texts that arrive while a batch runs into the next one. So no request waits for company.
type batcher[T any] struct {
	run func(context.Context, []T) ([][]float32, error)

	mu      sync.Mutex
	waiting []*job[T]
	running bool
}

type job[T any] struct {
	ctx     context.Context
	texts   []T
	vectors [][]float32
	done    chan error
}

// do returns a vector for each text.
func (b *batcher[T]) do(ctx context.Context, texts []T) (vectors [][]float32, err error) {
	for part := range slices.Chunk(texts, batchTexts) {
		j := &job[T]{ctx: ctx, texts: part, done: make(chan error, 1)}
		b.mu.Lock()
		if b.waiting = append(b.waiting, j); !b.running {
			b.running = true
			go b.work()
		}
		b.mu.Unlock()
		if err = <-j.done; err != nil {
			if e, ok := errors.AsType[*lm.TextError](err); ok {
				e.Index += len(vectors)
			}
			return nil, err
		}
		vectors = append(vectors, j.vectors...)
	}
	return vectors, nil
}

func (b *batcher[T]) work() {
	for {
		b.mu.Lock()
		n := 0
		for texts := 0; n < len(b.waiting) && texts < batchTexts; n++ {
			texts += len(b.waiting[n].texts)
		}
		jobs := b.waiting[:n]
		b.waiting, b.running = slices.Clone(b.waiting[n:]), n > 0
		b.mu.Unlock()
		if n == 0 {
			return
		}
		b.finish(jobs)
	}
}

// finish runs jobs together. If that fails it runs each alone, so that a job has only its own errors.
func (b *batcher[T]) finish(jobs []*job[T]) {
	var texts []T
	ctx := jobs[0].ctx
	for _, j := range jobs {
		texts = append(texts, j.texts...)
	}
	if slices.ContainsFunc(jobs[1:], func(j *job[T]) bool { return j.ctx.Err() == nil }) {
		ctx = context.WithoutCancel(ctx)
	}
	vectors, err := b.run(ctx, texts)
	for i, j := range jobs {
		switch {
		case err == nil:
			j.vectors, vectors = vectors[:len(j.texts)], vectors[len(j.texts):]
			j.done <- nil
		case len(jobs) == 1:
			j.done <- err
		default:
			b.finish(jobs[i : i+1])
		}
	}
}
