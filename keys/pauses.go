package keys

// The keys of the Pauses screen.
var (
	OpenPause          = newBinding("enter", "go to GC", "Go to the selected pause's GC and its record")
	ZoomInPauses       = newBinding("+", "zoom", "Zoom in on the selected pause; so does the wheel", "+", "=")
	ZoomOutPauses      = newBinding("-", "", "Zoom out, up to all pauses; esc does that at once", "-", "_")
	SelectAdjacent     = newBinding("← →", "move", "Select a pause to the left or right", "left", "h", "right", "l")
	SelectLongest      = newBinding("↑ ↓", "longest", "Select among the longest pauses", "up", "k", "down", "j")
	ZoomToCycle        = newBinding("f", "fit GC", "Zoom to all pauses of the selected pause's GC")
	TogglePauseDetails = newBinding("z", "stack", "Show only the selected pause and its stack, or undo")
	NextWorstWindow    = newBinding("W", "worst", "Zoom to the worst 10 ms, 100 ms and 1 s in turn")
	FollowPauses       = newBinding("end", "follow", "Keep the newest pause in view")

	PausesGroup = Group{"Pauses", []Binding{
		OpenPause, ZoomInPauses, ZoomOutPauses, SelectAdjacent, SelectLongest, TogglePauseDetails, ZoomToCycle, NextWorstWindow, FollowPauses,
	}}
)
