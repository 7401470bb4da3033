package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/observe/metrics"
	"github.com/goxio/goxio/xio"
	"github.com/goxio/goxio/xio/xiotest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// scrape returns each series as its name and label values, in the order of the labels' names.
func scrape(registry prometheus.Gatherer) map[string]float64 {
	series := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		for _, m := range family.Metric {
			key := family.GetName()
			for _, label := range m.Label {
				key += " " + label.GetValue()
			}
			series[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return series
}

func TestCollectorLintsCountsAndTakesNoLabelFromAPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, ctx := xiotest.NewNetwork(1), t.Context()
		server := must(xio.New(xio.Config{Name: "server", Network: network.Host("osd")}))
		defer server.Close()
		client := must(xio.New(xio.Config{Network: network.Host("evil-host")}))
		defer client.Close()
		osd := must(messenger.New(messenger.Config{Name: entity.OSD(3), Endpoint: server, AllowUnauthenticated: true}))
		defer osd.Close()
		collector := metrics.NewCollector(metrics.Config{Endpoints: []*xio.Endpoint{server, server}, Messengers: []*messenger.Messenger{osd, osd}})
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(collector)
		atStart := scrape(registry)
		check := func(want map[string]float64) {
			t.Helper()
			synctest.Wait()
			got := scrape(registry)
			for key, value := range want {
				if v, ok := got[key]; !ok || v != value {
					t.Errorf("%s is %v (%v), want %v", key, v, ok, value)
				}
			}
			if len(got) != len(atStart) || strings.Contains(fmt.Sprint(got), "evil") {
				t.Errorf("the series have changed: %v", got)
			}
		}

		release := make(chan struct{})
		must(server.ListenWith(ctx, xio.ListenConfig{
			Handler: xio.Handler{Message: func(*xio.Request) { <-release }},
			Accept: func(_ context.Context, o *xio.Offer) error {
				if data := o.Session.Peer().Data; len(data) > 0 {
					return errors.New(string(data))
				}
				return nil
			},
		}, "tcp://osd:7000"))
		if _, err := client.DialWith(ctx, xio.DialConfig{Data: []byte("evil\"}\n\xff")}, "tcp://osd:7000"); err == nil {
			t.Fatal("the dial was not refused")
		}
		s := must(client.Dial(ctx, "tcp://osd:7000"))
		for range 3 {
			if err := s.Send(ctx, xio.Message{Data: xio.Plain(make([]byte, 100))}); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		network.SetFaults("osd", "evil-host", xiotest.Faults{Delay: 5 * time.Millisecond})
		time.Sleep(31 * time.Second)
		check(map[string]float64{
			"xio_sessions server online": 1, "xio_sessions_online server tcp": 1, "xio_sessions_ended_total server refused": 1,
			"xio_queue_messages server receive": 2, "xio_queue_oldest_seconds server receive": 30.75, "xio_queue_oldest_seconds server handlers": 30.75,
			"xio_unreleased_oldest_seconds server": 30.75, "xio_queue_oldest_seconds server send": 0,
			"xio_link_round_trip_max_seconds server tcp": 0.01, "xio_messages_total in server": 1,
		})
		close(release)
		network.Cut("osd", "evil-host")
		if err := errors.Join(s.Flush(ctx), s.Close(ctx)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		check(map[string]float64{
			"xio_sessions server online": 0, "xio_sessions_ended_total server closed": 1, "xio_reconnects_total server": 1,
			"xio_messages_total in server": 3, "xio_data_bytes_total in server": 300, "xio_unreleased_oldest_seconds server": 0,
		})

		if err := osd.Bind(ctx, "tcp://osd:6800"); err != nil {
			t.Fatal(err)
		}
		for _, name := range []entity.Name{entity.Client(1), entity.Client(2), {Type: entity.TypeAuth}} {
			peer := must(messenger.New(messenger.Config{Name: name, Endpoint: client}))
			defer peer.Close()
			must(peer.Connect(ctx, messenger.Peer{Name: osd.Name(), Addrs: osd.Addrs()}))
		}
		time.Sleep(time.Second)
		check(map[string]float64{"xio_messenger_connections osd.3 client up": 2, "xio_messenger_connections osd.3#1 other up": 1})
		if problems := must(testutil.CollectAndLint(collector)); len(problems) > 0 {
			t.Errorf("promlint: %v", problems)
		}
	})
}
