package tui

import (
	"image/color"
	"os"
	"strconv"
	"strings"

	"github.com/charmbracelet/colorprofile"

	"gcview/heapmap/palette"
)

// Background specifies whether the terminal background is dark or light.
type Background string

// The values of Background.
const (
	BackgroundAuto  Background = "auto"
	BackgroundDark  Background = "dark"
	BackgroundLight Background = "light"
)

var colorDepths = map[colorprofile.Profile]palette.ColorDepth{
	colorprofile.ASCII: palette.NoColor, colorprofile.ANSI: palette.Colors16,
	colorprofile.ANSI256: palette.Colors256, colorprofile.TrueColor: palette.TrueColor,
}

// detectColorProfile detects the color profile from environment variables only.
// [colorprofile.Detect] runs `tmux info`, which would block the first frame on the
// tmux server.
func detectColorProfile() colorprofile.Profile {
	// The minimum is ASCII, which keeps the bold and reverse attributes that mark the cursor.
	profile := max(colorprofile.Env(os.Environ()), colorprofile.ASCII)
	switch {
	case os.Getenv("NO_COLOR") != "" || os.Getenv("CI") != "" || os.Getenv("CLICOLOR") == "0":
		return colorprofile.ASCII // colorprofile ignores CI, and NO_COLOR unless it parses as true.
	case profile == colorprofile.ANSI256 && os.Getenv("TERM_PROGRAM") == "tmux" && os.Getenv("COLORTERM") == "truecolor":
		return colorprofile.TrueColor // colorprofile ignores COLORTERM under tmux.
	}
	return profile
}

// hasLightBackgroundEnv reports whether COLORFGBG specifies a light background. Its
// last field is the background's 16-color index.
func hasLightBackgroundEnv() bool {
	fields := os.Getenv("COLORFGBG")
	n, _ := strconv.Atoi(fields[strings.LastIndexByte(fields, ';')+1:])
	return n == 7 || n > 8
}

// isLight reports whether background has more than half of the maximum
// luminance. It is false for nil, the value of an unparsable reply.
func isLight(background color.Color) bool {
	return background != nil && color.GrayModel.Convert(background).(color.Gray).Y > 127
}
