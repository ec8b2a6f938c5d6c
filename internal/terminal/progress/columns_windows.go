package progress

import (
	"os"

	"golang.org/x/sys/windows"
)

// columns returns the width of the console f, or 0 if f is not one.
func columns(f *os.File) int {
	var info windows.ConsoleScreenBufferInfo
	if err := windows.GetConsoleScreenBufferInfo(windows.Handle(f.Fd()), &info); err != nil {
		return 0
	}
	return int(info.Window.Right-info.Window.Left) + 1
}
