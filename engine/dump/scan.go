package dump

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"gcview/engine/snapshot"
)

// A scanner reads JSON tokens from one record. After a syntax error it returns zero
// values, so the caller checks failed only once, at the end.
type scanner struct {
	remaining []byte
	failed    bool
}

func (s *scanner) fail() { s.remaining, s.failed = nil, true }

func (s *scanner) skipSpace() {
	for len(s.remaining) > 0 && (s.remaining[0] == ' ' || s.remaining[0] == '\t') {
		s.remaining = s.remaining[1:]
	}
}

// accept skips whitespace, and consumes c if it is the next byte.
func (s *scanner) accept(c byte) bool {
	s.skipSpace()
	if len(s.remaining) == 0 || s.remaining[0] != c {
		return false
	}
	s.remaining = s.remaining[1:]
	return true
}

func (s *scanner) expect(c byte) {
	if !s.accept(c) {
		s.fail()
	}
}

// acceptLiteral consumes text if the remaining input starts with it.
func (s *scanner) acceptLiteral(text string) bool {
	if len(s.remaining) < len(text) || string(s.remaining[:len(text)]) != text {
		return false
	}
	s.remaining = s.remaining[len(text):]
	return true
}

// acceptWords is [scanner.acceptLiteral] for a constant of 8 to 16 bytes. It compiles
// to two word comparisons, where a string comparison of that length is a call.
func (s *scanner) acceptWords(text string) bool {
	if len(s.remaining) < len(text) || binary.LittleEndian.Uint64(s.remaining) != binary.LittleEndian.Uint64([]byte(text)) ||
		binary.LittleEndian.Uint64(s.remaining[len(text)-wordSize:]) != binary.LittleEndian.Uint64([]byte(text)[len(text)-wordSize:]) {
		return false
	}
	s.remaining = s.remaining[len(text):]
	return true
}

const (
	wordSize = 8
	// lowBits has the lowest bit of each byte of a word.
	lowBits = 0x0101010101010101
)

// findByteInWord returns a mask whose lowest set bit is in the first byte of word that
// equals c, or 0 if there is no such byte.
func findByteInWord(word uint64, c byte) uint64 {
	word ^= lowBits * uint64(c)
	return (word - lowBits) &^ word & (lowBits << 7)
}

// hasNextMember reports whether another member of an array or object follows.
// Otherwise it consumes the closing delimiter end.
func (s *scanner) hasNextMember(end byte) bool {
	if s.acceptLiteral(", ") || s.accept(',') {
		return true
	}
	s.expect(end)
	return false
}

// scanKey reads a member's name and its colon.
func (s *scanner) scanKey() []byte {
	key := s.scanPlainString()
	s.expect(':')
	return key
}

// scanPlainString reads a string that has no escapes.
func (s *scanner) scanPlainString() []byte {
	s.expect('"')
	return s.scanToQuote()
}

// scanToQuote consumes the next quote, and returns the text before it.
func (s *scanner) scanToQuote() []byte {
	text, end := s.remaining, wordSize
	if len(text) >= wordSize { // Most keys and type names end within a word.
		end = bits.TrailingZeros64(findByteInWord(binary.LittleEndian.Uint64(text), '"')) / 8
	}
	if end == wordSize {
		if end = bytes.IndexByte(text, '"'); end < 0 {
			s.fail()
			return nil
		}
	}
	s.remaining = text[end+1:]
	return text[:end]
}

