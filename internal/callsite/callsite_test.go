package callsite

import (
	"runtime"
	"testing"
)

func inlined() *Site { return Here() }

func below(frames int) *Site {
	if frames == 0 {
		return inlined()
	}
	return below(frames - 1)
}

func TestLineIsTheNearestOutsideTheLibrary(t *testing.T) {
	_, file, line, _ := runtime.Caller(0)
	for want, site := range map[int]*Site{line + 1: Here(), 8: below(3), 0: nil} {
		if got := site.Line(); got.Number != want || (got.File == file) != (site != nil) {
			t.Errorf("got %v, want line %d", got, want)
		}
	}
	if got := below(1000).Line().Number; got != 8 {
		t.Errorf("under a deep stack the line is %d", got)
	}
}

func TestALoopAllocatesItsSiteOnce(t *testing.T) {
	if n := testing.AllocsPerRun(100, func() { below(5) }); n != 0 {
		t.Errorf("%v allocations a call", n)
	}
}
