package grammar

import (
	"cmp"
	"fmt"
	"slices"
)

func (c *compiler) array(k keywords, path string) (*Rule, error) {
	least, most, err := k.counts("Items")
	prefix, errPrefix := k.schemas("prefixItems")
	if err := cmp.Or(err, errPrefix); err != nil {
		return nil, err
	}
	item, err := c.compile(k["items"], path+"/items")
	if err != nil {
		return nil, err
	}
	if most != Unbounded && most < least {
		return Choice(), nil
	}
	fixed := max(len(prefix), 1) // The first item has no comma before it.
	if most != Unbounded {
		fixed = min(fixed, most)
		most -= fixed
	}
	rest := Repeat(Sequence(Comma, item), max(least-fixed, 0), most)
	for i := fixed - 1; i >= 0; i-- {
		own := item
		if i < len(prefix) {
			if own, err = c.compile(prefix[i], fmt.Sprintf("%s/prefixItems/%d", path, i)); err != nil {
				return nil, err
			}
		}
		if rest = Sequence(own, rest); i > 0 {
			rest = Sequence(Comma, rest)
		}
		if i >= least {
			rest = optional(rest)
		}
	}
	return Sequence(Literal("["), rest, Literal("]")), nil
}

// object has only the properties that the schema names, unless it names none.
func (c *compiler) object(k keywords, path string) (*Rule, error) {
	var names []string
	members, err := k.properties()
	if err := cmp.Or(err, k.read("required", &names, "a list of names")); err != nil {
		return nil, err
	}
	other, err := c.compile(k["additionalProperties"], path+"/additionalProperties")
	if err != nil {
		return nil, err
	}
	required, named := map[string]bool{}, map[string]bool{}
	for _, m := range members {
		named[m.name] = true
	}
	for _, name := range names {
		if !named[name] && !required[name] {
			members = append(members, member{name, k["additionalProperties"]})
		}
		required[name] = true
	}
	if len(members) == 0 && (k["properties"] == nil || k["additionalProperties"] != nil) {
		pair := Sequence(anyString, Colon, other)
		return Sequence(Literal("{"), optional(Sequence(pair, Repeat(Sequence(Comma, pair), 0, Unbounded))), Literal("}")), nil
	}
	// These are the members from some one on: if none came before, and if one did.
	first, later := empty, empty
	for _, m := range slices.Backward(members) {
		value, err := c.compile(m.value, path+"/properties/"+m.name)
		if err != nil {
			return nil, err
		}
		with := Sequence(Literal(string(marshal(m.name))), Colon, value, later)
		if required[m.name] {
			first, later = with, Sequence(Comma, with)
		} else {
			first, later = Choice(with, first), Choice(Sequence(Comma, with), later)
		}
	}
	return Sequence(Literal("{"), first, Literal("}")), nil
}
