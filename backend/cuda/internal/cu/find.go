package cu

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/weft-ml/weft/internal/dynlib"
)

func open(names ...string) (Library, error) {
	lib, err := dynlib.Open(dynlib.Local, names...)
	return lib.Func, err
}

// OpenDriver opens the library that comes with NVIDIA's driver.
func OpenDriver() (Library, error) {
	if runtime.GOOS == "windows" {
		return open("nvcuda.dll")
	}
	return open("libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1")
}

// OpenBLAS opens the newest cuBLASLt that a driver of the given version can run.
func OpenBLAS(driverVersion int) (Library, error) {
	return open(blasPaths(runtime.GOOS, driverVersion)...)
}

// OpenNCCL opens NVIDIA's library of collectives, which exists only for Linux.
func OpenNCCL() (Library, error) {
	const name = "libnccl.so.2"
	return open(append([]string{name}, below(libraryDirs(runtime.GOOS), name)...)...)
}

// libraryDirs lists where NVIDIA's libraries may be, other than on the system's search path: in CUDA
// toolkits, then in the wheels of Python environments.
func libraryDirs(goos string) []string {
	dirs := fromEnv("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
	pythons := fromEnv("VIRTUAL_ENV", "CONDA_PREFIX")
	for _, name := range []string{"python3", "python"} {
		if path, err := exec.LookPath(name); err == nil {
			pythons = append(pythons, filepath.Dir(path), filepath.Dir(filepath.Dir(path)))
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		pythons = append(pythons, filepath.Join(home, ".local"))
	}
	if goos == "windows" {
		dirs = append(below(dirs, "bin", "bin/x64", "Library/bin"), filepath.SplitList(os.Getenv("PATH"))...)
		dirs = append(dirs, below(below(pythons, "Lib/site-packages"), "nvidia/cu13/bin/*", "nvidia/cublas/bin", "torch/lib")...)
	} else {
		dirs = below(append(dirs, below([]string{"/usr/local"}, "cuda*")...), "lib64", "lib")
		sites := below(append(pythons, "/usr/local"), "lib/python3*/*-packages")
		dirs = append(dirs, below(sites, "nvidia/cu13/lib", "nvidia/cublas/lib", "nvidia/nccl/lib")...)
	}
	return dirs
}

// blasPaths lists the places to try for cuBLASLt.
func blasPaths(goos string, driverVersion int) []string {
	dirs, majors := libraryDirs(goos), []string{"13", "12"}
	if driverVersion < 13000 {
		majors = majors[1:]
	}
	var paths []string
	for _, major := range majors {
		name := "libcublasLt.so." + major
		if goos == "windows" {
			name = "cublasLt64_" + major + ".dll"
		}
		paths = append(append(paths, name), below(dirs, name)...)
	}
	return paths
}

func fromEnv(names ...string) []string {
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = os.Getenv(name)
	}
	return values
}

// below returns what matches any of the patterns in those of dirs that are absolute.
func below(dirs []string, patterns ...string) []string {
	var found []string
	for _, dir := range dirs {
		if !filepath.IsAbs(dir) {
			continue
		}
		for _, pattern := range patterns {
			matches, _ := fs.Glob(os.DirFS(dir), pattern) // fails only on a malformed pattern
			for _, match := range matches {
				found = append(found, filepath.Join(dir, match))
			}
		}
	}
	return found
}
