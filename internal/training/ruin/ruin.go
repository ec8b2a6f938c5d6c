// Package ruin finds weights that training has ruined, so that they do not replace a good checkpoint.
// It imports only nn and ops.
package ruin

import (
	"fmt"
	"slices"

	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// Check returns an error that names the first of parameters, all on one device, to hold a NaN. A gradient
// can put one there while the loss is still finite.
func Check(parameters []nn.Parameter) error {
	flags := make([]*ops.Tensor, len(parameters))
	for i, p := range parameters {
		flags[i] = p.Var.Tensor().IsNaN().Any()
	}
	ruined, err := ops.ToSlice[bool](ops.Stack(0, flags...))
	if i := slices.Index(ruined, true); i >= 0 {
		return fmt.Errorf("the parameter %s has become NaN", parameters[i].Name)
	}
	return err
}
