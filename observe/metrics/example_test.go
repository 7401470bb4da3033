package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/goxio/goxio/observe/metrics"
	"github.com/goxio/goxio/xio"
)

func ExampleNewCollector() {
	endpoint, err := xio.New(xio.Config{Name: "osd.3"})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()

	registry := prometheus.NewRegistry() // which promhttp.HandlerFor serves
	registry.MustRegister(metrics.NewCollector(metrics.Config{Endpoints: []*xio.Endpoint{endpoint}}))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if m := family.GetMetric()[0]; family.GetName() == "xio_reconnects_total" {
			fmt.Println(family.GetName(), m.GetLabel()[0].GetValue(), m.GetCounter().GetValue())
		}
	}
	// Output: xio_reconnects_total osd.3 0
}
