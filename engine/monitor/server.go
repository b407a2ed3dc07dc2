package monitor

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const metricsPath = "/metrics"

// ParseAddress converts PORT, :PORT or HOST:PORT to an address to listen on. Without a
// host it is loopback, unlike in [net.Listen].
func ParseAddress(text string) (string, error) {
	address := text
	if !strings.Contains(text, ":") {
		address = ":" + text
	}
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", fmt.Errorf("%q is not a port from 0 to 65535, or an address such as 0.0.0.0:9394", text)
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// newServer returns a server whose memory and file descriptors a slow client cannot
// retain.
func newServer(gatherer prometheus.Gatherer) *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET "+metricsPath, promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.Handle("GET /{$}", http.RedirectHandler(metricsPath, http.StatusFound))
	return &http.Server{
		Handler: mux, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
	}
}
