package vision

import (
	"image"
	"image/color"
	"math"
	"slices"
)

// To give a model the very bytes that it gets in Python, this is PyTorch's antialiased resize of bytes on the CPU, which
// transformers uses: first along the rows and then along the columns, each with 16-bit weights and rounded to bytes.

// Pillow's numbers for its filters, which configs use.
const lanczos, bilinear, bicubic = 1, 2, 3

// A filter weighs a pixel by its distance, which is less than support.
type filter struct {
	support float64
	weight  func(distance float64) float64
}

var filters = map[int]filter{
	bilinear: {1, func(x float64) float64 { return 1 - x }},
	bicubic: {2, func(x float64) float64 { // Keys', with a = -0.5
		if x < 1 {
			return (1.5*x-2.5)*x*x + 1
		}
		return ((-0.5*x+2.5)*x-4)*x + 2
	}},
	lanczos: {3, func(x float64) float64 { return sinc(x) * sinc(x/3) }},
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// A tap makes one pixel of those from first on. One with no weights makes black.
type tap struct {
	first   int
	weights []int32
	shift   int // bits after the weights' point
}

func (t tap) apply(pixels []byte, stride int) byte {
	sum := int32(1) << t.shift >> 1
	for i, w := range t.weights {
		sum += w * int32(pixels[(t.first+i)*stride])
	}
	return byte(min(max(sum>>t.shift, 0), 255))
}

// weights returns those for pixel i of an axis that is resized, which add up to 1.
func (f filter) weights(from, to, i int) (first int, weights []float64) {
	if from == to {
		return i, []float64{1}
	}
	scale := float64(from) / float64(to)
	centre, stretch := scale*(float64(i)+0.5), max(scale, 1)
	first = max(int(centre-f.support*stretch+0.5), 0)
	weights = make([]float64, min(int(centre+f.support*stretch+0.5), from)-first)
	total := 0.0
	for j := range weights {
		if distance := math.Abs((float64(first+j) - centre + 0.5) * (1 / stretch)); distance < f.support {
			weights[j] = f.weight(distance)
		}
		total += weights[j]
	}
	for j := range weights {
		weights[j] /= total
	}
	return first, weights
}

// taps returns those for the middle n pixels of an axis that is resized. If there are fewer, it pads them.
func (f filter) taps(from, to, n int) []tap {
	largest, shift := 0.0, 0
	for i := range to {
		_, weights := f.weights(from, to, i)
		largest = max(largest, slices.Max(weights))
	}
	for shift < 22 && math.Round(math.Ldexp(largest, shift+1)) <= math.MaxInt16 {
		shift++
	}
	taps, start := make([]tap, n), (to-n)/2
	for i := max(-start, 0); i < min(n, to-start); i++ {
		first, weights := f.weights(from, to, start+i)
		taps[i] = tap{first, make([]int32, len(weights)), shift}
		for j, w := range weights {
			taps[i].weights[j] = int32(math.Round(math.Ldexp(w, shift)))
		}
	}
	return taps
}

// resample returns [channels, rows, columns] bytes of a picture.
func resample(img image.Image, channels int, onWhite bool, rows, columns []tap) []byte {
	top, bottom := img.Bounds().Dy(), 0
	for _, t := range rows {
		if t.weights != nil {
			top, bottom = min(top, t.first), max(bottom, t.first+len(t.weights))
		}
	}
	width := channels * len(columns)
	narrowed := make([]byte, (bottom-top)*width) // [rows of img, channels, columns]
	line := make([]byte, channels*img.Bounds().Dx())
	for y := top; y < bottom; y++ {
		readLine(line, img, y, onWhite)
		for c := range channels {
			for x, t := range columns {
				narrowed[(y-top)*width+c*len(columns)+x] = t.apply(line[c:], channels)
			}
		}
	}
	out := make([]byte, 0, len(rows)*width)
	for c := range channels {
		for _, t := range rows {
			t.first -= top
			for x := range columns {
				out = append(out, t.apply(narrowed[c*len(columns)+x:], width))
			}
		}
	}
	return out
}

// readLine fills line with row y of a picture, as a byte of grey or three of red, green and blue for each pixel.
func readLine(line []byte, img image.Image, y int, onWhite bool) {
	bounds, at := img.Bounds(), reader(img)
	for x := range bounds.Dx() {
		c := at(bounds.Min.X+x, bounds.Min.Y+y)
		if onWhite && c.A < 255 {
			blend := func(v uint8) uint8 { return uint8((int(v)*int(c.A) + 255*int(255-c.A) + 127) / 255) }
			c.R, c.G, c.B = blend(c.R), blend(c.G), blend(c.B)
		}
		if len(line) == bounds.Dx() {
			line[x], _, _ = color.RGBToYCbCr(c.R, c.G, c.B)
		} else {
			line[3*x], line[3*x+1], line[3*x+2] = c.R, c.G, c.B
		}
	}
}

// reader returns a function for a picture's colours, which keeps those of transparent pixels. It allocates
// nothing for what photographs decode to.
func reader(img image.Image) func(x, y int) color.NRGBA {
	switch img := img.(type) {
	case *image.NRGBA:
		return img.NRGBAAt
	case *image.RGBA:
		return func(x, y int) color.NRGBA {
			c := img.RGBAAt(x, y)
			if c.A == 255 {
				return color.NRGBA(c)
			}
			return color.NRGBAModel.Convert(c).(color.NRGBA)
		}
	case *image.YCbCr:
		return func(x, y int) color.NRGBA {
			c := img.YCbCrAt(x, y)
			r, g, b := color.YCbCrToRGB(c.Y, c.Cb, c.Cr)
			return color.NRGBA{r, g, b, 255}
		}
	}
	return func(x, y int) color.NRGBA {
		switch c := img.At(x, y).(type) {
		case color.NRGBA64:
			return color.NRGBA{uint8(c.R >> 8), uint8(c.G >> 8), uint8(c.B >> 8), uint8(c.A >> 8)}
		case color.NYCbCrA:
			r, g, b := color.YCbCrToRGB(c.Y, c.Cb, c.Cr)
			return color.NRGBA{r, g, b, c.A}
		default:
			return color.NRGBAModel.Convert(c).(color.NRGBA)
		}
	}
}
