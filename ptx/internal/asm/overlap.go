package asm

import "strings"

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
	// No input is read-only for the whole life of such a kernel, and the assembler moves a load that claims so above the wait.
	return strings.ReplaceAll(code, "ld."+string(ReadOnly), "ld."+string(Global))
}

// PrefetchBytes asks the L2 cache for a run of whole, aligned chunks. It needs capability 9.0, and is harmless
// even if a kernel before is still writing them.
func (k *Kernel) PrefetchBytes(from Address, bytes Value) {
	k.NeedVersion(80)
	k.Emit("cp.async.bulk.prefetch.L2.global", from, bytes)
}
