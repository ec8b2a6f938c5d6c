package optim

import (
	"fmt"

	"github.com/weft-ml/weft/internal/bridge"
	"github.com/weft-ml/weft/internal/training/trail"
	"github.com/weft-ml/weft/ops"
)

var funcsOf = bridge.Funcs.(func(model any) (map[any]string, map[*ops.Var]bool))

// captures finds the layers that a model's nn.Funcs hide from it.
type captures struct {
	funcs   map[any]string // their names, by the reader that each marks reads with
	vars    map[*ops.Var]bool
	checked uint64 // the time of the last loss that had none
}

// refuse panics if loss has a gradient by a Var that one of the Funcs read and the model lacks.
func (c *captures) refuse(loss *ops.Tensor) {
	if len(c.funcs) == 0 {
		return
	}
	var suspects []ops.Value
	var readers []string
	trail.MarkedReads(loss, c.checked, func(v *ops.Var, reader any) {
		if name, ours := c.funcs[reader]; ours && !c.vars[v] {
			suspects, readers = append(suspects, v), append(readers, name)
		}
	})
	if len(suspects) > 0 {
		for i, g := range ops.Pullback(loss, ops.OnesLike(loss), suspects...) {
			if g != nil {
				panic(&ops.Error{Op: "Minimize", Reason: fmt.Sprintf("the model's nn.Func %q reads %v, which the model lacks, so it would be "+
					"neither trained nor saved; put its layer in a struct's exported field, or Detach its result to keep it fixed", readers[i], suspects[i])})
			}
		}
	}
	c.checked = trail.Now(loss.Device())
}
