package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/goxio/goxio/internal/inspect"
	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/denc"
)

func untuned() tuning { return tuning{} }

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want %q", err, says)
	}
}

func clientOf(t *testing.T, cluster *cluster) *client {
	c, err := newClient(cluster, patience)
	must(t, err)
	t.Cleanup(func() { must(t, c.close()) })
	return c
}

// oldGet asks as a client does that knows of no ids.
func oldGet(ctx context.Context, c *client, name string) error {
	front := denc.Encode(func(e *denc.Encoder) { e.Struct(1, 1, func() { e.Text(name); e.U64(0) }) })
	return released(c.ask(ctx, 0, messenger.Message{Type: typeGet, Front: front}))
}

func TestAnotherStoreOnTheSamePortsIsNotUsed(t *testing.T) {
	eachWire(t, func(t *testing.T, transport string) {
		squatter, err := createCluster(storeDir(t), transport, quietHost())
		must(t, err)
		away, err := createCluster(storeDir(t), transport, quietHost())
		must(t, err)
		away.Members = squatter.Members
		startDaemons(t, squatter, untuned)
		rightful, lost := clientOf(t, squatter), clientOf(t, away)
		must(t, rightful.put(t.Context(), "a", []byte("theirs")))

		says := "a daemon of store " + squatter.ID + " has this address"
		wantRefusal(t, lost.put(t.Context(), "a", []byte("ours")), says)
		wantRefusal(t, lost.get(t.Context(), 0, "a", io.Discard), says)
		wantRefusal(t, oldGet(t.Context(), lost, "a"), says)
		for messageType, addrs := range map[uint16]messenger.Peer{typeHeartbeat: osd(1, away.Members[1].Heartbeat), typeReplicate: osd(2, away.Members[2].Cluster)} {
			wantRefusal(t, released(clientOf(t, away).call(t.Context(), addrs, away.message(messageType, request{name: "a", revision: 1 << 63}))), says)
		}
		var got bytes.Buffer
		if must(t, rightful.get(t.Context(), 2, "a", &got)); got.String() != "theirs" {
			t.Errorf("the other store now holds %q", &got)
		}
	})
}

func TestOnlyAMigratedStoreTalksToOldDaemons(t *testing.T) {
	for format, want := range map[int]error{formatWithoutID: nil, clusterFormat: denc.ErrTooNew} {
		d := denc.NewDecoder((&cluster{Format: format, ID: "x"}).message(typeGet, request{name: "a"}).Front)
		if d.Struct(1, func(uint8) { d.Text(); d.U64() }); !errors.Is(d.Err(), want) {
			t.Errorf("format %d: an old daemon says %v", format, d.Err())
		}
	}
}

// oldStore returns a directory with a cluster file from before ids, as an editor may save it.
func oldStore(t *testing.T, address string) string {
	dir := storeDir(t)
	text := "\ufeff" + `{"format": 1, "members": [{"public": ["A:1"], "cluster": ["A:2"], "heartbeat": ["A:3"]}]}` + "\r\n"
	must(t, os.WriteFile(filepath.Join(dir, clusterFile), []byte(strings.ReplaceAll(text, "A:", address+":")), 0o600))
	return dir
}

func TestMigrationGivesOneLastingID(t *testing.T) {
	idOf := func(dir string) string {
		c, err := loadCluster(dir)
		if err != nil || c.ID == "" || c.Format != formatWithoutID {
			t.Errorf("got %+v, %v", c, err)
			return ""
		}
		return c.ID
	}
	dir := oldStore(t, "tcp://127.0.0.1")
	var ids [8]string
	var racing sync.WaitGroup
	for i := range ids {
		racing.Go(func() { ids[i] = idOf(dir) })
	}
	racing.Wait()
	for _, id := range ids {
		if id != idOf(dir) {
			t.Errorf("one store got the ids %q", ids)
		}
	}
	for _, local := range []string{"tcp://127.0.0.1", "tcp://[::1]", "tcp://localhost", "v2:127.0.0.1", "shm:///run/socket"} {
		if one, other := idOf(oldStore(t, local)), idOf(oldStore(t, local)); one == other {
			t.Errorf("two stores at %s got the same id", local)
		}
	}
	first := idOf(oldStore(t, "tcp://192.0.2.1"))
	if first != idOf(oldStore(t, "tcp://192.0.2.1")) || first == idOf(oldStore(t, "tcp://192.0.2.2")) {
		t.Error("the copies of a store that spans hosts must get the same id, and other stores another")
	}
}

func TestAMigratedStoreKeepsItsObjectsAndItsClients(t *testing.T) {
	old, err := createCluster(storeDir(t), "tcp", quietHost())
	must(t, err)
	old.Format, old.ID = formatWithoutID, ""
	must(t, old.save())
	s, err := openStore(old.daemonDir(0))
	must(t, err)
	must(t, errors.Join(s.write("a", 1, []byte("kept"), checksum([]byte("kept"))), s.close()))

	migrated, err := loadCluster(old.dir)
	must(t, err)
	startDaemons(t, migrated, untuned)
	c := clientOf(t, migrated)
	var got bytes.Buffer
	if must(t, errors.Join(c.get(t.Context(), 0, "a", &got), oldGet(t.Context(), c, "a"))); got.String() != "kept" {
		t.Errorf("got %q", &got)
	}
}

func TestADaemonTakesNoOthersDirectory(t *testing.T) {
	cluster, err := createCluster(storeDir(t), "tcp", quietHost())
	must(t, err)
	for id, owner := range map[int]string{0: "osd.0 of store OTHER", 1: "osd.2 of store " + cluster.ID} {
		must(t, os.Mkdir(cluster.daemonDir(id), 0o700))
		must(t, os.WriteFile(filepath.Join(cluster.daemonDir(id), "identity"), []byte(owner), 0o600))
		_, err := startDaemon(t.Context(), cluster, id, tuning{})
		wantRefusal(t, err, owner)
	}
}

func TestEachDaemonHasAnAdminSocket(t *testing.T) {
	cluster, err := createCluster(storeDir(t), "tcp", quietHost())
	must(t, err)
	for _, d := range startDaemons(t, cluster, untuned) {
		response, err := inspect.Ask(t.Context(), d.adminPath(), inspect.Request{Command: inspect.CommandStatus})
		must(t, err)
		if got := len(response.Messengers); got != 3 {
			t.Errorf("osd.%d shows %d messengers", d.id, got)
		}
	}
}

func FuzzRequest(f *testing.F) {
	c := &cluster{Format: clusterFormat, ID: "store"}
	f.Add(c.message(typePut, request{name: "a", revision: 7}).Front)
	f.Fuzz(func(t *testing.T, front []byte) {
		r, err := c.decode(front)
		if err != nil {
			return
		}
		if again, err := c.decode(c.message(typePut, r).Front); err != nil || again != r || r.store != c.ID {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
