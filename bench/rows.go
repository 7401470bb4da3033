package main

import "slices"

// allRows lists the speed targets, then the comparisons with peers that have none.
func allRows() []row {
	var (
		poll0     = []string{"--poll", "0"}
		blocking  = []string{"--style", "blocking"}
		messenger = []string{"--api", "messenger"}

		idle         = once(probe("1,000 idle TCP sockets", "goxio", "idle", 20)) // two whole rounds of keepalives
		thousand     = probe("Sessions on one link", "goxio, 1,000", "sessions-1000", 1)
		tenThousand  = probe("Sessions on one link", "goxio, 10,000", "sessions-10000", 1)
		tenthBusy    = probe("Sessions on one link", "goxio, 1,000 busy of 10,000", "sessions-tenth", 1)
		streamAlone  = probe("A stream of 64 MiB calls", "goxio, alone", "stream-alone", 1)
		streamBeside = probe("A stream of 64 MiB calls", "goxio, beside 64 B calls", "stream-beside", 1)
		rdmaSmall    = guestProbe("b", "rdma-small")
		rdmaLarge    = guestProbe("d", "rdma-large")
	)
	rows := []row{
		newRow("tcp-latency", "TCP, 64 B, depth 1", p50, goxio("tcp", "a"), atMost(1.25), floor("frame+spin", "a")),
		newRow("tcp-latency-poll0", "TCP, 64 B, depth 1, `--poll 0`", p50, goxio("tcp", "a", poll0...), atMost(1.2), floor("frame", "a")),
		newRow("tcp-latency-blocking", "TCP, 64 B, depth 1, blocking", p50, goxio("tcp", "a", blocking...), atMost(2), floor("frame+spin", "a")),
		newRow("tcp-rate", "TCP, 64 B, depth 64", rate, goxio("tcp", "b"), atLeast(0.6), floor("frame+spin", "b")),
		newRow("tcp-rate-crc", "TCP, 64 B, depth 64", rate, goxio("tcp", "b"), atLeast(0.5), floor("frame+crc", "b")),
		newRow("tcp-rate-poll0", "TCP, 64 B, depth 64, `--poll 0`", rate, goxio("tcp", "b", poll0...), atLeast(0.7), floor("frame+crc", "b")),
		newRow("tcp-rate-blocking", "TCP, 64 B, depth 64, blocking", rate, goxio("tcp", "b", blocking...), atLeast(0.8), floor("call", "b")),
		newRow("tcp-4k", "TCP, 4 KiB, depth 64", rate, goxio("tcp", "c"), atLeast(0.9), floor("frame+crc", "c")),
		newRow("tcp-bulk", "TCP, 1 MiB, depth 8", bandwidth, goxio("tcp", "d"), atLeast(0.95), floor("bulk+crc+spin", "d")),
		newRow("tcp-bulk-nocrc", "TCP, 1 MiB, depth 8, `--no-crc`", bandwidth, goxio("tcp", "d", "--no-crc"), atLeast(0.95), floor("bulk+spin", "d")),
		newRow("shm-latency", "shm, 64 B, depth 1", p50, goxio("shm", "a"), atMost(3), floor("shm", "a")),
		newRow("shm-rate", "shm, 64 B, depth 64", rate, goxio("shm", "b"), atLeast(0.35), floor("shm", "b")),
		newRow("shm-4k", "shm, 4 KiB, depth 64", rate, goxio("shm", "c"), target{}, floor("shm", "c")),
		newRow("shm-bulk", "shm, 1 MiB, depth 8", bandwidth, goxio("shm", "d"), atLeast(0.9), floor("shm", "d")),
		newRow("shm-bulk-zerocopy", "shm, 1 MiB, depth 8, `--zero-copy`", bandwidth, goxio("shm", "d", "--zero-copy"), atLeast(1.8), floor("shm", "d")),
		newRow("messenger-tcp", "Messenger on TCP, 4 KiB, depth 64", rate, goxio("tcp", "c", messenger...), atLeast(0.8), goxio("tcp", "c")),
		newRow("messenger-shm", "Messenger on shm, 4 KiB, depth 64", rate, goxio("shm", "c", messenger...), atLeast(0.7), goxio("shm", "c")),
		newRow("one-core-tcp", "One core, TCP, 64 B, depth 1", timePerOp, oneCore("tcp", "a"), atMost(1.5), oneCore("tcp", "a", poll0...)),
		newRow("one-core-tcp-deep", "One core, TCP, 64 B, depth 64", timePerOp, oneCore("tcp", "b"), atMost(1.5), oneCore("tcp", "b", poll0...)),
		newRow("one-core-shm", "One core, shm, 64 B, depth 1", timePerOp, oneCore("shm", "a"), atMost(1.5), oneCore("shm", "a", poll0...)),
		newRow("sessions-cost", "10,000 sessions", cpuPerOp, tenThousand, atMost(1.5), thousand),
		newRow("sessions-cost-tenth", "10,000 sessions, 1,000 of them busy", cpuPerOp, tenthBusy, target{}, thousand),
		newRow("sessions-memory", "10,000 sessions", memory, tenThousand, atMost(1.5), thousand),
	}
	allocations := row{name: "allocs", title: "The worst of the rows above", metric: messageAllocs, target: under(0.05)}
	for _, c := range contendersOf(rows) {
		if c.kind == kindGoxio {
			allocations.subjects = append(allocations.subjects, c)
		}
	}
	rows = append(rows, allocations,
		newRow("idle-cpu", "1,000 idle TCP sockets", coreShare, idle, under(0.01)),
		newRow("idle-memory", "1,000 idle TCP sockets", memory, idle, under(32<<10)),
		newRow("beside-latency", "64 B calls beside a 64 MiB stream", p99, streamBeside, under(5e6)),
		newRow("beside-stream", "The stream, meanwhile", bandwidth, streamBeside, atLeast(0.5), streamAlone),
		newRow("rdma-cgo", "RDMA, 64 B, depth 64, `--poll 0`", cgoCalls, rdmaSmall, under(0.2)),
		newRow("rdma-requests", "RDMA, 64 B, depth 64, `--poll 0`", workRequests, rdmaSmall, under(0.1)),
		newRow("rdma-copies", "RDMA, 1 MiB, depth 8", copiedShare, rdmaLarge, atMost(0)),
		newRow("rdma-registrations", "RDMA, 1 MiB, depth 8", registrations, rdmaLarge, under(0.01)), // A pool may still grow by a slab.
		newRow("shm-latency-poll0", "shm, 64 B, depth 1, `--poll 0`", p50, goxio("shm", "a", poll0...), atMost(1), inHeat(heat("shm", "a"), "goxio --poll 0 over TCP", goxio("tcp", "a", poll0...))),
		newRow("metrics", "shm, 64 B, depth 64, `--metrics`", rate, goxio("shm", "b", "--metrics"), target{}, goxio("shm", "b")),
		newRow("tls-latency", "TLS, 64 B, depth 1", p50, goxio("tls", "a"), atMost(1.3), floor("frame+spin+tls", "a")),
		newRow("tls-rate", "TLS, 64 B, depth 64", rate, goxio("tls", "b"), atLeast(0.5), floor("frame+spin+tls", "b")),
		newRow("tls-bulk", "TLS, 1 MiB, depth 8", bandwidth, goxio("tls", "d"), atLeast(0.9), floor("bulk+tls+spin", "d")),
		newRow("msgr2-4k", "msgr2, 4 KiB, depth 64", rate, goxio("v2", "c"), atLeast(0.6), floor("frame+crc", "c")),
		newRow("msgr2-bulk", "msgr2, 1 MiB, depth 8", bandwidth, goxio("v2", "d"), atLeast(0.85), floor("bulk+crc", "d")), // both park
		newRow("msgr1-4k", "msgr1, 4 KiB, depth 64", rate, goxio("v1", "c"), atLeast(0.8), goxio("v2", "c")),
		newRow("msgr1-bulk", "msgr1, 1 MiB, depth 8", bandwidth, goxio("v1", "d"), atLeast(0.8), goxio("v2", "d")),
		newRow("ceph-4k", "Serving Ceph's client, 4 KiB", serverCPU, underCephClient("c", kindGoxio), atMost(0.5), underCephClient("c", kindPeer)),
		newRow("ceph-bulk", "Serving Ceph's client, 1 MiB", serverCPU, underCephClient("d", kindGoxio), atMost(1), underCephClient("d", kindPeer)),
	)
	for _, transport := range []string{"tcp", "shm"} {
		for _, w := range panels {
			var goal target
			if transport == "tcp" && w.workload == "b" {
				goal = atLeast(8)
			}
			ours := goxio(transport, w.workload)
			if transport == "shm" && w.workload != "a" { // where the only peer is one-way
				ours = goxio(transport, w.workload, "--op", "send")
			}
			rows = append(rows, newRow("peers-"+transport+"-"+w.workload, heat(transport, w.workload), w.metric, ours, goal, peersOn(transport, w.workload)...))
		}
	}
	return slices.Concat(everydayRows(), flowRows(), rows)
}

