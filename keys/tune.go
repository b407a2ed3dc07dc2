package keys

// The keys of the Tune screen.
var (
	RepeatSearch    = newBinding("r", "search", "Search again, with all that has been recorded")
	PredictSettings = newBinding("e", "try", "Predict settings of your own")
	SetMaxRSS       = newBinding("x", "max RSS", "Change the memory limit, and search again")

	TuneGroup = Group{"Tune", []Binding{RepeatSearch, PredictSettings, SetMaxRSS}}
)
