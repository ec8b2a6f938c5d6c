//go:build !purego

package simd

import (
	"golang.org/x/sys/cpu"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cpu/internal/jit"
)

func native() []string {
	x := &cpu.X86
	switch {
	case !x.HasAVX2 || !x.HasFMA || !x.HasBMI2: // F16C came before each of these
		return nil
	case x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512BW && x.HasAVX512VL:
		if hasAMX() {
			return []string{"amx", "avx512", "avx2"}
		}
		return []string{"avx512", "avx2"}
	default:
		return []string{"avx2"}
	}
}

// vendor returns the first four letters of the maker's name.
func vendor() uint32

func (s *Set) addNative() {
	const authenticAMD = 'A' | 'u'<<8 | 't'<<16 | 'h'<<24
	s.fetchesInOrder = vendor() == authenticAMD
	if s.Name != "portable" {
		s.addAVX2()
		s.addAVX2Weights()
		s.addAVX2Direct()
		s.addAVX2FloatRows()
		s.addAVX2Butterflies()
		s.addAVX2Integers()
		s.addAVX2ByteWindows()
	}
	if s.Name == "amx" {
		s.addAMX()
	}
	if s.Name == "avx512" || s.Name == "amx" {
		s.addAVX512()
		if s.addAVX512Weights(); s.fetchesInOrder {
			s.TurnedRows[backend.F32][0] = s.nearTurnedRow
		}
		s.addAVX512Direct()
		s.addAVX512FloatRows()
		s.addAVX512Butterflies()
		s.Chains = jit.NewCompiler()
		if cpu.X86.HasAVX512VNNI {
			s.addAVX512Integers()
			s.addAVX512ByteWindows()
		} else {
			s.Bytes, s.ByteWindows = ByteTiles{}, ByteWindows{} // Those of AVX2 take twice as long as these tiles of floats.
		}
		if cpu.X86.HasAVX512BF16 {
			s.addAVX512Pairs()
		}
	}
}
