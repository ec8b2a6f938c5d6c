package attention

import (
	"unsafe"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/pool"
	"github.com/weft-ml/weft/backend/cpu/internal/simd"
)

// A capper applies the soft cap to the scores of a block, and keeps their tanh for the gradient.
type capper[T float] struct {
	scores, tanhs                  buffer
	scale, tanh, multiply, fromOne *simd.Call // on any buffers like scores

	constants struct {
		limit, reciprocal, one T
		_                      [simd.Overread]byte
	}
}

func newCapper[T float](s *scorer[T]) *capper[T] {
	c, matrix, number := &capper[T]{scores: s.scores, tanhs: s.buffer(s.t, s.rows, s.Keys)}, s.scores.Layout, simd.Layout{Type: s.t}
	c.scale, c.tanh = s.Op(backend.Mul, matrix, matrix, number), s.Op(backend.Tanh, matrix, matrix)
	c.multiply, c.fromOne = s.Op(backend.Mul, matrix, matrix, matrix), s.Op(backend.Sub, matrix, number, matrix)
	c.constants.limit, c.constants.reciprocal, c.constants.one = T(s.SoftCap), T(1/s.SoftCap), 1
	return c
}

func (c *capper[T]) limit(w *pool.Worker, b block) {
	scores, tanhs := c.scores.in(w), c.tanhs.in(w)
	c.scale.Binary(scores, scores, unsafe.Pointer(&c.constants.reciprocal), b.rows, b.keys)
	c.tanh.Unary(tanhs, scores, b.rows, b.keys)
	c.scale.Binary(scores, tanhs, unsafe.Pointer(&c.constants.limit), b.rows, b.keys)
}

// differentiate multiplies the gradient by the capped scores by 1 - tanh².
func (c *capper[T]) differentiate(w *pool.Worker, dScores unsafe.Pointer, b block) {
	slopes := c.tanhs.in(w)
	c.multiply.Binary(slopes, slopes, slopes, b.rows, b.keys)
	c.fromOne.Binary(slopes, unsafe.Pointer(&c.constants.one), slopes, b.rows, b.keys)
	c.multiply.Binary(dScores, dScores, slopes, b.rows, b.keys)
}
