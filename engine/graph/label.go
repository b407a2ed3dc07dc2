package graph

import (
	"strconv"
	"sync"
)

// A Label names a reference. It is [NoLabel], an array index, or an entry of a
// [LabelTable].
//
// A label's text is the Ruby expression that accesses the target from the referrer:
// ".@entries", "::TRAIL", "$queue", "[:tenant]", "[12]" or ".member". A reference
// without Ruby syntax is written in braces: ".{local buffer}" or ".{thread-local
// :context}".
type Label uint32

// The predefined labels of every [LabelTable].
const (
	NoLabel Label = iota
	// LabelHashKey labels a reference from a Hash to one of its keys.
	LabelHashKey
	// LabelHashValue labels a reference from a Hash to a value whose key is not
	// printed.
	LabelHashValue
	// LabelVMStack labels a reference from a thread or fiber to an unnamed value on its
	// VM stack.
	LabelVMStack
	// LabelMachineStack labels a reference from a word of a machine stack. The word may
	// be a stale pointer.
	LabelMachineStack

	// indexFlag is set in a label that encodes an array index.
	indexFlag Label = 1 << 31
)

var predefinedLabels = []string{
	NoLabel: "", LabelHashKey: ".{key}", LabelHashValue: "[…]",
	LabelVMStack: ".{VM stack}", LabelMachineStack: ".{machine stack}",
}

// NewIndexLabel returns the label of the element of an Array at index.
func NewIndexLabel(index int) Label { return indexFlag | Label(index) }

// Index returns the array index that l encodes. ok is false if l is not an array
// index.
func (l Label) Index() (index int, ok bool) { return int(l &^ indexFlag), l&indexFlag != 0 }

// isStack reports whether l labels an unnamed stack word. Such a reference retains
// its target only if the target has no other retainer.
func (l Label) isStack() bool { return l == LabelVMStack || l == LabelMachineStack }

// isPreferredTo reports whether l takes precedence over other when both label
// references between the same objects. The order of precedence is a name, NoLabel,
// then a stack label.
func (l Label) isPreferredTo(other Label) bool {
	if l.isStack() {
		return other == LabelMachineStack
	}
	return other == NoLabel || other.isStack()
}

// isName reports whether l is a stable identifier of a reference. Array indexes and
// unprinted keys are not stable.
func (l Label) isName() bool { return l > LabelMachineStack && l&indexFlag == 0 }

// A LabelTable interns the text of labels. It is safe for concurrent use.
type LabelTable struct {
	mutex  sync.RWMutex
	texts  []string
	labels map[string]Label
	// isSecret marks the labels whose text is the user's data.
	isSecret map[Label]bool
}

// NewLabelTable returns a table of the predefined labels.
func NewLabelTable() *LabelTable {
	table := &LabelTable{labels: map[string]Label{}, isSecret: map[Label]bool{}}
	for _, text := range predefinedLabels {
		table.Intern(text)
	}
	return table
}

// Intern returns the label whose text is text.
func (t *LabelTable) Intern(text string) Label {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	label, ok := t.labels[text]
	if !ok {
		label = Label(len(t.texts))
		t.texts, t.labels[text] = append(t.texts, text), label
	}
	return label
}

// InternSecret is like Intern, for a hash key that the program's code does not
// contain, and that may be shown only on request.
func (t *LabelTable) InternSecret(text string) Label {
	label := t.Intern(text)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.isSecret[label] = true
	return label
}

// IsSecret reports whether label came from [LabelTable.InternSecret].
func (t *LabelTable) IsSecret(label Label) bool {
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return t.isSecret[label]
}

// Format returns the text of label.
func (t *LabelTable) Format(label Label) string {
	if index, ok := label.Index(); ok {
		return "[" + strconv.Itoa(index) + "]"
	}
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return t.texts[label]
}
