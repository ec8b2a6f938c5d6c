package main

import (
	"math"
	"slices"

	"github.com/weft-ml/weft/fft"
	"github.com/weft-ml/weft/ops"
)

// How every Whisper hears.
const (
	rate      = 16000 // samples in a second
	frameSize = 400   // samples
	hop       = 160   // samples from a frame to the next
	window    = 3000  // frames that the model takes at once: 30 seconds
)

// resample returns a sound at Whisper's rate, through a low-pass filter that is a sinc under a Hann window.
func resample(x []float32, from int) []float32 {
	if from == rate {
		return x
	}
	const crossings, steps = 32, 512 // of zero on either side; entries of the table between two
	table := make([]float64, crossings*steps+2)
	table[0] = 1
	for i := 1; i < crossings*steps; i++ {
		t := math.Pi * float64(i) / steps
		table[i] = math.Sin(t) / t * (1 + math.Cos(t/crossings)) / 2
	}
	cutoff := 0.97 * min(1, rate/float64(from)) // as a share of the highest frequency that x can have
	y := make([]float32, (len(x)*rate+from-1)/from)
	for i := range y {
		centre, sum := float64(i)*float64(from)/rate, 0.0
		first, last := int(math.Ceil(centre-crossings/cutoff)), int(centre+crossings/cutoff)
		for j := max(first, 0); j <= min(last, len(x)-1); j++ {
			at := math.Abs(float64(j)-centre) * cutoff * steps
			k := int(at)
			sum += float64(x[j]) * (table[k] + (table[k+1]-table[k])*(at-float64(k)))
		}
		y[i] = float32(sum * cutoff)
	}
	return y
}

// melFilters returns triangles [bins, frequencies] of equal area, which are evenly spaced on Slaney's mel scale:
// that is linear up to 15 mels at 1 kHz, and then has 27 mels to a factor of 6.4.
func melFilters(dev *ops.Device, bins int) *ops.Tensor {
	const frequencies = frameSize/2 + 1
	highest := 15 + 27*math.Log(rate/2/1000)/math.Log(6.4)
	corner := func(i int) float64 {
		mels := highest * float64(i) / float64(bins+1)
		if mels < 15 {
			return 1000 * mels / 15
		}
		return 1000 * math.Pow(6.4, (mels-15)/27)
	}
	var weights []float32
	for bin := range bins {
		low, peak, high := corner(bin), corner(bin+1), corner(bin+2)
		for k := range frequencies {
			hertz := float64(k) * rate / frameSize
			weights = append(weights, float32(max(0, min((hertz-low)/(peak-low), (high-hertz)/(high-peak)))*2/(high-low)))
		}
	}
	return ops.FromSlice(dev, weights, bins, frequencies)
}

// spectrogram returns the log-mel spectrogram [frames, bins] of a sound, which is filled out with silence if it is shorter
// than a window. It computes a window at a time, so that hours of sound take little memory on the device.
func spectrogram(dev *ops.Device, samples []float32, bins int) ([]float32, error) {
	if len(samples) < window*hop {
		samples = slices.Concat(samples, make([]float32, window*hop-len(samples)))
	}
	filters, hann := melFilters(dev, bins), fft.HannWindow(dev, ops.F32, frameSize)
	var all []float32
	frames, last, piece := len(samples)/hop, len(samples)-1, make([]float32, (window-1)*hop+frameSize)
	for first := 0; first < frames; first += window {
		for i := range piece { // Frames are centred, and the sound is mirrored at its ends.
			at := first*hop - frameSize/2 + i
			piece[i] = samples[max(min(max(at, -at), 2*last-at), 0)]
		}
		power := fft.STFT(ops.FromSlice(dev, piece), frameSize, fft.HopLength(hop), fft.Window(hann), fft.WithoutCentering()).Square().Sum(2)
		logs, err := ops.ToSlice[float32](filters.MatMul(power).Maximum(1e-10).Log10().Transpose(0, 1))
		if err != nil {
			return nil, err
		}
		all = append(all, logs[:min(window, frames-first)*bins]...)
	}
	floor := slices.Max(all) - 8 // 80 dB under the loudest
	for i, x := range all {
		all[i] = (max(x, floor) + 4) / 4
	}
	return all, nil
}
