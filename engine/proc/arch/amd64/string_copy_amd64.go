package amd64

// CopyWithStringStore copies source to destination, which must be at least as long, with
// rep movsb.
//
//go:noescape
func CopyWithStringStore(destination, source []byte)
