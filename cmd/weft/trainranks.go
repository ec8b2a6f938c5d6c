package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/weft-ml/weft/internal/training/ranks"
)

// distribute checks that all ranks were given the same run, and starts them from the same weights.
func (t *trainer) distribute(log io.Writer) error {
	if t.dev.Ranks() == 1 {
		return nil
	}
	facts := t.settings()
	facts["-steps"], facts["having -out"] = strconv.Itoa(t.steps), fmt.Sprint(t.out.dir != "")
	facts["the text's checksum"], facts["the checksum of -model"] = t.text.checksum(), t.baseChecksum
	if err := ranks.Same(t.dev, facts); err != nil {
		return err
	}
	fmt.Fprintf(log, "%d ranks share each batch of %d\n", t.dev.Ranks(), t.batch)
	return t.opt.Distribute()
}

// compareWeights fails if the ranks' weights have drifted apart, as faulty hardware could make them.
func (t *trainer) compareWeights(log io.Writer) error {
	if t.dev.Ranks() == 1 {
		return nil
	}
	sum, err := weightsChecksum(t.trained)
	if err != nil {
		return err
	}
	if err := ranks.Same(t.dev, map[string]string{"the checksum of the weights": sum}); err != nil {
		return err
	}
	fmt.Fprintf(log, "the weights of all %d ranks are identical, with checksum %s\n", t.dev.Ranks(), sum)
	return nil
}
