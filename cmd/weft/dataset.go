package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/ops"
)

// A dataset is what weft train learns: a [corpus] or [conversations]. Its String says how large it is.
type dataset interface {
	fmt.Stringer
	checksum() string

	// loss returns this rank's for the next step, weighted so that the mean over the ranks is that of the batch.
	loss(t *trainer) *ops.Tensor

	// validate is loss for what is held out, or if that is much, for some that is spread evenly through it.
	validate(t *trainer, model *lm.Model) (float64, error)

	pace(t *trainer) (perStep int, unit string)
	opening() []int // the tokens that the sample starts with
}

// readDataset reads the files for -model, whose texts are given, and settles -context.
func (t *trainer) readDataset(in *invocation, dir string, texts [][]byte) (dataset, error) {
	config := t.model.Config()
	if !t.original && hasMessages(texts[0]) {
		c, err := readConversations(in.ctx, in.args, texts, t.model, cmp.Or(t.context, config.Context))
		if err == nil {
			t.context = cmp.Or(t.context, c.longest)
		}
		return c, err
	}
	if i := slices.IndexFunc(texts, hasMessages); i >= 0 && !t.original {
		return nil, fmt.Errorf("%s has messages, and %s is plain text; train on one kind at a time", in.args[i], in.args[0])
	}
	with, text := t.model.Tokenizer, texts[0]
	if t.original {
		var err error
		if with, err = bareTokenizer(dir); err != nil {
			return nil, err
		}
	}
	if len(texts) > 1 {
		text = slices.Concat(texts...)
	}
	c, err := tokenise(strings.Join(in.args, ", "), text, t.specialTokens || t.original, with, config.Vocab, cmp.Or(t.context, 8))
	if err == nil {
		t.context = cmp.Or(t.context, min(tuneContext, config.Context, c.heldOut.len()-1))
	}
	return c, err
}

func (c *corpus) String() string { return fmt.Sprintf("%d tokens", c.train.len()+c.heldOut.len()) }

func (c *corpus) pace(t *trainer) (int, string) { return t.batch * t.context, "tokens" }

func (c *corpus) opening() []int { return []int{c.train.at(0)} }

func (c *corpus) loss(t *trainer) *ops.Tensor {
	from, to, weight := ranks.Share(t.dev, t.batch)
	starts := c.batch(t.seed, t.opt.Steps(), t.batch, t.context)[from:to]
	loss := t.model.Loss(c.train.windows(t.dev, starts, t.context))
	if weight != 1 {
		loss = loss.Mul(weight)
	}
	return loss
}

func (c *corpus) validate(t *trainer, model *lm.Model) (float64, error) {
	whole := (c.heldOut.len() - 1) / t.context
	starts := make([]int, min(whole, t.validationWindows))
	for i := range starts {
		starts[i] = i * whole / len(starts) * t.context
	}
	from, to, weight := ranks.Share(t.dev, len(starts))
	sum := 0.0
	for batch := range slices.Chunk(starts[from:to], (t.batch-1)/t.dev.Ranks()+1) {
		loss, err := model.Loss(c.heldOut.windows(t.dev, batch, t.context)).Item()
		if err != nil {
			return 0, err
		}
		sum += loss * float64(len(batch))
	}
	return sum / float64(to-from) * weight, nil
}
