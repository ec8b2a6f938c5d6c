package ops

import "slices"

// An IndexOption configures [Tensor.CrossEntropy], [Tensor.NLLLoss] or [Tensor.Embedding].
type IndexOption func(*indexOptions)

type indexOptions struct {
	ignored   int
	smoothing float64
}

// IgnoreIndex names a label whose loss is 0, which is otherwise -100, or a row of an embedding that
// gets no gradient.
func IgnoreIndex(index int) IndexOption { return func(o *indexOptions) { o.ignored = index } }

// LabelSmoothing has [Tensor.CrossEntropy] spread the given share of the target evenly over all classes.
func LabelSmoothing(share float64) IndexOption { return func(o *indexOptions) { o.smoothing = share } }

func applyIndexOptions(op string, maxSmoothing float64, options []IndexOption) indexOptions {
	o := indexOptions{ignored: -100}
	for _, set := range options {
		set(&o)
	}
	if !(o.smoothing >= 0 && o.smoothing <= maxSmoothing) {
		panic(mistake(op).because("label smoothing of %v is not in [0, %v]", o.smoothing, maxSmoothing))
	}
	return o
}

// labelled checks that labels has a class for each row of t, and gives it a last axis of size 1.
func (t *Tensor) labelled(op string, labels *Tensor, ignored int) *Tensor {
	floats.check(op, t)
	t.beside(op, required(op, labels))
	last := len(t.shape) - 1
	if last < 0 || !slices.Equal(labels.shape, t.shape[:last]) {
		panic(mistake(op, t, labels).because("the scores must be [..., classes] and the labels [...]"))
	}
	return labels.checked(op, t.shape[last], ignored).Unsqueeze(-1)
}

// CrossEntropy returns -log softmax(t)[label] for each row of the logits t [..., classes], given
// labels [...] of I32 or I64. The losses of F16 and BF16 logits are F32. A label that is out of
// range, and not the ignored one, is an [ErrIndex] of the evaluation.
func (t *Tensor) CrossEntropy(labels *Tensor, options ...IndexOption) *Tensor {
	const name = "CrossEntropy"
	o := applyIndexOptions(name, 1, options)
	label := t.labelled(name, labels, o.ignored)
	kept, classes := label.shape, t.shape[len(t.shape)-1]

	// The label is found by comparison, not by a gather, and the gradient is written in the same
	// terms, so that both come from one reading of the row and nothing of its size is kept.
	x := t.wide()
	peak := x.peak(name, kept)
	z := x.Sub(peak)
	total, target := z.Exp().sum(kept), z.only(label.marks(classes)).sum(kept)
	if o.smoothing > 0 {
		target = target.Mul(1 - o.smoothing).Add(z.sum(kept).Mul(o.smoothing / float64(classes)))
	}
	return total.Log().Sub(target).except(label.Cast(I64).Eq(o.ignored)).withRule(name, func(c chain) *Tensor {
		if c.i > 0 {
			return nil
		}
		x, peak, share := c.in[0], c.in[1], c.in[2]
		wanted := label.marks(classes).Cast(share.dtype)
		if o.smoothing > 0 {
			wanted = wanted.Mul(1 - o.smoothing).Add(o.smoothing / float64(classes))
		}
		return x.wide().Sub(peak).Exp().Mul(share).Add(wanted.Neg()).Mul(c.g).only(label.Cast(I64).Ne(o.ignored)).Cast(x.dtype)
	}, t, peak, total.Reciprocal()).reshape(labels.shape)
}

// NLLLoss is [Tensor.CrossEntropy] for log-probabilities: it returns -t[label] for each row.
func (t *Tensor) NLLLoss(labels *Tensor, options ...IndexOption) *Tensor {
	o := applyIndexOptions("NLLLoss", 0, options)
	label := t.labelled("NLLLoss", labels, o.ignored)
	picked := t.wide().only(label.marks(t.shape[len(t.shape)-1])).sum(label.shape)
	return picked.Neg().except(label.Cast(I64).Eq(o.ignored)).reshape(labels.shape)
}

// Embedding returns the rows of weight [rows, width] that the indices t name, as [..., width]. An
// index out of range is an [ErrIndex] of the evaluation.
func (t *Tensor) Embedding(weight Value, options ...IndexOption) *Tensor {
	const name = "Embedding"
	o, w := applyIndexOptions(name, 0, options), required(name, weight)
	if t.beside(name, w); len(w.shape) != 2 {
		panic(mistake(name, t, w).because("the weight must be a matrix"))
	}
	index := t.checked(name, w.shape[0])
	var rows *Tensor
	if p := packingOf(w); p != nil && p.parts == nil {
		rows = p.lookUp(name, w, index)
	} else {
		rows = w.take(name, 0, index)
	}
	if len(options) == 0 {
		return rows
	}
	if o.ignored < -w.shape[0] || o.ignored >= w.shape[0] {
		panic(mistake(name, t, w).because("the ignored row %d is out of range", o.ignored))
	}
	ignored := index.Cast(I64).Eq((o.ignored + w.shape[0]) % w.shape[0])
	return Where(ignored.Unsqueeze(-1), rows.stopGradient(), rows)
}
