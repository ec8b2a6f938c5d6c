//go:build (amd64 || arm64) && !weft_cpu

package dynlib

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func open(name string, _ Scope) (Library, error) {
	// These flags leave out the working directory, where anyone may have put a DLL.
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(name) {
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(name, 0, flags)
	if err != nil {
		return Library{}, fmt.Errorf("%s: %w", name, err)
	}
	return Library{name, uintptr(handle)}, nil
}

// Address returns that of a symbol, or zero.
func (l Library) Address(symbol string) uintptr {
	address, _ := windows.GetProcAddress(windows.Handle(l.handle), symbol)
	return address
}
