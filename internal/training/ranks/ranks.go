// Package ranks keeps the processes of a group in agreement: on errors, on the state of a model, on
// whose examples are whose, and on when to stop. On a device that is alone it exchanges nothing.
//
// All ranks call its functions together, except [Share]. The package imports only nn, ops and what is below them.
package ranks

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"slices"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/lazy"
	"github.com/weft-ml/weft/internal/terminal/plain"
	"github.com/weft-ml/weft/ops"
)

// Join makes dev a rank of the group that connect returns for its backend, and which dev then owns. It
// comes before any other use of dev, [ops.NewRNG] included.
func Join(dev *ops.Device, connect func(backend.Backend) (backend.Group, error)) error {
	return lazy.Of(dev).Join(connect)
}

// Exchange is a round with one exchange.
func Exchange(kind backend.Exchange, root int, t *ops.Tensor) (*ops.Tensor, error) {
	round := t.Device().NewRound(0)
	t = round.Exchange(kind, root, t)
	if err := round.Update(nil, t); err != nil {
		return nil, err
	}
	return t, nil
}

// Share returns which of a batch's n > 0 examples are this rank's, and the weight that makes the mean
// over the ranks of their means that of the batch. If there are too few to go round, a rank repeats the
// first with a weight of zero.
func Share(dev *ops.Device, n int) (from, to int, weight float64) {
	start := func(rank int) int { return rank*(n/dev.Ranks()) + min(rank, n%dev.Ranks()) }
	if from, to = start(dev.Rank()), start(dev.Rank()+1); from == to {
		return 0, 1, 0
	}
	return from, to, float64((to-from)*dev.Ranks()) / float64(n)
}

// Mean returns the means over the ranks of tensors of one element. It does not wait for a GPU.
func Mean(tensors ...*ops.Tensor) ([]*ops.Tensor, error) {
	if len(tensors) == 0 || tensors[0].Device().Ranks() == 1 {
		return tensors, nil
	}
	dev, means := tensors[0].Device(), make([]*ops.Tensor, len(tensors))
	for i, t := range tensors {
		means[i] = t.Detach().Reshape().Cast(ops.F32).Div(dev.Ranks())
	}
	round := dev.NewRound(0)
	sums := round.Exchange(backend.AllSum, 0, ops.Stack(0, means...))
	for i, t := range tensors {
		means[i] = sums.Narrow(0, i, 1).Reshape(t.Shape()...)
	}
	return means, round.Update(nil, means...)
}

// Max returns the greatest of the ranks' x.
func Max(dev *ops.Device, x int) (int, error) {
	if dev.Ranks() == 1 {
		return x, dev.Synchronize()
	}
	t, err := Exchange(backend.AllMax, 0, ops.Full(dev, ops.I64, x))
	if err != nil {
		return 0, err
	}
	greatest, err := ops.ToSlice[int](t)
	if err != nil {
		return 0, err
	}
	return greatest[0], nil
}

// From returns the value of rank root.
func From[T any](dev *ops.Device, root int, value T) (theirs T, err error) {
	if dev.Ranks() == 1 {
		return value, nil
	}
	var sent any
	if dev.Rank() == root {
		sent = value
	}
	values, err := exchangeValues[T](dev, backend.Broadcast, root, sent)
	if err != nil {
		return theirs, err
	}
	return values[0], nil
}

// Gather returns the value of each rank.
func Gather[T any](dev *ops.Device, value T) ([]T, error) {
	if dev.Ranks() == 1 {
		return []T{value}, nil
	}
	return exchangeValues[T](dev, backend.AllGather, 0, value)
}

// exchangeValues sends values as JSON, padded with spaces to a power of two so that few plans serve.
func exchangeValues[T any](dev *ops.Device, kind backend.Exchange, root int, value any) ([]T, error) {
	text, ownErr := json.Marshal(value) // If it fails, the others find that they cannot read it.
	longest, err := Max(dev, len(text))
	if err != nil {
		return nil, err
	}
	room := max(1<<bits.Len(uint(longest)), 1024)
	t, err := Exchange(kind, root, ops.FromBytes(dev, ops.U8, append(text, bytes.Repeat([]byte{' '}, room-len(text))...), room))
	if err == nil {
		text, err = ops.ToBytes(t)
	}
	if err != nil || ownErr != nil {
		return nil, cmp.Or(ownErr, err)
	}
	values := make([]T, len(text)/room)
	for i := range values {
		if err := json.Unmarshal(text[i*room:][:room], &values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Agree returns an error on all ranks if err is one on any: a rank's own, or else a copy of the first
// rank's. The copy matches the errors of a context, [fs.ErrNotExist] and the given kinds as its original does.
func Agree(dev *ops.Device, err error, kinds ...error) error {
	if dev.Ranks() == 1 {
		return err
	}
	kinds = append(slices.Clip(kinds), context.Canceled, context.DeadlineExceeded, fs.ErrNotExist)
	var own struct {
		Text string
		Kind int // the index of the error that it matches, or -1
	}
	vote := 0
	if err != nil {
		vote = dev.Ranks() - dev.Rank()
		own.Text = fmt.Sprintf("rank %d: %v", dev.Rank(), err)
		own.Kind = slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
	}
	vote, groupErr := Max(dev, vote)
	if groupErr != nil || vote == 0 {
		return cmp.Or(err, groupErr)
	}
	theirs, groupErr := From(dev, dev.Ranks()-vote, own)
	var kind error
	if 0 <= theirs.Kind && theirs.Kind < len(kinds) {
		kind = kinds[theirs.Kind]
	}
	return cmp.Or(err, groupErr, plain.Reword(kind, theirs.Text))
}

// Lead calls f on rank 0 only, and returns its result or its error on all.
func Lead[T any](dev *ops.Device, f func() (T, error)) (value T, err error) {
	if dev.Rank() == 0 {
		value, err = f()
	}
	if err := Agree(dev, err); err != nil {
		return value, err
	}
	return From(dev, 0, value)
}
