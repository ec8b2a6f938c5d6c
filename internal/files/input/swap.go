package input

import "slices"

// SwapBytes changes the byte order of each element of size bytes in data.
func SwapBytes(data []byte, size int) {
	if size > 1 {
		for element := range slices.Chunk(data, size) {
			slices.Reverse(element)
		}
	}
}
