package proc

// ReadTotalMemory returns the physical memory of the host in bytes, or 0 if it is unknown.
func ReadTotalMemory() int64 {
	fields, _ := readFields("/proc/meminfo") // Missing fields are 0.
	return fields.Bytes("MemTotal")
}
