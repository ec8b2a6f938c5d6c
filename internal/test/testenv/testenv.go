// Package testenv finds what some tests need from outside the repository, and skips them, saying
// so, without it. Only tests import it.
package testenv

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Data returns the path of a file in the folder that WEFT_TESTDATA names.
func Data(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("WEFT_TESTDATA")
	if dir == "" {
		t.Skipf("set WEFT_TESTDATA to the folder that holds %s", name)
	}
	return filepath.Join(dir, filepath.FromSlash(name))
}

// FashionMNIST returns the folder that WEFT_FASHION_MNIST names, or else that of Debian's package
// dataset-fashion-mnist.
func FashionMNIST(t testing.TB) string {
	t.Helper()
	dir := cmp.Or(os.Getenv("WEFT_FASHION_MNIST"), "/usr/share/datasets/fashion-mnist")
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("install dataset-fashion-mnist or set WEFT_FASHION_MNIST: %v", err)
	}
	return dir
}

// Python runs a script with the interpreter that WEFT_PYTHON names, or else with python3, and
// returns what it prints. Only python3 may be absent or lack a module.
func Python(t testing.TB, script string, args ...string) string {
	t.Helper()
	chosen := os.Getenv("WEFT_PYTHON")
	cmd := exec.Command(cmp.Or(chosen, "python3"), append([]string{"-X", "utf8", "-c", script}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if chosen == "" && (errors.Is(err, exec.ErrNotFound) || strings.Contains(stderr.String(), "ModuleNotFoundError")) {
		t.Skipf("set WEFT_PYTHON to a Python with numpy, safetensors, tensorboard and openai: %v\n%s", err, &stderr)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return strings.ReplaceAll(string(out), "\r\n", "\n")
}

// File writes a file in a temporary folder and returns its path.
func File[T string | []byte](t testing.TB, name string, contents T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(contents), 0o666))
	return path
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails the test unless err is an error whose text has all the parts.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

// MPIExec returns the command that starts ranks of this test binary, which keep to this machine. It is
// killed if the test ends first.
func MPIExec(t testing.TB, ranks int, args ...string) *exec.Cmd {
	t.Helper()
	if version, err := exec.Command("mpiexec", "--version").Output(); !strings.Contains(string(version), "HYDRA") {
		t.Skipf("install MPICH, for its mpiexec: %v", err)
	}
	cmd := exec.CommandContext(t.Context(), "mpiexec", append([]string{"-localhost", "127.0.0.1", "-n", strconv.Itoa(ranks), os.Args[0]}, args...)...)
	cmd.Env = append(os.Environ(), "UCX_TLS=self,sm", "WEFT_DEVICE=cpu", "WEFT_DIST_TIMEOUT=1m")
	return cmd
}
