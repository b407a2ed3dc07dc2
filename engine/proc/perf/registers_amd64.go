package perf

// maxRegisterCount is the capacity of [Activity.Registers]. It is no larger than needed,
// because activities are sorted by value.
const maxRegisterCount = 17
