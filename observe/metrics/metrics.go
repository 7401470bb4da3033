// Package metrics is a Prometheus collector for endpoints and messengers.
//
// It works from snapshots, so it costs nothing between scrapes. No label comes from a
// peer, and the number of series does not grow with the number of peers.
package metrics

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/xio"
)

// Config says what a collector reports. The endpoint of each messenger is included.
type Config struct {
	Endpoints  []*xio.Endpoint
	Messengers []*messenger.Messenger
}

type collector struct {
	Config
	endpointLabels, messengerLabels []string
}

// NewCollector returns a collector to register. The labels "endpoint" and "messenger" are
// the names at this moment; a missing or repeated name gets its index in cfg.
func NewCollector(cfg Config) prometheus.Collector {
	c := &collector{Config: Config{inspect.Endpoints(cfg.Endpoints, cfg.Messengers), slices.Clone(cfg.Messengers)}}
	for _, e := range c.Endpoints {
		c.endpointLabels = appendLabel(c.endpointLabels, e.Snapshot().Name)
	}
	for _, m := range c.Messengers {
		c.messengerLabels = appendLabel(c.messengerLabels, m.Name().String())
	}
	return c
}

func appendLabel(labels []string, name string) []string {
	label := cmp.Or(trace.Printable(name), strconv.Itoa(len(labels)))
	for slices.Contains(labels, label) {
		label = fmt.Sprint(label, "#", len(labels))
	}
	return append(labels, label)
}

// Describe collects once: every series is there from the start.
func (c *collector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for i, e := range c.Endpoints {
		collectEndpoint(emitter{out, "xio_", prometheus.Labels{"endpoint": c.endpointLabels[i]}}, e.Snapshot())
	}
	for i, m := range c.Messengers {
		collectMessenger(emitter{out, "xio_messenger_", prometheus.Labels{"messenger": c.messengerLabels[i]}}, m.Snapshot())
	}
}

// An emitter sends the metrics of one endpoint or messenger. Its methods take labels as name, value, name, value.
type emitter struct {
	out    chan<- prometheus.Metric
	prefix string
	owner  prometheus.Labels
}

func (e emitter) gauge(name, help string, value float64, labels ...string) {
	e.emit(prometheus.GaugeValue, name, help, value, labels)
}

func (e emitter) counter(name, help string, value uint64, labels ...string) {
	e.emit(prometheus.CounterValue, name+"_total", help, float64(value), labels)
}

func (e emitter) emit(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, pair[1])
	}
	e.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(e.prefix+name, help, names, e.owner), kind, value, values...)
}
