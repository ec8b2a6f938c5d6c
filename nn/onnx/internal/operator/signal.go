package operator

import (
	"math"

	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/nn/internal/onnx/wire"
	"github.com/weft-ml/weft/ops"
)

var signals = table{
	"DFT":             {"x|ss", 1, dft, 0},
	"STFT":            {"xs|fs", 1, stft, 0},
	"HannWindow":      {"s", 1, cosineWindow(0.5, 0.5, 0), 0},
	"HammingWindow":   {"s", 1, cosineWindow(25.0/46, 21.0/46, 0), 0},
	"BlackmanWindow":  {"s", 1, cosineWindow(0.42, 0.5, 0.08), 0},
	"MelWeightMatrix": {"sssss", 1, melWeights, 0},
}

// complexOf returns x [..., 1 or 2] as complex numbers.
func complexOf(x tensor) tensor { return padAxis(x, 0, x.Dim()-1, 0, 2-x.Size(-1)) }

// dft works in F64, so that a frequency that is absent comes out as nearly zero beside the others.
func dft(a *Attributes) Kernel {
	inverse, oneSided, given := a.bool("inverse", false), a.bool("onesided", false), -2
	if a.Opset < 20 {
		given = a.int("axis", 1)
	}
	return func(c *Call) {
		x := complexOf(c.x(0)).Cast(ops.F64)
		axis := axisOf(c.int(2, given), x.Dim())
		n := x.Size(axis)
		if inverse && oneSided {
			n = 2 * (n - 1)
		}
		n = c.int(1, n)
		switch options := []fft.Option{fft.Axis(axis), fft.Length(n)}; {
		case inverse && oneSided:
			x = fft.IRFFT(x, options...).Unsqueeze(-1)
		case inverse:
			x = fft.IFFT(x, options...)
		case oneSided:
			x = fft.FFT(x, options...).Narrow(axis, 0, n/2+1)
		default:
			x = fft.FFT(x, options...)
		}
		c.give(x.Cast(c.x(0).DType()))
	}
}

// stft works in F64 too. Vocoders take the phase of an absent frequency, which in F32 could be that of 0/0.
func stft(a *Attributes) Kernel {
	oneSided := a.bool("onesided", true)
	return func(c *Call) {
		x := c.x(0)
		if x.Dim() == 2 {
			x = x.Unsqueeze(-1)
		}
		n := x.Size(1)
		if c.has(2) {
			n = c.x(2).Numel()
		}
		n = c.int(3, n)
		frames := x.Cast(ops.F64).Unfold(1, n, c.int(1)) // [batch, frames, parts, n]
		if c.has(2) {
			frames = frames.Mul(c.x(2).Cast(ops.F64))
		}
		if oneSided {
			frames = fft.RFFT(frames.Squeeze(2))
		} else {
			frames = fft.FFT(complexOf(frames.Transpose(2, 3)))
		}
		c.give(aboveCut(frames).Cast(x.DType()))
	}
}

// aboveCut gives each negative real number of z an imaginary part of 2⁻¹²⁶. The first frequency of a real signal is often
// such a one, and a model was trained with its phase as +π. But torch.onnx spells atan2 so that an exact zero gives -π.
func aboveCut(z tensor) tensor {
	re, im := z.Narrow(-1, 0, 1), z.Narrow(-1, 1, 1)
	return ops.Concat(-1, re, im.Add(re.Lt(0).And(im.Eq(0)).Cast(z.DType()).Mul(0x1p-126)))
}

// cosineWindow is for a0 - a1·cos(x) + a2·cos(2x).
func cosineWindow(a0, a1, a2 float64) func(*Attributes) Kernel {
	return func(a *Attributes) Kernel {
		t, periodic := a.dtype("output_datatype", wire.F32), a.bool("periodic", true)
		return func(c *Call) {
			n := c.int(0)
			period := float64(n)
			if !periodic {
				period--
			}
			x := ops.Arange(c.Device(), ops.F64, 0, n, 1).Mul(2 * math.Pi / period)
			c.put(Narrow(t, x.Cos().Mul(-a1).Add(x.Mul(2).Cos().Mul(a2)).Add(a0).Cast(Carrier(t))))
		}
	}
}

func melWeights(a *Attributes) Kernel {
	t := a.dtype("output_datatype", wire.F32)
	return func(c *Call) {
		bands, length, rate := c.int(0), c.int(1), c.float(2)
		mel := func(hertz float64) float64 { return 2595 * math.Log10(1+hertz/700) }
		low, high := mel(c.float(3)), mel(c.float(4))
		edges := ops.Arange(c.Device(), ops.F64, 0, bands+2, 1).Mul((high - low) / float64(bands+2)).Add(low)
		edges = edges.Mul(math.Ln10 / 2595).Expm1().Mul(700 * float64(length+1) / rate).Floor()
		left, centre, right := edges.Narrow(0, 0, bands), edges.Narrow(0, 1, bands), edges.Narrow(0, 2, bands)
		bin := ops.Arange(c.Device(), ops.F64, 0, length/2+1, 1).Unsqueeze(1)
		rising, falling := bin.Sub(left).Div(centre.Sub(left)), right.Sub(bin).Div(right.Sub(centre))
		weights := ops.Where(bin.Eq(centre), 1, ops.Where(bin.Lt(centre), rising, falling).Maximum(0))
		c.put(Narrow(t, weights.Cast(Carrier(t))))
	}
}
