package keys

// The keys of the Profile screen.
var (
	ToggleSampling = newBinding("r", "record", "Start a new profile, or stop it")
	NextEvent      = newBinding("e", "event", "Choose the next event; so do the arrows in the list")
	NextMatch      = newBinding("tab", "", "Go to the next match of the search")
	ToggleReverse  = newBinding("v", "reverse", "Merge stacks from the leaf, or from the root")
	ToggleThreads  = newBinding("t", "", "Split by thread, or merge threads")
	ToggleLines    = newBinding("i", "", "Split methods by line, or merge lines")
	ToggleTotal    = newBinding("u", "", "Size frames by samples, or by time or bytes")
	SaveProfile    = newBinding("o", "save", "Save the profile; the extension picks the format")

	ZoomFrame    = newBinding("enter", "zoom", "Zoom to the frame under the cursor; so does a click", "enter", "+", "=")
	UnzoomFrame  = newBinding("esc", "", "Zoom out, then clear the search", "esc", "-", "_")
	SearchFrames = newBinding("/", "search", "Search names for text, or for a /regular expression/")

	ProfileGroup = Group{"Profile", []Binding{
		ToggleSampling, NextEvent, ZoomFrame, UnzoomFrame, SearchFrames, NextMatch, ToggleReverse, ToggleThreads, ToggleLines, ToggleTotal, SaveProfile,
	}}
)
