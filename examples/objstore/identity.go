package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/goxio/goxio/messenger/entity"
)

// While a daemon is away, anything may take its port. So a store has an id, which every
// request carries and every daemon checks, and which is also in each daemon's directory.

// migrate gives an id to a store from before there were any. The file keeps its format, so that
// older programs go on reading it and daemons can be replaced one by one.
func migrate(dir string) (*cluster, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	c, err := readCluster(dir)
	if err != nil || c.ID != "" { // another process was first
		return c, err
	}
	if c.ID = rand.Text(); c.spansHosts() {
		// Each host has its own copy of the file, and all must come to the same id.
		members, err := json.Marshal(c.Members)
		if err != nil {
			return nil, err
		}
		c.ID = fmt.Sprintf("%.13X", sha256.Sum256(members))
	}
	return c, c.save()
}

func (c *cluster) spansHosts() bool {
	return slices.ContainsFunc(c.Members, func(m member) bool {
		return slices.ContainsFunc(m.Public, func(addr entity.Addr) bool {
			host := addr.Host()
			if uri, err := url.Parse(addr.String()); err == nil && addr.Kind() == entity.KindXio {
				host = uri.Hostname()
			}
			ip, _ := netip.ParseAddr(host)
			return addr.Scheme() != "shm" && host != "localhost" && !ip.IsLoopback()
		})
	})
}

// admit refuses a request that was meant for another store.
func (c *cluster) admit(r request) error {
	switch {
	case r.store == c.ID || r.store == "" && c.Format == formatWithoutID:
		return nil
	case r.store == "":
		return fmt.Errorf("a daemon of store %s has this address, and the request names no store", c.ID)
	}
	return fmt.Errorf("a daemon of store %s has this address, and the request is for store %q", c.ID, r.store)
}

// claim marks a daemon's directory as its own, unless it is another's.
func claim(dir, storeID string, id int) error {
	path, own := filepath.Join(dir, "identity"), fmt.Sprintf("osd.%d of store %s", id, storeID)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return replaceFile(path, []byte(own+"\n"))
	}
	if owner := strings.TrimSpace(string(text)); err == nil && owner != own {
		return fmt.Errorf("%s belongs to %q, and this is %s", dir, owner, own)
	}
	return err
}

// replaceFile leaves the old contents or the new, whenever the machine stops.
func replaceFile(path string, contents []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(contents)
	if err = errors.Join(err, draft.Chmod(0o644), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}
