package ops

import (
	"fmt"
	"math"
	"slices"
)

var errBlankTarget = fmt.Errorf("CTCLoss: %w: a target is the blank", ErrIndex)

// CTCLoss is the loss of connectionist temporal classification: for each sequence, minus the logarithm of the
// probability of all the alignments of its targets. t [batch, frames, classes] has log-probabilities, of which class blank stands for no
// label; targets is [batch, labels]. The two lengths [batch] say how many frames and labels of each sequence count, and
// the rest may be anything. Targets and lengths are I32 or I64; one out of range, or a target that is the blank, is an [ErrIndex] of the evaluation.
//
// The losses of F16 and BF16 are F32. A sequence with too few frames for its targets has a loss of +Inf, and a gradient of 0.
func (t *Tensor) CTCLoss(targets, inputLengths, targetLengths *Tensor, blank int) *Tensor {
	const op = "CTCLoss"
	floats.check(op, t)
	all := []*Tensor{t, targets, inputLengths, targetLengths}
	for _, x := range all[1:] {
		t.beside(op, required(op, x))
		indices.check(op, x)
	}
	if len(t.shape) != 3 || t.shape[1] == 0 || len(targets.shape) != 2 || targets.shape[0] != t.shape[0] ||
		!slices.Equal(inputLengths.shape, t.shape[:1]) || !slices.Equal(targetLengths.shape, t.shape[:1]) {
		panic(mistake(op, all...).because("the log-probabilities must be [batch, frames, classes] with some frames, the targets [batch, labels] and the lengths [batch]"))
	}
	d, batch, frames, classes, labels := t.dev, t.shape[0], t.shape[1], t.shape[2], targets.shape[1]
	if blank < 0 || blank >= classes {
		panic(mistake(op, t).because("the blank %d is not among %d classes", blank, classes))
	}
	states := 2*labels + 1
	shape := checkShape(op, []int{batch, frames, states})

	// An alignment goes through the states blank, label, blank, ..., label, blank.
	length := targetLengths.checked(op, labels+1).Cast(I64).Unsqueeze(1)
	counted := d.iota(I64, labels).Lt(length)
	targets = Where(counted, targets.Cast(I64), blank).checked(op, classes)
	targets = targets.provided(targets.Eq(blank).Ne(counted), errBlankTarget)
	blanks := Full(d, I64, blank, batch, labels+1)
	class := Stack(2, blanks, targets.padWith(0, 1, 0, 1)).Flatten(1, 2).Narrow(1, 0, states).Cast(positionType(classes))

	// The frames of the padding are certain to be blank, which changes no sum and has all sequences end together.
	heard := d.iota(I64, frames, 1).Lt(inputLengths.checked(op, frames+1).Cast(I64).reshape([]int{batch, 1, 1}))
	index := class.Unsqueeze(1).expand(shape)
	silence := d.constant(t.dtype.Compute(), math.Inf(-1)).except(index.Eq(blank))
	emitted := Where(heard, t.gather(op, 2, index).wide(), silence)
	emitted = emitted.withRule(op, func(c chain) *Tensor {
		return ZerosLike(c.x()).wide().scatterAdd(op, 2, c.in[1], c.g.only(c.in[2]))
	}, t, index, heard)

	// The backward recursion is the forward one on the reversed problem, so one loop runs both.
	first := Concat(0, ZerosLike(length), length.Mul(literal(-2)).Add(literal(states-1)))
	reached := alignments(op, Concat(0, emitted, emitted.Flip(1, 2)), Concat(0, class, class.Flip(1)), first)
	twice := emitted.except(emitted.Eq(literal(math.Inf(-1)))) // Both recursions have counted it.
	through := reached.Narrow(0, 0, batch).Sub(twice).Add(reached.Narrow(0, batch, batch).Flip(1, 2))
	return through.Select(1, 0).LogSumExp(1).Neg().withRule(op, func(c chain) *Tensor {
		if c.i > 0 {
			return nil
		}
		// Every alignment is in one state at each frame. Normalising there cancels the rounding that the states share.
		return c.in[1].softmaxOrZeros(op).Mul(c.g.Neg().reshape([]int{batch, 1, 1}))
	}, emitted, through)
}

// alignments is CTC's forward recursion. Given the log-probabilities emitted [batch, frames, states], the class of each state
// [batch, states] and the first state [batch, 1], it returns the log-probability of all the ways to be in each state at each frame.
func alignments(op string, emitted, class, first *Tensor) *Tensor {
	never := literal(math.Inf(-1))
	state := emitted.dev.positions(class.shape[1], 1) // States come before the batch in the loop, so that a step gathers whole rows.
	back := func(t *Tensor, steps literal) *Tensor { return t.take(op, 0, state.Flatten(0, 1).Sub(steps)) }
	class = class.Transpose(0, 1)
	skips := back(class, 2).Ne(class).And(state.Ge(literal(2))) // over the blank between two different labels
	start := emitted.dev.constant(emitted.dtype, float64(never)).except(state.Cast(I64).Eq(first.Transpose(0, 1)))
	_, reached := Scan(func(carry, x []*Tensor) (next, y []*Tensor) {
		before := carry[0]
		sum := logSum(before, Where(state.Ge(literal(1)), back(before, 1), never), Where(skips, back(before, 2), never))
		next = []*Tensor{sum.Add(x[0])}
		return next, next
	}, []*Tensor{start}, []*Tensor{emitted.Permute(1, 2, 0)})
	return reached[0].Permute(2, 0, 1)
}

// logSum returns log(eᵃ + eᵇ + eᶜ). Where that is -Inf, its gradients are 0.
func logSum(a, b, c *Tensor) *Tensor {
	peak := a.Maximum(b).Maximum(c).stopGradient()
	none := peak.Eq(literal(math.Inf(-1)))
	shift := peak.except(none)
	return Where(none, literal(1), a.Sub(shift).Exp().Add(b.Sub(shift).Exp()).Add(c.Sub(shift).Exp())).Log().Add(peak)
}
