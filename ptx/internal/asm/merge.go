package asm

import (
	"fmt"
	"slices"
	"strings"
)

// CanMerge reports whether [Merge] takes two launches together.
func CanMerge(a, b Launch) bool {
	plain := func(l Launch) bool {
		return l.plain && l.Grid[1] == 1 && l.Grid[2] == 1 && len(l.Params) <= 64 &&
			!slices.ContainsFunc(l.Params, func(p Param) bool { return p.Map != nil })
	}
	if !plain(a) || !plain(b) {
		return false
	}
	x, y := dissect(a.Source), dissect(b.Source)
	return x.header == y.header && x.limits == y.limits
}

// A dissection is the parts of a source, as [Kernel.source] prints them.
type dissection struct{ header, params, limits, body string }

func dissect(source string) (d dissection) {
	d.header, source, _ = strings.Cut(source, ".visible .entry ")
	_, source, _ = strings.Cut(source, "(\n")
	d.params, source, _ = strings.Cut(source, "\n)\n")
	d.limits, source, _ = strings.Cut(source, "{\n")
	d.body = strings.TrimSuffix(source, "}\n")
	return d
}

// Merge returns one launch that has the blocks of several, one after another. None of them may write what another touches.
func Merge(launches ...Launch) Launch {
	merged := Launch{Entry: "merged", Grid: [3]int{0, 1, 1}, Block: launches[0].Block}
	var params []string
	var code strings.Builder
	for i, l := range launches {
		d, prefix := dissect(l.Source), string(rune('a'+i))
		params = append(params, strings.ReplaceAll(d.params, " p", " "+prefix+"p"), "\t.param .b32 "+prefix+"blocks")
		fmt.Fprintf(&code, "\tld.param.b32 %%blocks, [%sblocks];\n\tsetp.ge.u32 %%later, %%block, %%blocks;\n\t@%%later bra %[1]send;\n{\n", prefix)
		code.WriteString(strings.NewReplacer("[p", "["+prefix+"p", "bra L", "bra "+prefix+"L", "\nL", "\n"+prefix+"L",
			"%ctaid.x", "%block", "%nctaid.x", "%blocks").Replace(d.body))
		fmt.Fprintf(&code, "}\n%send:\n\tsub.u32 %%block, %%block, %%blocks;\n", prefix)
		merged.Entry += "_" + l.Entry
		merged.Params = append(append(merged.Params, l.Params...), Param{Size: 4, Value: uint64(l.Grid[0])})
		merged.Grid[0], merged.Shared = merged.Grid[0]+l.Grid[0], max(merged.Shared, l.Shared)
	}
	d := dissect(launches[0].Source)
	merged.Source = fmt.Sprintf("%s.visible .entry %s(\n%s\n)\n%s{\n\t.reg .b32 %%block, %%blocks;\n\t.reg .pred %%later;\n\tmov.u32 %%block, %%ctaid.x;\n%s\tret;\n}\n",
		d.header, merged.Entry, strings.Join(params, ",\n"), d.limits, &code)
	return merged
}
