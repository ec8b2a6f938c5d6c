package asm

import (
	"fmt"
	"strings"
)

// From capability 9.0 on, a kernel may start while those before it still run, by programmatic dependent launch.
// It then has to wait for them before it touches their memory.
const (
	waitForInputs = "griddepcontrol.wait"
	admitNext     = "griddepcontrol.launch_dependents"
)

// AwaitInputs waits for the kernels before this one. A generator calls it after work that needs nothing of
// theirs, such as prefetching. If it does not, the wait comes before the first effect.
func (k *Kernel) AwaitInputs() {
	if k.Target.Capability >= 90 {
		k.Emit(waitForInputs)
	}
}

// EarlyPointer is [Kernel.Pointer] for a span that is read before [Kernel.AwaitInputs].
func (k *Kernel) EarlyPointer(span, offset int) Value {
	return k.param(U64, Param{Value: uint64(offset), Address: true, Span: span, Early: true})
}

// AdmitNext lets the next kernel start, and run up to its wait, once all blocks have come here or ended.
func (k *Kernel) AdmitNext() {
	if k.Target.Capability >= 90 {
		k.Emit(admitNext)
	}
}

// overlapping returns the code in the form that is safe to start early.
func (k *Kernel) overlapping() string {
	code := k.code.String()
	if k.Target.Capability < 90 {
		return code
	}
	if !strings.Contains(code, waitForInputs) {
		k.noteEffect()
		code = code[:k.effects] + "\t" + waitForInputs + ";\n" + code[k.effects:]
	}
	if !strings.Contains(code, admitNext) {
		code = k.admitting() + code
	}
	// No input is read-only for the whole life of such a kernel, and the assembler moves a load that claims so above the wait.
	return strings.ReplaceAll(code, "ld."+string(ReadOnly), "ld."+string(Global))
}

// admitting returns code that calls for the next kernel at once, if the grid is small. That kernel is then ready, and has
// perhaps fetched its weights, by the time that this one ends. After a large grid it would take room from blocks with work to do.
func (k *Kernel) admitting() string {
	return fmt.Sprintf("\t.reg .b32 %%grid, %%axis;\n\t.reg .pred %%small;\n\tmov.u32 %%grid, %%nctaid.x;\n"+
		"\tmov.u32 %%axis, %%nctaid.y;\n\tmul.lo.u32 %%grid, %%grid, %%axis;\n\tmov.u32 %%axis, %%nctaid.z;\n\tmul.lo.u32 %%grid, %%grid, %%axis;\n"+
		"\tsetp.le.u32 %%small, %%grid, %d;\n\t@%%small %s;\n",
		k.Target.Multiprocessors/8, admitNext)
}
