//go:build !weft_cpu

package discover

import (
	"cmp"
	"fmt"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda"
	"github.com/weft-ml/weft/backend/webgpu"
)

func openCUDA(ordinal int, s Settings) (backend.Backend, error) {
	var options []cuda.Option
	if s.Deterministic {
		options = append(options, cuda.Deterministic())
	}
	if s.TF32 {
		options = append(options, cuda.TF32())
	}
	if s.DriverOnly {
		options = append(options, cuda.DriverOnly())
	}
	return cuda.New(ordinal, options...)
}

// CountCUDA returns the number of NVIDIA GPUs.
func CountCUDA() int {
	n, _ := cuda.Count() // Opening the first says why there is none.
	return n
}

func openWebGPU(ordinal int, s Settings) (backend.Backend, error) {
	if s.Deterministic {
		return webgpu.New(ordinal, webgpu.Deterministic())
	}
	return webgpu.New(ordinal)
}

// openHardwareWebGPU opens the first adapter that is a GPU and works.
func openHardwareWebGPU(s Settings) (backend.Backend, error) {
	adapters, failure := webgpu.Adapters()
	for i, a := range adapters {
		if a.Software {
			return nil, cmp.Or(failure, fmt.Errorf("webgpu: there is no GPU, only %s, which is software and slower than cpu", a.Name))
		}
		b, err := openWebGPU(i, s)
		if err == nil {
			return b, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, failure
}

func countWebGPU() int {
	adapters, _ := webgpu.Adapters() // as in CountCUDA
	return len(adapters)
}
