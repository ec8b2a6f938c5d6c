package vision

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/nn/internal/jsonfile"
)

// maxPixels is the most in a picture, before or after resizing, as in data.ReadImage.
const maxPixels = 1 << 27

// A size is a height and a width, or the length of the shorter side.
type size struct {
	Height   int `json:"height"`
	Width    int `json:"width"`
	Shortest int `json:"shortest_edge"`

	number bool // whether it was written as one, which means what the processor says
}

func square(side int) size { return size{Height: side, Width: side, number: true} }

// UnmarshalJSON takes a number, [height, width] or an object.
func (s *size) UnmarshalJSON(text []byte) error {
	var side int
	var sides []int
	var keys map[string]int
	switch {
	case string(text) == "null":
	case jsonfile.Unmarshal(text, &side) == nil:
		*s = square(side)
	case jsonfile.Unmarshal(text, &sides) == nil && len(sides) == 2:
		*s = size{Height: sides[0], Width: sides[1]}
	case jsonfile.Unmarshal(text, &keys) == nil:
		*s = size{Height: keys["height"], Width: keys["width"], Shortest: keys["shortest_edge"]}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if keys[key] != 0 && key != "height" && key != "width" && key != "shortest_edge" {
				return unsupported("a size with %.50q", key)
			}
		}
	default:
		return fmt.Errorf("a size cannot be %.50q; it must be a number, [height, width] or an object", text)
	}
	return nil
}

func (s size) valid() bool {
	if s.Shortest != 0 {
		return 0 < s.Shortest && s.Shortest <= maxPixels/s.Shortest
	}
	return min(s.Height, s.Width) > 0 && s.Height <= maxPixels/s.Width
}

// perChannel is a number for each channel, or one for all.
type perChannel []float64

// UnmarshalJSON takes a list or a number.
func (p *perChannel) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	if !bytes.HasPrefix(text, []byte("[")) {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]float64)(p))
}

// processorConfig is preprocessor_config.json.
type processorConfig struct {
	Resize    bool       `json:"do_resize"`
	Size      size       `json:"size"`
	Resample  int        `json:"resample"`
	CropShare float64    `json:"crop_pct"`
	Crop      bool       `json:"do_center_crop"`
	CropSize  size       `json:"crop_size"`
	Rescale   bool       `json:"do_rescale"`
	Factor    float64    `json:"rescale_factor"`
	Normalize bool       `json:"do_normalize"`
	Mean      perChannel `json:"image_mean"`
	Std       perChannel `json:"image_std"`
	ToRGB     bool       `json:"do_convert_rgb"`
}

// processors has the defaults in which transformers' image processors differ.
var processors = map[string]processorConfig{
	"ViT":      {Size: square(224), Resample: bilinear},
	"DeiT":     {Size: square(256), Resample: bicubic, Crop: true, CropSize: square(224)},
	"ConvNext": {Size: square(384), Resample: bicubic, CropShare: 224.0 / 256},
}

var (
	processorClass = regexp.MustCompile(`(ImageProcessor|FeatureExtractor)(Fast|Pil)?$`)
	knownSteps     = []string{"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb"}
)

// A processor does what one of transformers' image processors does.
type processor struct {
	resize  size // zero for none
	filter  filter
	crop    size // of the middle; zero for none
	onWhite bool // whether what is transparent turns white, or else shows its colour

	scale, shift []float32 // for each channel, from 0 to 1 to the model's input
}

func parseProcessor(text []byte, assumed string, channels int) (*processor, error) {
	var all jsonfile.Object
	var named struct {
		Class  string `json:"image_processor_type"`
		Former string `json:"feature_extractor_type"`
		Code   any    `json:"auto_map"`
	}
	if err := cmp.Or(jsonfile.Unmarshal(text, &all), jsonfile.Unmarshal(text, &named)); err != nil {
		return nil, err
	}
	class := cmp.Or(named.Class, named.Former, assumed)
	kind := processorClass.ReplaceAllString(class, "")
	c, known := processors[kind]
	if !known {
		return nil, unsupported("the image processor %.50q; this package has those of ViT, DeiT and ConvNext", class)
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if string(all[key]) == "true" && strings.HasPrefix(key, "do_") && !slices.Contains(knownSteps, key) || key == "auto_map" && named.Code != nil {
			return nil, unsupported("%.50q", key)
		}
	}
	c.Resize, c.Rescale, c.Normalize, c.Factor, c.Mean, c.Std = true, true, true, 1.0/255, perChannel{0.5}, perChannel{0.5}
	if err := jsonfile.Unmarshal(text, &c); err != nil {
		return nil, err
	}
	p := &processor{onWhite: c.ToRGB}
	return p, cmp.Or(p.setSizes(c, kind == "ConvNext"), p.setScales(c, channels))
}

