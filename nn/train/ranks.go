package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// distribute starts all the ranks of a group from rank 0's state, once it has checked that they would
// make the same steps.
func (r *run) distribute() error {
	err := ranks.Same(r.dev, map[string]string{
		"the number of epochs": fmt.Sprint(r.epochs), "the batch size": fmt.Sprint(r.loader.BatchSize()),
		"the number of batches": fmt.Sprint(r.loader.Len()), "checkpointing": fmt.Sprint(r.checkpoint != ""),
		"validation": fmt.Sprint(r.validation != nil), "early stopping": fmt.Sprintf("%q %d %d", r.watched, r.goal, r.patience),
		"having AfterStep": fmt.Sprint(len(r.afterStep) > 0), "having AfterEpoch": fmt.Sprint(len(r.afterEpoch) > 0),
	})
	if err == nil {
		err = r.opt.Distribute()
	}
	if err == nil { // The optimiser may have been made of only a part.
		err = r.shareAllBut(r.opt.Parameters())
	}
	if err == nil {
		err = ranks.Mirror(r.dev, map[string]any{"loader": r.loader, "also": r.also}, nil)
	}
	return err
}

// shareBuffers gives all ranks the buffers of rank 0, such as BatchNorm's statistics, so that the model
// that is scored is the one that is saved.
func (r *run) shareBuffers() error { return r.shareAllBut(nn.Parameters(r.model)) }

// shareAllBut gives all ranks the model of rank 0, except for parameters that are known to be alike.
func (r *run) shareAllBut(alike []nn.Parameter) error {
	vars, names := map[*ops.Var]bool{}, map[string]bool{}
	for _, p := range alike {
		vars[p.Var] = true
	}
	for _, p := range nn.Parameters(r.model) {
		for _, name := range append(p.Aliases, p.Name) {
			names[name] = vars[p.Var]
		}
	}
	return ranks.Mirror(r.dev, r.model, func(name string) bool { return !names[name] })
}

// saveTogether is save where the run may end. If a rank ended before rank 0 had saved, its launcher
// might kill that one.
func (r *run) saveTogether() error { return ranks.Agree(r.dev, r.save()) }

// callBack calls each callback up to the first that fails. If one does on any rank, that ends the run on all.
func callBack[F any](dev *ops.Device, callbacks []F, call func(F) error) (err error) {
	if len(callbacks) == 0 {
		return nil
	}
	for i := 0; i < len(callbacks) && err == nil; i++ {
		err = call(callbacks[i])
	}
	return ranks.Agree(dev, err, ErrStop)
}

// cancelled reports whether err is the end of ctx, or of another rank's.
func (r *run) cancelled(ctx context.Context, err error) bool {
	if r.dev.Ranks() > 1 {
		return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	}
	return ctx.Err() != nil && errors.Is(err, ctx.Err())
}

// loading returns the context for a loader. Ranks must stop at the same batch, which a [ranks.Poll] sees to.
func loading(ctx context.Context, dev *ops.Device) context.Context {
	if dev.Ranks() > 1 {
		return context.WithoutCancel(ctx)
	}
	return ctx
}
