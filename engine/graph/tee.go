package graph

import (
	"errors"

	"gcview/engine/snapshot"
)

type tee struct{ first, second Sink }

// NewTee returns a sink that passes every record to first and second. Its label
// table is first.Labels().
func NewTee(first, second Sink) Sink { return tee{first, second} }

func (t tee) Labels() *LabelTable { return t.first.Labels() }

func (t tee) AddRoots(name string, references []snapshot.Address, labels []Label) error {
	return errors.Join(t.first.AddRoots(name, references, labels), t.second.AddRoots(name, references, t.newTranslator().translateLabels(labels)))
}

func (t tee) NewBatch() Batch {
	return &teeBatch{first: t.first.NewBatch(), second: t.second.NewBatch(), translator: t.newTranslator()}
}

type teeBatch struct {
	first, second Batch
	translator    *labelTranslator
	record        Record
}

func (b *teeBatch) Add(r *Record) {
	b.first.Add(r)
	b.record = *r
	b.record.Labels = b.translator.translateLabels(r.Labels)
	b.second.Add(&b.record)
}

func (b *teeBatch) Flush() error { return errors.Join(b.first.Flush(), b.second.Flush()) }

// A labelTranslator converts labels from the table from to the table to.
type labelTranslator struct {
	from, to *LabelTable
	// translations is indexed by the labels of from.
	translations, buffer []Label
}

func (t tee) newTranslator() *labelTranslator {
	return &labelTranslator{from: t.first.Labels(), to: t.second.Labels()}
}

// translateLabels returns a slice that is valid until the next call.
func (t *labelTranslator) translateLabels(labels []Label) []Label {
	t.buffer = t.buffer[:0]
	for _, label := range labels {
		if _, isIndex := label.Index(); !isIndex {
			for next := Label(len(t.translations)); next <= label; next++ {
				intern := t.to.Intern
				if t.from.IsSecret(next) {
					intern = t.to.InternSecret
				}
				t.translations = append(t.translations, intern(t.from.Format(next)))
			}
			label = t.translations[label]
		}
		t.buffer = append(t.buffer, label)
	}
	return t.buffer
}
