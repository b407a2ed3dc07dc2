package monitor

import (
	"bytes"
	"net"
	"path/filepath"
	"strings"
	"testing"
)

func TestParseAddressDefaultsToLoopback(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]string{
		"9394": "127.0.0.1:9394", ":9394": "127.0.0.1:9394", "0.0.0.0:1": "0.0.0.0:1", "[::1]:80": "[::1]:80",
		"": "", "65536": "", "host": "", "::1": "", "host:": "", "http://host:1": "",
	} {
		if address, err := ParseAddress(text); address != expected || (err == nil) != (expected != "") {
			t.Errorf("%q: got %q (%v), expected %q", text, address, err, expected)
		}
	}
}

func FuzzParseOptions(f *testing.F) {
	for _, text := range []string{"70%", "NaN%", "1e-400%", "1.5g", "80", ":9394", "[]:1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if threshold, err := ParseThreshold(text); err == nil && (threshold == Threshold{} || threshold.LimitFraction >= 1 || threshold.computeBytes(1<<40) < 0) {
			t.Errorf("%q: got %+v", text, threshold)
		}
		if address, err := ParseAddress(text); err == nil {
			if host, _, _ := net.SplitHostPort(address); host == "" {
				t.Errorf("%q: got %q, which listens on every interface", text, address)
			}
		}
	})
}

func TestInvalidManifestIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]string{
		`{"format":"gcview-monitor-2","files":{}}`: `"gcview-monitor-2"`,
		`{"format":"gcview-monitor-1","exit":{}}`:  "exit.time",
	} {
		if _, err := parseManifest(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error for %s is %v, expected it to contain %s", text, err, expected)
		}
	}
}

func FuzzParseManifest(f *testing.F) {
	valid, _ := (&Manifest{Format: manifestFormat, Files: []string{"000001.trace"}, Dumps: []Dump{{File: "heap-000002.json.zst"}}}).encode()
	f.Add(valid)
	f.Add(bytes.Replace(valid, []byte("000001"), []byte("../1"), 1))
	f.Add(valid[:len(valid)/2])
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := parseManifest(bytes.NewReader(text))
		if err != nil {
			return
		}
		for _, name := range m.Files {
			if !filepath.IsLocal(name) || strings.Contains(name, "/") {
				t.Errorf("the file name %q was accepted", name)
			}
		}
	})
}