func everydayRows() []row {
	const waiting, links = "Handlers that wait 2 ms", "64 callers over many links"
	var (
		latency, many = everyday("tcp", "a"), everyday("tcp", "b")
		oneWaits      = inHeat(waiting, "goxio, 1 caller", everyday("tcp", "a", "--work", "2ms"))
		manyWait      = inHeat(waiting, "goxio, 32 callers", everyday("tcp", "a", "--work", "2ms", "--depth", "32"))
	)
	return []row{
		newRow("everyday-latency", "Everyday, TCP, 64 B, 1 caller", p50, latency, atMost(1.5), floor("frame+spin", "a")),
		newRow("everyday-latency-shm", "Everyday, shm, 64 B, 1 caller", p50, inHeat(heat("tcp", "a"), "goxio, everyday over shm", everyday("shm", "a")), atMost(0.25), floor("frame+spin", "a")),
		newRow("everyday-latency-msgr2", "Everyday, msgr2, 64 B, 1 caller", p50, everyday("v2", "a"), atMost(2), floor("frame+spin", "a")),
		newRow("everyday-latency-peers", "Everyday, TCP, 64 B, 1 caller", p50, latency, target{}, peer("grpc-unary", "a"), peer("drpc-unary", "a")),
		newRow("everyday-rate", "Everyday, TCP, 64 B, 64 callers", rate, many, atLeast(0.6), floor("call", "b")),
		newRow("everyday-rate-grpc", "Everyday, TCP, 64 B, 64 callers", rate, many, atLeast(10), peer("grpc-unary", "b")),
		newRow("everyday-rate-drpc", "Everyday, TCP, 64 B, 64 callers", rate, many, target{}, peer("drpc-unary", "b")),
		newRow("everyday-rate-tls", "Everyday, TLS, 64 B, 64 callers", rate, everyday("tls", "b"), target{}, peer("grpc-tls", "b")),
		newRow("everyday-rate-msgr2", "Everyday, msgr2, 64 B, 64 callers", rate, everyday("v2", "b"), atLeast(0.5), floor("call", "b")),
		newRow("everyday-4k", "Everyday, TCP, 4 KiB, 64 callers", rate, everyday("tcp", "c"), atLeast(0.7), floor("call", "c")),
		newRow("everyday-bulk", "Everyday, TCP, 1 MiB, 8 callers", bandwidth, everyday("tcp", "d"), atLeast(0.85), floor("bulk+crc+spin", "d")),
		newRow("everyday-allocs", "Everyday, TCP, 64 B, 64 callers", ownAllocs, many, atMost(1)),
		newRow("everyday-busy", "Everyday, 1 caller, every core busy", rate, onBusyHost(latency), atLeast(0.6), onBusyHost(floor("call", "a"))),
		newRow("everyday-links", "Everyday, 64 callers over 1,000 links", rate, probe(links, "goxio, 1,000", "links-1000", 1), atLeast(0.7), probe(links, "goxio, 100", "links-100", 1)),
		newRow("everyday-waiting", "Everyday, 32 callers, handlers that wait", rate, manyWait, atLeast(24), oneWaits),
	}
}

