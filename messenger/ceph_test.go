package messenger_test

import (
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/verbs"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

// No host has the device, so asking for RDMA fails, and that shows who asked.
func TestConfigOrTermsChooseCephsRDMAStack(t *testing.T) {
	stack := &cephx.RDMA{Device: "no such device"}
	onlyTowards := func(chosen entity.Type) *cephx.Store {
		store := cephx.NewKeylessStore(cephx.Name{Type: entity.TypeOSD, ID: "0"})
		store.SetTerms(func(_, peer entity.Type) (terms cephx.Terms) {
			if peer == chosen {
				terms.RDMA = stack
			}
			return terms
		})
		return store
	}
	refusal := "async+rdma: "
	if !verbs.Built {
		refusal = "-tags rdma"
	}
	for i, c := range []struct {
		cfg  messenger.Config
		rdma bool
	}{
		{messenger.Config{CephRDMA: stack}, true},
		{messenger.Config{Auth: onlyTowards(entity.TypeClient)}, true},
		{messenger.Config{Auth: onlyTowards(entity.TypeClient), ClusterNetwork: true}, false},
		{messenger.Config{Auth: onlyTowards(entity.TypeOSD)}, false},
		{messenger.Config{Auth: onlyTowards(entity.TypeOSD), ClusterNetwork: true}, true},
	} {
		c.cfg.Name = entity.OSD(0)
		m, err := messenger.New(c.cfg)
		if err == nil {
			m.Close()
		}
		if c.rdma != (err != nil) || c.rdma && !strings.Contains(err.Error(), refusal) {
			t.Errorf("case %d: got %v", i, err)
		}
	}
	if _, err := messenger.New(messenger.Config{Name: entity.Client(0), ClusterNetwork: true}); err == nil || !strings.Contains(err.Error(), "ClusterNetwork") {
		t.Errorf("a client on the cluster network: got %v", err)
	}
}
