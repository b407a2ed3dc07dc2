package proc

import (
	"errors"
	"io"
)

// ReadMappedRange fills buffer from address by calling read once for each mapping that
// the range overlaps. mappings must be in ascending order of address.
func ReadMappedRange(mappings []Mapping, buffer []byte, address Address, read func(m Mapping, part []byte, start Address) error) error {
	for len(buffer) > 0 {
		m, ok := FindMapping(mappings, address)
		if !ok {
			return &FaultError{Addr: address, Size: len(buffer)}
		}
		size := int(min(Address(len(buffer)), m.End-address))
		if err := read(m, buffer[:size], address); err != nil {
			return err
		}
		buffer, address = buffer[size:], address.Add(size)
	}
	return nil
}

// ReadFile fills buffer with the bytes of file that m maps at address. The rest of
// the file's last block of MinPageSize bytes is zeros, and later blocks fault.
func (m Mapping) ReadFile(file io.ReaderAt, buffer []byte, address Address) error {
	size, err := file.ReadAt(buffer, int64(m.Offset+uint64(address-m.Start)))
	if !errors.Is(err, io.EOF) {
		return err
	}
	if address.Add(len(buffer)) > address.Add(size).Ceil(MinPageSize) {
		return &FaultError{Addr: address, Size: len(buffer)}
	}
	clear(buffer[size:])
	return nil
}
