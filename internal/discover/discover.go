// Package discover finds backends by name. It is the one place that knows them all.
package discover

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu"
)

// Settings are the options of all backends.
type Settings struct {
	Threads                         int
	Deterministic, TF32, DriverOnly bool
}

// Open returns the backend with one of the names that weft.Open documents.
func Open(name string, s Settings) (backend.Backend, error) {
	b, _, err := Choose(name, s)
	return b, err
}

// Choose is Open, and also gives the reasons for what auto chose.
func Choose(name string, s Settings) (b backend.Backend, reasons []string, err error) {
	if !isAuto(name) {
		b, err = open(name, s)
		return b, nil, err
	}
	if chosen := os.Getenv("WEFT_DEVICE"); !isAuto(chosen) {
		if b, err = open(chosen, s); err != nil {
			return nil, nil, fmt.Errorf("WEFT_DEVICE: %w", err)
		}
		return b, []string{"WEFT_DEVICE is " + chosen}, nil
	}
	reasons = []string{"the order is CUDA, a GPU through WebGPU, the CPU"}
	if b, err = openCUDA(0, s); err == nil {
		return b, reasons, nil
	}
	reasons = append(reasons, err.Error())
	if b, err = openHardwareWebGPU(s); err == nil {
		return b, reasons, nil
	}
	reasons = append(reasons, err.Error())
	b, err = open("cpu", s)
	return b, reasons, err
}

func isAuto(name string) bool { return name == "" || name == "auto" }

func open(name string, s Settings) (backend.Backend, error) {
	switch name {
	case "cpu":
		b := cpu.New(cpu.Threads(s.Threads))
		buffer, err := b.Alloc(1) // This is where it reports a bad setting.
		if err != nil {
			b.Close()
			return nil, err
		}
		buffer.Free()
		return b, nil
	case "reference":
		return cpu.Reference(), nil
	}
	kind, digits, numbered := strings.Cut(name, ":")
	if ordinal, err := strconv.ParseUint(digits, 10, 16); err == nil || !numbered {
		switch kind {
		case "cuda":
			return openCUDA(int(ordinal), s)
		case "webgpu":
			return openWebGPU(int(ordinal), s)
		}
	}
	return nil, fmt.Errorf("no device is called %q: the names are auto, cpu, cuda, cuda:N, webgpu, webgpu:N and reference", name)
}

// Names lists the devices that there might be. It has one for each kind, even if there is none of it.
func Names() []string {
	var names []string
	for i := range max(CountCUDA(), 1) {
		names = append(names, "cuda:"+strconv.Itoa(i))
	}
	for i := range max(countWebGPU(), 1) {
		names = append(names, "webgpu:"+strconv.Itoa(i))
	}
	return append(names, "cpu", "reference")
}
