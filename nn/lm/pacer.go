package lm

import (
	"context"
	"strings"

	"github.com/weft-ml/weft/ops"
)

// stageWork is the multiply-adds after which a paced pass looks at its context: some milliseconds of a CPU.
const stageWork = 1 << 28

// A pacer lets a context end a long pass. An evaluation cannot be interrupted, so the pass is evaluated in stages of whole
// blocks. The stages depend on the sizes alone, and so the results do not depend on the context.
type pacer struct {
	ctx  context.Context // nil if the pass is not paced
	work int             // since the last stage
	last *ops.Tensor     // the result of that, or nil
	err  error           // why the pass ended early, which makes its result meaningless
}

// pace has p end with ctx, except on CUDA, where a whole pass is as short as a stage elsewhere and waiting would idle the GPU.
func (t *Transformer) pace(ctx context.Context, p *Pass) {
	if !onCUDA(t.Device()) {
		p.pacer.ctx = ctx
	}
}

func onCUDA(dev *ops.Device) bool { return strings.HasPrefix(dev.String(), "cuda") }

// after takes and returns the output of a block of so many weights, [batch, tokens, width].
func (p *pacer) after(weights int, x *ops.Tensor) *ops.Tensor {
	if p.work += x.Size(0) * x.Size(1) * weights; p.work < stageWork {
		return x
	}
	x = x.Detach()
	if p.err = ops.Eval(x); p.err == nil {
		_, p.err = ops.ToBytes(x.Reshape(-1).Narrow(0, 0, 1)) // Only a read waits for a GPU.
	}
	p.free()
	if p.work, p.last = 0, x; p.err == nil {
		p.err = p.ctx.Err()
	}
	return x
}

func (p *pacer) free() {
	if p.last != nil {
		p.last.Free()
	}
}

// finish evaluates the result of the pass, unless that has ended early, and releases what the stages kept.
func (p *pacer) finish(result *ops.Tensor) error {
	defer p.free()
	if p.err != nil {
		return p.err
	}
	return ops.Eval(result)
}
