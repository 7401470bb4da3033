package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
)

const (
	clusterFile = "cluster.json"
	// A store of the first format was made without an id, and still serves programs that know of none.
	formatWithoutID = 1
	clusterFormat   = 2
	clusterSize     = 3
)

// A cluster is the map that daemons and clients share. To spread a store over hosts, edit
// the addresses in its file and copy that to each.
type cluster struct {
	Format  int      `json:"format"`
	ID      string   `json:"id,omitempty"`
	Members []member `json:"members"`

	dir string
}

// A member has three networks, so that neither clients nor replication delay heartbeats.
type member struct {
	Public    entity.AddrVec `json:"public"`
	Cluster   entity.AddrVec `json:"cluster"`
	Heartbeat entity.AddrVec `json:"heartbeat"`
}

func osd(id int, addrs entity.AddrVec) messenger.Peer {
	return messenger.Peer{Name: entity.OSD(int64(id)), Addrs: addrs}
}

func loadCluster(dir string) (*cluster, error) {
	c, err := readCluster(dir)
	if err != nil || c.ID != "" {
		return c, err
	}
	migrated, err := migrate(dir)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return c, nil // a client need not own the store
	}
	return migrated, err
}

func readCluster(dir string) (*cluster, error) {
	path := filepath.Join(dir, clusterFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("no store here, which `objstore up` would make: %w", err)
	}
	c := &cluster{dir: dir}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err == nil {
		err = json.Unmarshal(text, c)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case c.Format != clusterFormat && c.Format != formatWithoutID:
		return nil, fmt.Errorf("%s has format %d, and this program reads up to %d", path, c.Format, clusterFormat)
	case c.Format == clusterFormat && c.ID == "":
		return nil, fmt.Errorf("%s has lost its id, which the file identity in a daemon's directory still has", path)
	case len(c.Members) == 0:
		return nil, fmt.Errorf("%s lists no members", path)
	}
	return c, nil
}

func createCluster(dir, transport, host string) (*cluster, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	addrs, err := freeAddrs(dir, transport, host, 3*clusterSize)
	if err != nil {
		return nil, err
	}
	c := &cluster{Format: clusterFormat, ID: rand.Text(), dir: dir}
	for ; len(addrs) > 0; addrs = addrs[3:] {
		c.Members = append(c.Members, member{Public: addrs[0:1], Cluster: addrs[1:2], Heartbeat: addrs[2:3]})
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	return c, c.save()
}

func (c *cluster) save() error {
	text, err := json.MarshalIndent(c, "", "\t")
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(c.dir, clusterFile), text)
}

func (c *cluster) daemonDir(id int) string { return filepath.Join(c.dir, fmt.Sprintf("osd.%d", id)) }

func freeAddrs(dir, transport, host string, n int) (addrs entity.AddrVec, err error) {
	for i := range n {
		text := "shm://" + filepath.Join(dir, strconv.Itoa(i)+".sock")
		if transport != "shm" {
			probe, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
			if err != nil {
				return nil, err
			}
			defer probe.Close() // held until all are picked, so that they differ
			if text = transport + "://" + probe.Addr().String(); transport == "v2" {
				text = "v2:" + probe.Addr().String()
			}
		}
		addr, err := entity.ParseAddr(text)
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

func (c *cluster) ids() []int {
	ids := make([]int, len(c.Members))
	for id := range ids {
		ids[id] = id
	}
	return ids
}

func (c *cluster) check(id int) error {
	if id < 0 || id >= len(c.Members) {
		return fmt.Errorf("there is no osd.%d: the numbers are 0 to %d", id, len(c.Members)-1)
	}
	return nil
}

func (c *cluster) primary(name string) int {
	return int(crc32.ChecksumIEEE([]byte(name)) % uint32(len(c.Members)))
}
