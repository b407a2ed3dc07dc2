package keys

// The keys of the Objects screen.
var (
	NextList     = newBinding("tab", "list", "Show the next list", "tab", "right", "l")
	PrevList     = newBinding("shift+tab", "", "Show the previous list", "shift+tab", "left", "h")
	OpenRow      = newBinding("enter", "open", "Open the row and highlight its slots on the map")
	CloseRow     = newBinding("esc", "back", "Clear the filter, or go back", "esc", "backspace")
	ShowRowOnMap = newBinding("o", "on map", "Show the row's slots on the map")
	ShowValues   = newBinding("v", "values", "Show or hide the values of strings")
	TakeDump     = newBinding("d", "dump", "Take a heap dump, and compare it with the previous")
	NextWorker   = newBinding("t", "", "Select the next forked process for dumps")
	SaveDump     = newBinding("S", "save", "Save the newest dump; string values only if shown")

	ObjectsGroup = Group{"Objects", []Binding{
		NextList, PrevList, OpenRow, CloseRow, ShowRowOnMap, ShowValues, TakeDump, NextWorker, SaveDump,
	}}
)
