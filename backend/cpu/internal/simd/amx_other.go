//go:build amd64 && !linux && !purego

package simd

func hasAMX() bool { return false }

func (*Set) addAMX() {}