func flowRows() []row {
	const healthy, gigabit = "A healthy client", "A path of 10 ms and 1 Gbit/s"
	beside := probe(healthy, "goxio, beside 100 stalled clients", "stalled-100", 1)
	return []row{
		newRow("flow-stalled", "One client beside 100 that take no reply", p99, beside, atMost(3), probe(healthy, "goxio, alone", "stalled-0", 1)),
		newRow("flow-memory", "100 clients that take no reply", serverGrowth, beside, atMost((256+100*66)<<20)), // by docs/flow-control.md
		newRow("flow-round-trips", "Calls of 17 KiB to 1 MiB, 50 ms away", roundTrips, once(probe("A path of 50 ms", "goxio", "round-trips", 1)), atMost(1.2)),
		newRow("flow-gigabit", "1 MiB calls over 10 ms and 1 Gbit/s", bandwidth, probe(gigabit, "goxio", "gigabit-calls", 2), atLeast(0.9), probe(gigabit, "plain TCP", "gigabit-stream", 2)),
	}
}

// panels are the floors' workloads, each with the figure that it is about.
var panels = []struct {
	workload string
	metric   metric
}{{"a", p50}, {"b", rate}, {"c", rate}, {"d", bandwidth}}

// contendersOf returns each contender once. A row's own are neighbours where they can be,
// so that little time passes between the two halves of a ratio.
func contendersOf(rows []row) (all []contender) {
	for _, r := range rows {
		for _, c := range slices.Concat(r.subjects, r.references) {
			if !slices.ContainsFunc(all, func(seen contender) bool { return seen.id == c.id }) {
				all = append(all, c)
			}
		}
	}
	return all
}
