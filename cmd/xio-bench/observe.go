package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/goxio/goxio/observe/metrics"
)

// scrapeEvery is far shorter than a monitoring system's interval, so that even a short run
// pays for a scrape.
const scrapeEvery = 500 * time.Millisecond

// scrape collects metrics now and then, until stop, which reports the first failure.
func scrape(of metrics.Config) (stop func() error) {
	registry := prometheus.NewRegistry()
	err := registry.Register(metrics.NewCollector(of))
	done := make(chan struct{})
	var scraping sync.WaitGroup
	scraping.Go(func() {
		for ticks := time.Tick(scrapeEvery); err == nil; {
			_, err = registry.Gather()
			select {
			case <-ticks:
			case <-done:
				return
			}
		}
	})
	return func() error {
		close(done)
		scraping.Wait()
		if err != nil {
			return fmt.Errorf("collecting metrics: %w", err)
		}
		return nil
	}
}
