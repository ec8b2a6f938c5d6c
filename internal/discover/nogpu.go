//go:build weft_cpu

package discover

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

func leftOut(name string) (backend.Backend, error) {
	return nil, fmt.Errorf("%s: this program was built with the tag weft_cpu; build it without to use a GPU", name)
}

func openCUDA(int, Settings) (backend.Backend, error)      { return leftOut("cuda") }
func openWebGPU(int, Settings) (backend.Backend, error)    { return leftOut("webgpu") }
func openHardwareWebGPU(Settings) (backend.Backend, error) { return leftOut("webgpu") }

// CountCUDA returns zero, since this build cannot use a GPU.
func CountCUDA() int   { return 0 }
func countWebGPU() int { return 0 }
