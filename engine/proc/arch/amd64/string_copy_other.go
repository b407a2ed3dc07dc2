//go:build !amd64

package amd64

// CopyWithStringStore copies source to destination. This architecture has no rep movsb.
func CopyWithStringStore(destination, source []byte) { copy(destination, source) }
