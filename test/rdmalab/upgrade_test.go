package rdmalab

import (
	"testing"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/xio"
)

// The client knows only the TCP address, and the server's RDMA address is a wildcard.
func tcpUpgradesToRDMAUnderLoad(t *testing.T, lab *Lab) {
	l, host := newLoad(t), lab.Addr(1).Host
	lead := must(lab.endpoint(t, xio.Config{}).Listen(t.Context(), l.handler(), "tcp://"+host+":0", "rdma://:0")).Addrs()[0]
	before := lab.Counts()
	s := must(lab.endpoint(t, xio.Config{}).Open(xio.DialConfig{}, lead))
	stop := l.start(s)
	l.flowsOver(s, transport.RDMA, host)
	if failures := stop(); failures != nil {
		t.Errorf("calls failed: %v", failures)
	}
	if paths := s.Snapshot().Paths; len(paths) != 2 || !paths[0].InUse || !paths[0].Portal || paths[1].InUse {
		t.Errorf("paths: %+v", paths)
	}
	if now := lab.Counts(); now.SentBytes+now.WrittenBytes-before.SentBytes-before.WrittenBytes < int64(len(l.payload)) {
		t.Errorf("the device carried too little: from %+v to %+v", before, now)
	}
}
