package data

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/gif"  // registers the format
	_ "image/jpeg" // likewise
	_ "image/png"  // likewise
	"io"
	"os"

	_ "golang.org/x/image/bmp" // likewise
	"golang.org/x/image/draw"
	_ "golang.org/x/image/tiff" // likewise
	_ "golang.org/x/image/webp" // likewise

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/files/input"
	"github.com/weft-ml/weft/nn/internal/option"
)

const maxPixels = 1 << 27

// An ImageOption changes how pictures become pixels.
type ImageOption func(*imageSettings)

type imageSettings struct {
	gray          bool
	width, height int // 0: as they come
	classes       []string
	pixels        func(image.Image) (array.Array, error) // in place of Pixels, or nil
}

// Gray gives one channel of brightness, instead of red, green and blue.
func Gray() ImageOption { return func(s *imageSettings) { s.gray = true } }

// WithClasses has [ImageFolder] number its folders by their places in a list, such as a training set's Classes.
// A folder that is not in the list is an error.
func WithClasses(names ...string) ImageOption { return func(s *imageSettings) { s.classes = names } }

// WithPixels has [ImageFolder] make each picture's U8 [channels, height, width] with f, such as a pretrained model's
// preprocessing, in place of [Pixels].
func WithPixels(f func(image.Image) (array.Array, error)) ImageOption {
	return func(s *imageSettings) { s.pixels = f }
}

// Resize scales each picture, keeping its proportions, until it covers height × width, and takes
// the middle. It panics unless both are positive.
func Resize(height, width int) ImageOption {
	if width <= 0 || height <= 0 || width > maxPixels/height {
		panic(fmt.Sprintf("data.Resize: %d × %d", height, width))
	}
	return func(s *imageSettings) { s.width, s.height = width, height }
}

// Pixels returns a picture as U8 [channels, height, width], for an [Example] of a data set of your own.
// What is transparent comes out black.
func Pixels(img image.Image, options ...ImageOption) array.Array {
	s := option.Apply(imageSettings{}, options)
	from := img.Bounds()
	var rgba *image.RGBA
	if s.width == 0 {
		rgba = image.NewRGBA(image.Rectangle{Max: from.Size()})
		draw.Draw(rgba, rgba.Rect, img, from.Min, draw.Src)
	} else {
		kept := image.Pt(min(from.Dx(), max(from.Dy()*s.width/s.height, 1)), min(from.Dy(), max(from.Dx()*s.height/s.width, 1)))
		corner := from.Min.Add(from.Size().Sub(kept).Div(2))
		rgba = image.NewRGBA(image.Rect(0, 0, s.width, s.height))
		draw.BiLinear.Scale(rgba, rgba.Rect, img, image.Rectangle{corner, corner.Add(kept)}, draw.Src, nil)
	}

	channels, plane := 3, len(rgba.Pix)/4
	if s.gray {
		channels = 1
	}
	out := make([]byte, channels*plane)
	for i := range plane {
		r, g, b := rgba.Pix[4*i], rgba.Pix[4*i+1], rgba.Pix[4*i+2]
		if s.gray {
			out[i], _, _ = color.RGBToYCbCr(r, g, b)
		} else {
			out[i], out[plane+i], out[2*plane+i] = r, g, b
		}
	}
	return array.Array{DType: array.U8, Shape: []int{channels, rgba.Rect.Dy(), rgba.Rect.Dx()}, Data: out}
}

// ReadImage decodes a PNG, JPEG, GIF, BMP, TIFF or WebP file of up to 2²⁷ pixels. As in
// torchvision, a camera's note of its orientation is not applied.
func ReadImage(path string) (image.Image, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, input.Named(path, err)
	}
	img, err := decodeImage(file)
	return img, input.Named(path, err)
}

func decodeImage(file []byte) (image.Image, error) {
	config, _, err := image.DecodeConfig(bytes.NewReader(file))
	if err == nil && int64(config.Width)*int64(config.Height) > maxPixels {
		return nil, fmt.Errorf("the picture claims %d × %d pixels, and the limit is %d", config.Width, config.Height, maxPixels)
	}
	var img image.Image
	if err == nil {
		img, _, err = image.Decode(bytes.NewReader(file))
	}
	switch {
	case errors.Is(err, image.ErrFormat):
		return nil, input.Mistaken(file, "a picture in a known format")
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return nil, input.Truncated("the picture stops short")
	case err != nil:
		return nil, fmt.Errorf("truncated or corrupt: %w", err)
	}
	return img, nil
}