func (p *processor) setSizes(c processorConfig, convNext bool) error {
	if c.Crop {
		if p.crop = c.CropSize; !p.crop.valid() || p.crop.Shortest != 0 {
			return fmt.Errorf("crop_size must be a positive height and width, of at most %d pixels", maxPixels)
		}
	}
	if !c.Resize {
		return nil
	}
	if p.filter = filters[c.Resample]; p.filter.weight == nil {
		return unsupported("resample %d; this package has 1 (Lanczos), 2 (bilinear) and 3 (bicubic)", c.Resample)
	}
	if p.resize = c.Size; convNext {
		if c.Size.number {
			c.Size.Shortest = c.Size.Height
		}
		side := c.Size.Shortest
		switch p.resize = square(side); {
		case side < 1 || c.CropShare < 0.01:
			return errors.New("size must have a positive shortest_edge, and crop_pct must be 0.01 or more")
		case c.Crop && side < 384:
			return unsupported("do_center_crop together with crop_pct")
		case side < 384: // A larger picture is warped and not cropped.
			p.resize, p.crop = size{Shortest: int(float64(side) / c.CropShare)}, square(side)
		}
	}
	if !p.resize.valid() {
		return fmt.Errorf("size must be positive, and of at most %d pixels", maxPixels)
	}
	return nil
}

func (p *processor) setScales(c processorConfig, channels int) error {
	if !c.Rescale {
		c.Factor = 1
	}
	if !c.Normalize {
		c.Mean, c.Std = perChannel{0}, perChannel{1}
	}
	if len(c.Mean) != 1 && len(c.Mean) != channels || len(c.Std) != 1 && len(c.Std) != channels || slices.Contains(c.Std, 0) {
		return fmt.Errorf("image_mean and image_std must have a number for each of the model's %d channels, and no deviation of 0", channels)
	}
	for i := range channels {
		mean, std := c.Mean[i%len(c.Mean)], c.Std[i%len(c.Std)]
		p.scale, p.shift = append(p.scale, float32(255*c.Factor/std)), append(p.shift, float32(-mean/std))
	}
	return nil
}

// output returns the size of all results, if they have the same.
func (p *processor) output() size { return cmp.Or(p.crop, p.resize) }

func (p *processor) fixed() bool { return p.output().Height > 0 && p.output().Shortest == 0 }

func (p *processor) pixels(img image.Image) (array.Array, error) {
	if img == nil || img.Bounds().Empty() {
		return array.Array{}, errors.New("the picture is empty")
	}
	from := size{Height: img.Bounds().Dy(), Width: img.Bounds().Dx()}
	if !from.valid() {
		return array.Array{}, fmt.Errorf("the picture has %d × %d pixels, and the limit is %d", from.Height, from.Width, maxPixels)
	}
	to := cmp.Or(p.resize, from)
	if side, short := to.Shortest, min(from.Height, from.Width); side > 0 {
		to = size{Height: side * from.Height / short, Width: side * from.Width / short}
	}
	if !to.valid() {
		return array.Array{}, fmt.Errorf("the picture of %d × %d pixels is so narrow that resizing it would pass the limit of %d", from.Height, from.Width, maxPixels)
	}
	out := cmp.Or(p.crop, to)
	rows, columns := p.filter.taps(from.Height, to.Height, out.Height), p.filter.taps(from.Width, to.Width, out.Width)
	channels := len(p.scale)
	return array.Array{DType: array.U8, Shape: []int{channels, out.Height, out.Width}, Data: resample(img, channels, p.onWhite, rows, columns)}, nil
}
