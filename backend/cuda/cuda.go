// Package cuda is the backend for NVIDIA GPUs. It needs the driver and nothing else: kernels come
// from package ptx, and cuBLASLt is used where it is installed and measures faster.
//
// The package owns the device's memory, its one queue of work and the CUDA graphs that replay
// repeated plans. It loads the libraries at run time, without cgo.
package cuda

import (
	"errors"
	"fmt"
	"os"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/dynlib"
)

// minCapability is that of the oldest cards that we generate code for.
const minCapability = 75

// An Option changes how [New] sets up a device.
type Option func(*config)

type config struct {
	deterministic, tf32, driverOnly bool

	openDriver func() (cu.Library, error)
	openBLAS   func(driverVersion int) (cu.Library, error)
	openNCCL   func() (cu.Library, error)
}

// Deterministic makes results repeat bit for bit on one kind of card. Kernels are then chosen by
// rule and not by autotuning, and none adds floats in an order that can vary.
func Deterministic() Option { return func(c *config) { c.deterministic = true } }

// TF32 lets float32 matmuls and convolutions round their inputs to 10 bits, to run on tensor cores.
func TF32() Option { return func(c *config) { c.tf32 = true } }

// DriverOnly keeps every library but the driver from being loaded. So does the environment
// variable WEFT_CUDA_DRIVER_ONLY, set to anything but 0.
func DriverOnly() Option { return func(c *config) { c.driverOnly = true } }

func configure(options []Option) config {
	env := os.Getenv("WEFT_CUDA_DRIVER_ONLY")
	c := config{driverOnly: env != "" && env != "0", openDriver: cu.OpenDriver, openBLAS: cu.OpenBLAS, openNCCL: cu.OpenNCCL}
	for _, option := range options {
		option(&c)
	}
	return c
}

// Count returns the number of GPUs. If there is none, its error says what is missing.
func Count() (int, error) {
	_, n, err := configure(nil).load()
	return n, wrap(err)
}

// New opens the GPU with the given ordinal, from 0. The result is also a [backend.Recorder], a
// [ptx.Loader], and a [backend.Joiner] by way of NCCL.
func New(ordinal int, options ...Option) (backend.Backend, error) {
	d, err := open(ordinal, configure(options))
	if err != nil {
		return nil, wrap(err)
	}
	return d, nil
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, cu.ErrOutOfMemory) { // Code and graphs take memory too.
		return fmt.Errorf("cuda: %w: %w", backend.ErrOutOfMemory, err)
	}
	return fmt.Errorf("cuda: %w", err)
}

var errNoGPU = errors.New("the NVIDIA driver finds no GPU: see nvidia-smi, and CUDA_VISIBLE_DEVICES if it is set")

// load starts the driver and counts its GPUs.
func (c config) load() (*cu.Driver, int, error) {
	lib, err := c.openDriver()
	if errors.Is(err, dynlib.ErrPlatform) {
		return nil, 0, err
	} else if err != nil {
		return nil, 0, fmt.Errorf("no NVIDIA driver is installed: %w", err)
	}
	driver, err := cu.NewDriver(lib)
	switch {
	case errors.Is(err, cu.ErrNoDevice):
		return nil, 0, errNoGPU
	case errors.Is(err, cu.ErrStubLibrary):
		return nil, 0, errors.New("no NVIDIA driver was found, only the CUDA toolkit's stub of one: see the library search path")
	case err != nil:
		return nil, 0, err
	}
	n, err := driver.Count()
	if err == nil && n == 0 {
		err = errNoGPU
	}
	return driver, n, err
}

func open(ordinal int, c config) (*device, error) {
	driver, n, err := c.load()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= n {
		return nil, fmt.Errorf("there is no GPU %d: the ordinals here are 0 to %d", ordinal, n-1)
	}
	card, err := driver.Card(ordinal)
	if err != nil {
		return nil, err
	}
	if card.Capability < minCapability {
		return nil, fmt.Errorf("GPU %d, %s, is too old: its compute capability is %s, and %s is needed",
			ordinal, card.Name, capability(card.Capability), capability(minCapability))
	}
	return newDevice(driver, ordinal, card, c)
}

func capability(n int) string { return fmt.Sprintf("%d.%d", n/10, n%10) }
