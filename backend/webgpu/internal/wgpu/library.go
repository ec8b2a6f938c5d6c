// Package wgpu binds the part of wgpu-native that compute shaders need, without cgo.
//
// The library aborts the process on many mistakes, so nothing here passes on an object whose making
// failed. It imports no other package of Weft but backend and dynlib.
package wgpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"unsafe"

	"github.com/weft-ml/weft/internal/dynlib"
)

// version is the major version of wgpu-native whose C API this package speaks. Its structs and
// constants change from one to the next.
const version = 27

var advice = fmt.Sprintf("install wgpu-native %d, from conda-forge for one, and set WEFT_WGPU to the library's path", version)

// A proc is a C function whose arguments and result are all integers or pointers.
type proc uintptr

//go:uintptrescapes
func (p proc) call(args ...uintptr) uintptr { return dynlib.Call(uintptr(p), args...) }

// A library is the functions of one wgpu-native. Each is named as in C, less the prefix "wgpu".
type library struct {
	CreateInstance, InstanceEnumerateAdapters, AdapterGetInfo, AdapterGetLimits proc

	DeviceGetQueue, DevicePoll, DeviceDestroy, DeviceRelease proc
	QueueWriteBuffer, QueueSubmitForIndex, QueueRelease      proc

	DeviceCreateBuffer, BufferGetConstMappedRange, BufferUnmap, BufferDestroy, BufferRelease proc

	DeviceCreateShaderModule, ShaderModuleRelease                              proc
	DeviceCreateBindGroupLayout, BindGroupLayoutRelease                        proc
	DeviceCreatePipelineLayout, PipelineLayoutRelease                          proc
	DeviceCreateComputePipeline, ComputePipelineAddRef, ComputePipelineRelease proc
	DeviceCreateBindGroup, BindGroupRelease                                    proc

	DeviceCreateCommandEncoder, CommandEncoderCopyBufferToBuffer, CommandEncoderFinish proc
	CommandEncoderRelease, CommandBufferRelease, CommandEncoderBeginComputePass        proc
	ComputePassEncoderSetPipeline, ComputePassEncoderSetBindGroup                      proc
	ComputePassEncoderDispatchWorkgroups, ComputePassEncoderEnd                        proc
	ComputePassEncoderRelease                                                          proc

	// These take a struct by value.
	AdapterInfoFreeMembers func(adapterInfo)
	AdapterRequestDevice   func(adapter uintptr, descriptor *deviceDescriptor, callback callbackInfo) uint64
	BufferMapAsync         func(buffer Buffer, mode uint64, offset, size int, callback callbackInfo) uint64
}

// places lists where the library may be: where WEFT_WGPU says and nowhere else, or on the system's
// search path, beside the program, and in the prefixes of conda and Homebrew.
func places() []string {
	if path := os.Getenv("WEFT_WGPU"); path != "" {
		return []string{path}
	}
	name, dirs := "libwgpu_native.so", []string{filepath.Join(os.Getenv("CONDA_PREFIX"), "lib"), "/usr/local/lib"}
	switch runtime.GOOS {
	case "darwin":
		name, dirs = "libwgpu_native.dylib", append(dirs, "/opt/homebrew/lib")
	case "windows":
		name, dirs = "wgpu_native.dll", []string{filepath.Join(os.Getenv("CONDA_PREFIX"), "Library", "bin")}
	}
	if program, err := os.Executable(); err == nil {
		dirs = append([]string{filepath.Dir(program)}, dirs...)
	}
	var paths []string
	if runtime.GOOS != "darwin" { // There a bare name is also sought in the working directory.
		paths = append(paths, name)
	}
	for _, dir := range dirs {
		if filepath.IsAbs(dir) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// load returns the first of the libraries at paths that has the right version.
func load(paths []string) (*library, error) {
	var absent, unfit error
	for _, path := range paths {
		loaded, err := dynlib.Open(dynlib.Local, path)
		if errors.Is(err, dynlib.ErrPlatform) {
			return nil, err
		} else if err != nil {
			absent = cmp.Or(absent, err)
			continue
		}
		lib, err := bind(loaded)
		if err == nil {
			return lib, nil
		}
		unfit = cmp.Or(unfit, fmt.Errorf("%s %w; %s", path, err, advice))
	}
	return nil, cmp.Or(unfit, fmt.Errorf("wgpu-native was not found (%w); %s", absent, advice))
}

// bind checks a library's version and finds its functions. The error completes a sentence.
func bind(loaded dynlib.Library) (*library, error) {
	getVersion := proc(loaded.Address("wgpuGetVersion"))
	if getVersion == 0 {
		return nil, errors.New("is not wgpu-native")
	}
	if v := uint32(getVersion.call()); v>>24 != version {
		return nil, fmt.Errorf("is version %d.%d.%d.%d of wgpu-native, whose C API differs", v>>24, v>>16&0xff, v>>8&0xff, v&0xff)
	}
	lib := &library{}
	for field, value := range reflect.ValueOf(lib).Elem().Fields() {
		address := loaded.Address("wgpu" + field.Name)
		if address == 0 {
			return nil, fmt.Errorf("lacks wgpu%s", field.Name)
		}
		if value.Kind() == reflect.Func {
			register(value.Addr().Interface(), address)
		} else {
			value.SetUint(uint64(address))
		}
	}
	return lib, nil
}

// callWith calls p on an object and a pointer to Go memory, which C does not keep.
func callWith[T any](p proc, object uintptr, pointer *T) uintptr {
	return p.call(object, uintptr(unsafe.Pointer(pointer)))
}

// bytesAt returns n bytes of C's memory.
func bytesAt(address uintptr, n int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), n)
}

func viewOf(s string) goString { return goString{data: unsafe.StringData(s), length: len(s)} }

// String copies the text, on one line.
func (v stringView) String() string {
	if v.data == 0 || v.length == 0 {
		return ""
	}
	return strings.Join(strings.Fields(string(bytesAt(v.data, int(v.length)))), " ")
}