// scanEscapedString reads a string without decoding its escapes.
func (s *scanner) scanEscapedString() []byte {
	s.expect('"')
	start := s.remaining
	for part := s.scanToQuote(); !s.failed; part = s.scanToQuote() {
		if n := len(part); n == 0 || part[n-1] != '\\' || (n-len(bytes.TrimRight(part, `\`)))%2 == 0 {
			return start[:len(start)-len(s.remaining)-1]
		}
	}
	return nil
}

// scanDecodedString reads a string and decodes its escapes. The result points into the
// input if it has none, and otherwise into *buffer.
func (s *scanner) scanDecodedString(buffer *[]byte) []byte {
	s.expect('"')
	start := s.remaining
	if text := s.scanToQuote(); bytes.IndexByte(text, '\\') < 0 {
		return text
	}
	*buffer, s.remaining = decodeToQuote((*buffer)[:0], start)
	s.expect('"')
	return *buffer
}

// hexDigits holds the value of each hexadecimal digit, and 0xff for other bytes.
var hexDigits = func() (digits [256]byte) {
	for c := range digits {
		digit, err := strconv.ParseUint(string(rune(c)), 16, 8)
		if err != nil {
			digit = 0xff
		}
		digits[c] = byte(digit)
	}
	return digits
}()

// isHexPair is set in each valid entry of hexPairs.
const isHexPair = 1 << 8

// hexPairs maps two lowercase hexadecimal digits, as a little-endian number, to their
// value. Valid input reads only a few of its cache lines.
var hexPairs [1 << 16]uint16

func init() {
	for value := range uint16(256) {
		hexPairs[binary.LittleEndian.Uint16(hex.AppendEncode(nil, []byte{byte(value)}))] = isHexPair | value
	}
}

// commonAddressSize is the length of a quoted address of 48 bits, which nearly all are.
const commonAddressSize = len(`"0x7f0000010028"`)

// decodeCommonAddress returns false if text does not start with an address of commonAddressSize.
func decodeCommonAddress(text []byte) (snapshot.Address, bool) {
	if len(text) < commonAddressSize || string(text[:3]) != `"0x` || text[commonAddressSize-1] != '"' {
		return 0, false
	}
	decodePair := func(offset int) uint64 { return uint64(hexPairs[binary.LittleEndian.Uint16(text[offset:])]) }
	// Alternate pairs go to two words, in which each has a free byte for isHexPair.
	high := decodePair(3)<<32 | decodePair(7)<<16 | decodePair(11)
	low := decodePair(5)<<32 | decodePair(9)<<16 | decodePair(13)
	const validBits = isHexPair<<32 | isHexPair<<16 | isHexPair
	return snapshot.Address((high&^validBits)<<8 | low&^validBits), high&low&validBits == validBits
}

// scanAddress reads a quoted hexadecimal number.
func (s *scanner) scanAddress() snapshot.Address {
	if address, ok := decodeCommonAddress(s.remaining); ok {
		s.remaining = s.remaining[commonAddressSize:]
		return address
	}
	if !s.acceptLiteral(`"0x`) {
		s.expect('"')
		s.acceptLiteral("0x")
	}
	var a snapshot.Address
	for i, c := range s.remaining {
		digit := hexDigits[c]
		if digit == 0xff {
			if c != '"' || i > 16 {
				break
			}
			s.remaining = s.remaining[i+1:]
			return a
		}
		a = a<<4 | snapshot.Address(digit)
	}
	s.fail()
	return 0
}

// scanInt reads an integer. It wraps on overflow, because CRuby prints a negative
// line number as the unsigned number with the same bits.
func (s *scanner) scanInt() int64 {
	var n int64
	text, length := s.remaining, 0
	for ; length < len(text) && text[length]-'0' <= 9; length++ {
		n = n*10 + int64(text[length]-'0')
	}
	if s.remaining = text[length:]; length > 0 {
		return n
	}
	// The rare cases follow, so that they do not delay the fast path.
	isNegative := s.accept('-')
	switch {
	case len(s.remaining) == 0 || s.remaining[0]-'0' > 9:
		s.fail()
		return 0
	case isNegative:
		return -s.scanInt()
	default:
		return s.scanInt()
	}
}

// scanCount reads a number that is displayed but never summed, so it may saturate.
func (s *scanner) scanCount() uint32 { return uint32(min(uint64(s.scanInt()), math.MaxUint32)) }

func (s *scanner) scanBool() bool {
	s.skipSpace()
	if s.acceptLiteral("true") {
		return true
	}
	s.skipValue()
	return false
}

// skipValue consumes a value of any type.
func (s *scanner) skipValue() {
	for depth := 0; len(s.remaining) > 0; {
		switch s.remaining[0] {
		case '"':
			s.scanEscapedString()
			continue
		case '[', '{':
			depth++
		case ']', '}':
			depth--
			if depth < 0 {
				return
			}
		case ',':
			if depth == 0 {
				return
			}
		}
		s.remaining = s.remaining[1:]
	}
	s.fail()
}

// unescapeString decodes text, which may contain unescaped quotes.
func unescapeString(text []byte) []byte {
	if bytes.IndexByte(text, '\\') < 0 {
		return text
	}
	decoded, text := decodeToQuote(nil, text)
	for len(text) > 0 {
		decoded, text = decodeToQuote(append(decoded, '"'), text[1:])
	}
	return decoded
}

// firstRawByteRune is the first of the code points whose escapes encode invalid
// UTF-8 bytes. See [appendQuoted].
const firstRawByteRune = 0x10ff00

// singleByteEscapes maps the character after a backslash to the byte that it encodes.
var singleByteEscapes = [256]byte{'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', '"': '"', '/': '/', '\\': '\\'}

// decodeToQuote appends text to dst up to the first unescaped quote, at which rest
// starts. It decodes JSON escapes, and copies invalid escapes unchanged.
func decodeToQuote(dst, text []byte) (decoded, rest []byte) {
	// No escape is shorter than its result.
	out, written, read := slices.Grow(dst, len(text))[:len(dst)+len(text)], len(dst), 0
	for read < len(text) {
		// Copy a whole word, and keep the bytes before its first backslash or quote.
		if read+wordSize <= len(text) {
			word := binary.LittleEndian.Uint64(text[read : read+wordSize])
			binary.LittleEndian.PutUint64(out[written:written+wordSize], word)
			mask := findByteInWord(word, '\\') | findByteInWord(word, '"')
			if mask == 0 {
				read, written = read+wordSize, written+wordSize
				continue
			}
			plainSize := bits.TrailingZeros64(mask) / 8
			read, written = read+plainSize, written+plainSize
		}
		switch c := text[read]; {
		case c == '"':
			return out[:written], text[read:]
		case c == '\\' && read+1 < len(text) && singleByteEscapes[text[read+1]] != 0:
			out[written] = singleByteEscapes[text[read+1]]
			read, written = read+2, written+1
		default:
			readSize, writtenSize := decodeCharacter(out[written:], text[read:])
			read, written = read+readSize, written+writtenSize
		}
	}
	return out[:written], nil
}

// decodeCharacter writes the \uXXXX escape or surrogate pair at the start of text to
// out. If there is neither, it copies one byte.
func decodeCharacter(out, text []byte) (readSize, writtenSize int) {
	r, ok := decodeCodeUnit(text)
	if !ok {
		out[0] = text[0]
		return 1, 1
	}
	readSize = codeUnitSize
	if utf16.IsSurrogate(r) {
		if low, ok := decodeCodeUnit(text[codeUnitSize:]); ok {
			r, readSize = utf16.DecodeRune(r, low), 2*codeUnitSize
		}
	}
	if r >= firstRawByteRune+utf8.RuneSelf {
		out[0] = byte(r)
		return readSize, 1
	}
	return readSize, utf8.EncodeRune(out, r)
}

const codeUnitSize = len(`\uXXXX`)

// decodeCodeUnit decodes a leading \uXXXX.
func decodeCodeUnit(text []byte) (rune, bool) {
	if len(text) < codeUnitSize || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	a, b, c, d := hexDigits[text[2]], hexDigits[text[3]], hexDigits[text[4]], hexDigits[text[5]]
	return rune(a)<<12 | rune(b)<<8 | rune(c)<<4 | rune(d), a|b|c|d != 0xff
}
