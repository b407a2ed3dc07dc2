package units

import "testing"

func TestQuotePath(t *testing.T) {
	t.Parallel()
	for path, expected := range map[string]string{
		"/var/lib/gcview": "/var/lib/gcview", "4242": "./4242", "-x": "./-x", "a b": "'a b'", "$(id)": "'$(id)'", "it's": `'it'\''s'`, "~a": "'~a'",
	} {
		if actual := QuotePath(path); actual != expected {
			t.Errorf("QuotePath(%q) = %s, expected %s", path, actual, expected)
		}
	}
}
