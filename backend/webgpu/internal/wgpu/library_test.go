package wgpu

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func TestALibraryThatWillNotDoIsAnError(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		t.Skip("builds shared libraries for Linux")
	}
	build := func(source string) string {
		path := filepath.Join(t.TempDir(), "libwgpu_native.so")
		cc(t, source, "-shared", "-fPIC", "-o", path)
		return path
	}
	ofVersion := func(v uint32) string { return build(fmt.Sprintf("unsigned wgpuGetVersion(void) { return %d; }", v)) }
	missing := filepath.Join(t.TempDir(), "missing.so")
	for path, want := range map[string]string{
		missing:                          "was not found",
		testenv.File(t, "text.so", "no"): "was not found",
		build("int other;"):              "is not wgpu-native",
		ofVersion(0x19000202):            "is version 25.0.2.2",
		ofVersion(0x1d000000):            "is version 29.0.0.0",
		ofVersion(version << 24):         "lacks wgpuCreateInstance",
	} {
		t.Setenv("WEFT_WGPU", path)
		_, err := load(places())
		testenv.WantError(t, err, path, want, "install wgpu-native 27")
	}

	_, err := load([]string{missing, ofVersion(0x19000202), missing})
	testenv.WantError(t, err, "is version 25.0.2.2")
}
