// Package palette defines all of gcview's colors. The hues are from the Okabe-Ito
// palette, which is colorblind-safe, and quantities use viridis.
package palette

import (
	"fmt"
	"image/color"
)

// A Color is a logical color. A [Palette] maps it to SGR parameters.
type Color uint8

// The logical colors.
const (
	Default Color = iota // the terminal's default color
	Dim                  // secondary text
	Border               // borders
	Empty                // free slots, and the track of a bar
	Accent
	Highlight // the slots that the user selected
	Black
	White
	Grey
	Blue
	Sky
	Yellow
	Vermilion
	Green
	Orange
	Purple
	rampStart
	colorCount = rampStart + RampStepCount
)

// RampStepCount is the number of colors in the sequential color ramp.
const RampStepCount = 5

// RampColor returns the ramp color for step, which is in [0, RampStepCount).
func RampColor(step int) Color { return rampStart + Color(step) }

// colorVariants are the encodings of a color on one background. Converting rgb
// would map the dark greys to black, so the xterm 256-color index is specified too.
type colorVariants struct {
	rgb   uint32
	xterm uint8
}

// colorTable defines each color for dark and light backgrounds, and its 16-color
// SGR code.
var colorTable = [colorCount]struct {
	dark, light colorVariants
	sgr         uint8
}{
	Default:       {colorVariants{0xd8d8d8, 253}, colorVariants{0x202020, 234}, 39},
	Dim:           {colorVariants{0x949494, 246}, colorVariants{0x686868, 242}, 39},
	Border:        {colorVariants{0x585858, 240}, colorVariants{0xa8a8a8, 248}, 90},
	Empty:         {colorVariants{0x343434, 236}, colorVariants{0xe2e2e2, 254}, 90},
	Accent:        {colorVariants{0x56b4e9, 74}, colorVariants{0x0072b2, 25}, 36},
	Highlight:     {colorVariants{0xf0e442, 227}, colorVariants{0xd55e00, 166}, 33},
	Black:         {colorVariants{0x000000, 16}, colorVariants{0x000000, 16}, 30},
	White:         {colorVariants{0xffffff, 231}, colorVariants{0xffffff, 231}, 97},
	Grey:          {colorVariants{0x787878, 243}, colorVariants{0x989898, 246}, 39},
	Blue:          {colorVariants{0x0072b2, 25}, colorVariants{0x0072b2, 25}, 34},
	Sky:           {colorVariants{0x56b4e9, 74}, colorVariants{0x56b4e9, 74}, 36},
	Yellow:        {colorVariants{0xf0e442, 227}, colorVariants{0xdcc800, 184}, 33},
	Vermilion:     {colorVariants{0xd55e00, 166}, colorVariants{0xd55e00, 166}, 31},
	Green:         {colorVariants{0x009e73, 36}, colorVariants{0x008560, 29}, 32},
	Orange:        {colorVariants{0xe69f00, 214}, colorVariants{0x7a5800, 94}, 33},
	Purple:        {colorVariants{0xcc79a7, 175}, colorVariants{0xb85c90, 132}, 35},
	rampStart:     {colorVariants{0x5a2d8c, 55}, colorVariants{0x440154, 53}, 35},
	rampStart + 1: {colorVariants{0x355f9d, 25}, colorVariants{0x3b528b, 25}, 34},
	rampStart + 2: {colorVariants{0x21918c, 30}, colorVariants{0x21918c, 30}, 36},
	rampStart + 3: {colorVariants{0x5ec962, 77}, colorVariants{0x5ec962, 77}, 32},
	rampStart + 4: {colorVariants{0xfde725, 226}, colorVariants{0xe0c800, 184}, 33},
}

func (i Color) selectVariants(light bool) colorVariants {
	if light {
		return colorTable[i].light
	}
	return colorTable[i].dark
}

// RGBA returns the RGB value of the color for a dark or light background.
func (i Color) RGBA(light bool) color.RGBA {
	rgb := i.selectVariants(light).rgb
	return color.RGBA{R: uint8(rgb >> 16), G: uint8(rgb >> 8), B: uint8(rgb), A: 0xff}
}

// ColorDepth is the number of colors that a terminal supports.
type ColorDepth uint8

// The supported color depths.
const (
	NoColor ColorDepth = iota
	Colors16
	Colors256
	TrueColor
)

// A Palette contains the precomputed SGR parameters of each color for one terminal.
type Palette struct {
	Depth   ColorDepth
	IsLight bool
	fg, bg  [colorCount]string
}

// New returns the palette for a depth and a background.
func New(depth ColorDepth, light bool) *Palette {
	p := &Palette{Depth: depth, IsLight: light}
	for i := range colorCount {
		switch c := i.RGBA(light); {
		case i == Default || depth == NoColor:
			p.fg[i], p.bg[i] = "39", "49"
		case depth == Colors16:
			const red, cyan, bright = 31, 36, 60
			sgr := colorTable[i].sgr
			p.fg[i], p.bg[i] = fmt.Sprint(sgr), fmt.Sprint(sgr+10)
			if !light && sgr >= red && sgr <= cyan {
				p.fg[i] = fmt.Sprint(sgr + bright) // Normal-intensity blue and red are illegible on black.
			}
		case depth == Colors256:
			n := fmt.Sprint(i.selectVariants(light).xterm)
			p.fg[i], p.bg[i] = "38;5;"+n, "48;5;"+n
		default:
			rgb := fmt.Sprintf("%d;%d;%d", c.R, c.G, c.B)
			p.fg[i], p.bg[i] = "38;2;"+rgb, "48;2;"+rgb
		}
	}
	return p
}

// HasDistinctColors reports whether the terminal can display all colors distinctly.
// If false, swatches must be distinguished by glyph.
func (p *Palette) HasDistinctColors() bool { return p.Depth >= Colors256 }

// Foreground returns the SGR parameters that set the foreground color to i.
func (p *Palette) Foreground(i Color) string { return p.fg[i] }

// Background returns the SGR parameters that set the background color to i.
func (p *Palette) Background(i Color) string { return p.bg[i] }

// SelectContrastColor returns Black or White, whichever has more contrast with
// background.
func (p *Palette) SelectContrastColor(background Color) Color {
	if color.GrayModel.Convert(background.RGBA(p.IsLight)).(color.Gray).Y > 140 {
		return Black
	}
	return White
}
