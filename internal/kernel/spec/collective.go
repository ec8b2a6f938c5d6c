package spec

import (
	"errors"
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// CheckCollective is [Check] for a collective among the given number of ranks.
func CheckCollective(k *backend.Collective, ranks int) error {
	err := errors.Join(
		need(k.DType.Valid() && k.N > 0, "%d elements of %v", k.N, k.DType),
		need(0 <= k.Root && k.Root < ranks, "no root %d among %d ranks", k.Root, ranks),
		need(k.Kind >= backend.Broadcast || number(k.DType), "no arithmetic in %v", k.DType),
		need(k.Kind != backend.AllGather || k.N%ranks == 0, "%d elements among %d ranks", k.N, ranks),
	)
	if k.Kind > backend.AllGather {
		err = errors.ErrUnsupported
	}
	if err != nil {
		return fmt.Errorf("kernel %T: %w", k, err)
	}
	return nil
}
