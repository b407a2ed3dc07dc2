package keys

// The keys that run and step the source.
var (
	ToggleRunning = newBinding("space", "run", "Run or pause; resume a suspended process")
	Step          = newBinding("s", "step", "Do one unit of work, or show the next frame")
	StepPhase     = newBinding("n", "phase", "Advance to the next phase")
	StepCycle     = newBinding("c", "cycle", "Advance to the end of the collection")
	DecreaseSpeed = newBinding("<", "", "Run slower")
	IncreaseSpeed = newBinding(">", "", "Run faster")

	PlaybackGroup = Group{"Running", []Binding{ToggleRunning, Step, StepPhase, StepCycle, DecreaseSpeed, IncreaseSpeed}}
)

// The keys that correspond to methods of Ruby's GC module.
var (
	StartMinorGC    = newBinding("g", "", "Start a minor GC")
	StartMajorGC    = newBinding("G", "major GC", "Start a major GC")
	StartCompaction = newBinding("C", "", "Start a compacting GC")
	ToggleStress    = newBinding("x", "", "Turn GC.stress on or off")
	ToggleGC        = newBinding("X", "", "Disable or enable the GC")
	ToggleProfiler  = newBinding("p", "", "Turn GC::Profiler off or on")
	ClearProfile    = newBinding("P", "", "Clear the profiler's records")

	CollectorGroup = Group{"Collector", []Binding{StartMinorGC, StartMajorGC, StartCompaction, ToggleStress, ToggleGC, ToggleProfiler, ClearProfile}}
)

// The keys that seek among stored frames.
var (
	PrevFrame     = newBinding("b", "back", "Go back one frame")
	PrevPhase     = newBinding("N", "", "Go back one phase")
	PrevCycle     = newBinding("B", "", "Go back one collection")
	SeekBackward  = newBinding(",", "", "Scrub back along the timeline")
	SeekForward   = newBinding(".", "", "Scrub forward along the timeline")
	SeekFirst     = newBinding("{", "", "Go to the oldest frame")
	SeekLast      = newBinding("}", "", "Go to the newest frame")
	NextMajor     = newBinding("M", "", "Go to the next major GC")
	SeekLongestGC = newBinding("L", "", "Go to the longest GC")
	GoToGC        = newBinding(":", "", "Go to a GC by its number")
	SaveTrace     = newBinding("w", "", "Save the history as a trace, and keep recording")

	TimelineGroup = Group{"Timeline", []Binding{
		PrevFrame, PrevPhase, PrevCycle, SeekBackward, SeekForward, SeekFirst, SeekLast, NextMajor, SeekLongestGC, GoToGC, SaveTrace,
	}}
)

// The keys of the Heap screen.
var (
	NextLayer       = newBinding("v", "layer", "Show the next layer of the map")
	PrevLayer       = newBinding("V", "", "Show the previous layer")
	ToggleClasses   = newBinding("K", "classes", "Show or hide the class layer, histogram and promotions")
	SortClasses     = newBinding("o", "sort", "Sort the class histogram by bytes, change or count")
	ZoomIn          = newBinding("+", "zoom", "Zoom in on the cursor, down to single slots", "+", "=")
	ZoomOut         = newBinding("-", "", "Zoom out, up to the whole heap", "-", "_")
	ToggleFollow    = newBinding("f", "", "Follow the collector's work, or stop")
	NextPane        = newBinding("tab", "pane", "Focus the next pane")
	PrevPane        = newBinding("shift+tab", "", "Focus the previous pane")
	SelectPane      = newBinding("1-5", "", "Focus the pane with that number", "1", "2", "3", "4", "5")
	ToggleMaximised = newBinding("z", "maximise", "Maximise the focused pane, or undo that")

	HeapGroup = Group{"Heap", []Binding{
		NextLayer, PrevLayer, ToggleClasses, SortClasses, ZoomIn, ZoomOut, ToggleFollow, NextPane, PrevPane, SelectPane, ToggleMaximised,
	}}
)

// The keys of the History screen.
var (
	OpenRecord      = newBinding("enter", "go to GC", "Go to the start of the selected GC")
	ToggleAllFields = newBinding("z", "all fields", "Show only the selected GC's record, or undo that")

	HistoryGroup = Group{"History", []Binding{OpenRecord, ToggleAllFields}}
)

// The keys that move a cursor, on every screen.
var (
	Up       = newBinding("↑ k", "", "Move up", "up", "k")
	Down     = newBinding("↓ j", "", "Move down", "down", "j")
	Left     = newBinding("← h", "", "Move left", "left", "h")
	Right    = newBinding("→ l", "", "Move right", "right", "l")
	PageUp   = newBinding("pgup", "", "Move up one page", "pgup", "ctrl+u")
	PageDown = newBinding("pgdown", "", "Move down one page", "pgdown", "ctrl+d")
	Home     = newBinding("home", "", "Move to the start")
	End      = newBinding("end", "", "Move to the end")
	Enter    = newBinding("enter", "inspect", "Open: inspect a slot, or go to a GC")
	Escape   = newBinding("esc", "", "Go back, clear a filter, or cancel work")
	Filter   = newBinding("/", "filter", "Filter the counters or a list; highlight a class")

	NavigationGroup = Group{"Navigation", []Binding{Up, Down, Left, Right, PageUp, PageDown, Home, End, Enter, Escape, Filter}}
)

// The keys of confirmation dialogs.
var (
	Yes            = newBinding("y", "yes", "Confirm", "y", "Y")
	No             = newBinding("n", "no", "Decline", "n", "N")
	TerminateChild = newBinding("e", "terminate", "On quitting, terminate the program that gcview started", "e", "y")
	DetachChild    = newBinding("l", "leave it running", "On quitting, leave that program running", "l", "n")

	ConfirmationGroup = Group{"Confirmation", []Binding{Yes, No, TerminateChild, DetachChild}}
)

// The global keys.
var (
	NextScreen   = newBinding("]", "screen", "Show the next screen")
	PrevScreen   = newBinding("[", "", "Show the previous screen")
	Attach       = newBinding("a", "process", "Show the table of Rubies, to switch to a worker")
	ShowMemory   = newBinding("m", "", "Show a process's RSS breakdown")
	TogglePauses = newBinding("T", "measure", "Start or stop measuring a process's GC pauses")
	ShowWarnings = newBinding("!", "", "List the warnings from reading the input")
	ToggleMouse  = newBinding("ctrl+t", "", "Turn mouse capture off or on")
	Suspend      = newBinding("ctrl+z", "", "Suspend gcview")
	Help         = newBinding("?", "help", "Show the keys")
	Quit         = newBinding("q", "quit", "Quit; so does ctrl+c", "q", "ctrl+c")

	GeneralGroup = Group{"General", []Binding{NextScreen, PrevScreen, Attach, ShowMemory, TogglePauses, ShowWarnings, ToggleMouse, Suspend, Help, Quit}}
)
