package train

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/encoding/safetensors"
	"github.com/weft-ml/weft/nn/data"
)

// An identity is the facts that tell a run from another. Only those that two runs both have are compared. A name
// with a slash is that of a checksum, and messages show the part before it.
type identity map[string]string

const (
	ruleFact = "optimiser"
	rateFact = "starting rate"
	sizeFact = "training data's number of examples"
)

func (r *run) identify() identity {
	facts := r.opt.Hyperparameters()
	facts[rateFact], facts["batch size"] = facts["rate"], strconv.Itoa(r.loader.BatchSize())
	delete(facts, "rate")
	for role, loader := range map[string]*data.Loader{"training": r.loader, "validation": r.validation} {
		if loader != nil {
			for name, value := range loader.Fingerprint() {
				facts[role+" data's "+name] = value
			}
		}
	}
	return facts
}

// recognise returns an error that names a difference between r and the run that saved f, whose identity is given.
func (r *run) recognise(f *safetensors.File, saved identity) error {
	if saved == nil {
		saved = r.identityOfFormat1(f)
	}
	names := slices.Sorted(maps.Keys(saved))
	// Another rule has other options, and another number of examples other checksums, so the causes come first.
	slices.SortStableFunc(names, func(a, b string) int { return min(strings.Count(a, "/"), 1) - min(strings.Count(b, "/"), 1) })
	for _, name := range slices.Insert(names, 0, ruleFact) {
		own, known := r.Identity[name]
		was, wasKnown := saved[name]
		subject, _, isChecksum := strings.Cut(name, "/")
		switch {
		case !known || !wasKnown || own == was:
		case name == rateFact && r.opt.Steps() > 0 && own == number(f, "optimizer.lr"): // The optimiser is that run's own.
		case isChecksum:
			return fmt.Errorf("it is from a run on other data: the %s differ; %s", subject, afresh)
		default:
			return fmt.Errorf("it is from another run: the %s was %.200s, and is now %s; %s", name, strings.Trim(strconv.Quote(was), `"`), own, afresh)
		}
	}
	return nil
}

const afresh = "to start afresh, choose another path or remove the file"

// identityOfFormat1 returns what follows from the arrays of a checkpoint that has no identity. Its rate is the
// starting one only if nothing can have moved it.
func (r *run) identityOfFormat1(f *safetensors.File) identity {
	facts := identity{sizeFact: number(f, "loader.examples")}
	if len(r.afterStep)+len(r.afterEpoch)+len(r.also) == 0 {
		facts[rateFact] = number(f, "optimizer.lr")
	}
	maps.DeleteFunc(facts, func(_, value string) bool { return value == "" })
	return facts
}

// number spells the only element of one of f's arrays, or returns "".
func number(f *safetensors.File, name string) string {
	a, err := f.Array(name)
	if err != nil || a.Len() != 1 {
		return ""
	}
	return fmt.Sprint(a.At(0))
}
