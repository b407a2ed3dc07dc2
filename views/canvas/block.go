package canvas

// A TextBlock is lines of styled text, which can be measured before they are drawn.
type TextBlock []SpanGroup

// AppendParagraph wraps text to width cells, and returns b with the lines appended.
func (b TextBlock) AppendParagraph(style Style, text string, width int) TextBlock {
	for _, line := range WrapText(text, width) {
		b = append(b, SpanGroup{style.NewSpan(line)})
	}
	return b
}

// DrawBlock draws as many lines of b as fit, starting at index firstLine.
func (c Canvas) DrawBlock(b TextBlock, firstLine int) {
	for y, line := range b[min(firstLine, len(b)):min(firstLine+c.H, len(b))] {
		c.DrawSpans(0, y, line...)
	}
}
