// Package tune finds RUBY_GC_* settings for a real program, in four steps.
//
// First, a [Recording] stores the generation statistics of each of the program's
// collections, with gaps interpolated.
//
// Second, [Fit] generates synthetic objects whose lifetimes match the recording,
// and simulates them under the recorded settings. The error of that replay against
// the recording validates the [Model].
//
// Third, the search simulates the same objects under other settings. [Predict] ends here.
//
// Fourth, a [Trial] runs the real program or server. After each run it corrects the model's
// predictions by their measured errors, and selects the setting with the highest expected
// gain, or a larger heap while the measured RSS leaves headroom. It then compares the best
// settings with the baseline.
//
// The objects have lifetimes instead of references, and time is measured in
// allocations. The model is fitted only to the recorded program.
package tune
