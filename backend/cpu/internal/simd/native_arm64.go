//go:build !purego

package simd

import "golang.org/x/sys/cpu"

func native() []string { return []string{"neon"} }

func (s *Set) addNative() {
	if s.Name == "neon" {
		s.addNEON()
		s.addNEONWeights()
		s.addNEONDirect()
		s.addNEONFloatRows()
		s.addNEONButterflies()
		if cpu.ARM64.HasASIMDDP {
			s.addNEONIntegers()
			s.addNEONByteWindows()
		}
	}
}
