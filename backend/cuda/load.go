package cuda

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/kernel/spec"
	"github.com/weft-ml/weft/ptx"
)

// Load implements [ptx.Loader].
func (d *device) Load(kernel backend.Kernel, program ptx.Program) (backend.Executable, error) {
	e, err := d.load(kernel, program)
	if err != nil {
		return nil, fmt.Errorf("cuda: program %q: %w", program.Name, err)
	}
	return e, nil
}

func (d *device) load(kernel backend.Kernel, program ptx.Program) (*executable, error) {
	if err := errors.Join(d.usable(), spec.Check(kernel)); err != nil {
		return nil, err
	}
	if len(program.Launches) == 0 || program.Scratch < 0 {
		return nil, fmt.Errorf("it has %d launches and %d bytes of scratch", len(program.Launches), program.Scratch)
	}
	spans := len(kernel.Operands()) + min(program.Scratch, 1)
	program.Launches = slices.Clone(program.Launches)
	for i := range program.Launches {
		l := &program.Launches[i]
		if err := d.checkLaunch(l, spans); err != nil {
			return nil, fmt.Errorf("%s: %w", l.Entry, err)
		}
		l.Params = slices.Clone(l.Params)
		l.Source += "\n// " + l.Entry + "\n" // A module is cached by its source, and has one entry.
	}
	return d.newExecutable(kernel, []ptx.Program{program}, nil)
}

var (
	ptxComment   = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)`)
	ptxEntry     = regexp.MustCompile(`\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?`)
	ptxParameter = regexp.MustCompile(`\.[bsuf](\d+)\b[^,\[]*(?:\[\s*(\d+)\s*\])?`)
)

// checkLaunch refuses what the driver would take on trust: it reads as many parameters, of such sizes,
// as the source declares.
func (d *device) checkLaunch(l *ptx.Launch, spans int) error {
	source := ptxComment.ReplaceAllString(l.Source, " ")
	entries := ptxEntry.FindAllStringSubmatch(source, -1)
	at := slices.IndexFunc(entries, func(entry []string) bool { return entry[1] == l.Entry })
	switch {
	case at < 0:
		return errors.New("the source has no entry of that name")
	case strings.Contains(l.Source, "griddepcontrol.wait") && (len(entries) > 1 || !strings.Contains(source, "griddepcontrol.wait")):
		return errors.New("a source that mentions griddepcontrol.wait is started early, so it must have one entry, which waits")
	case slices.ContainsFunc(slices.Concat(l.Grid[:], l.Block[:]), func(n int) bool { return n < 1 || n > math.MaxInt32 }):
		return fmt.Errorf("a grid of %v and a block of %v: each size must be from 1 to 2³¹ - 1", l.Grid, l.Block)
	case l.Shared < 0 || l.Shared > d.target.SharedBytes:
		return fmt.Errorf("%d bytes of shared memory, where the card has %d", l.Shared, d.target.SharedBytes)
	}
	var declared, given []int
	for _, p := range ptxParameter.FindAllStringSubmatch(entries[at][2], -1) {
		bits, _ := strconv.Atoi(p[1])
		length, _ := strconv.Atoi(p[2])
		declared = append(declared, bits/8*max(length, 1))
	}
	for i, p := range l.Params {
		const mapBytes = 128
		switch given = append(given, p.Size); {
		case p.Address && (p.Span < 0 || p.Span >= spans):
			return fmt.Errorf("parameter %d is in span %d of %d", i, p.Span, spans)
		case p.Map != nil && (!p.Address || p.Size != mapBytes || !wellFormed(p.Map)):
			return fmt.Errorf("parameter %d is a map, so it needs an address, %d bytes and 1 to 5 whole axes", i, mapBytes)
		case p.Map == nil && (p.Size < 1 || p.Size > 8 || p.Address && p.Size != 8):
			return fmt.Errorf("parameter %d has %d bytes: an address has 8, and a value up to 8", i, p.Size)
		}
	}
	if !slices.Equal(declared, given) {
		return fmt.Errorf("the source declares parameters of %v bytes, and the launch has %v", declared, given)
	}
	return nil
}

func wellFormed(m *ptx.TensorMap) bool {
	axes := len(m.Sizes)
	return axes <= 5 && len(m.Strides) == axes-1 && len(m.Box) == axes && len(m.Steps) == axes
}
