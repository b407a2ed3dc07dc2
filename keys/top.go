package keys

// The keys of the process table.
var (
	InspectProcess  = newBinding("enter", "inspect", "Open the inspector on the process; esc returns")
	NextSortColumn  = newBinding("o", "sort", "Sort by the next column")
	ReverseSort     = newBinding("O", "", "Reverse the order")
	FilterProcesses = newBinding("/", "filter", "Filter the processes")
	ToggleArguments = newBinding("c", "arguments", "Show or hide the arguments, which may be secrets")
	ShowInspector   = newBinding("a", "", "Return to the last inspector")

	TopGroup = Group{"Processes", []Binding{InspectProcess, NextSortColumn, ReverseSort, FilterProcesses, ToggleArguments, ShowInspector}}
)
